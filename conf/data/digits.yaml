# scikit-learn's bundled digits, 8×8 and grey. It needs no download.
name: digits
