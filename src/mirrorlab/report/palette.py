"""The colours of the built-in potentials, in figures and in MLflow."""

# Okabe and Ito's palette for colour-blind readers, then Paul Tol's.
POTENTIAL_COLOURS = {
    "l1": "#0072b2",
    "l2": "#e69f00",
    "l3": "#009e73",
    "linf": "#cc79a7",
    "hypentropy": "#d55e00",
    "elastic_net": "#56b4e9",
    "entropy": "#332288",
    "simplex": "#882255",
    "quadratic": "#999933",
}
