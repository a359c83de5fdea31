# For positive weights that sum to 1.
name: simplex
_target_: mirrorlab.Entropy
simplex: true
