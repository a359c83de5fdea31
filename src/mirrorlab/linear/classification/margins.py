"""Labelled data, and the margins of a linear classifier on it."""

import numpy as np
import torch

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Matrix, Vector, as_float64
from mirrorlab.linear._numerics.features import as_data
from mirrorlab.potentials import Potential


def as_labelled(X: Array, y: Array, intercept: bool, *dimensions: int) -> tuple[Matrix, Vector]:
    X, y = as_data(X, y, *dimensions)
    require(bool((np.abs(y) == 1).all()), "the labels", np.unique(y)[:5].tolist(), "−1 or 1")
    both = bool(np.ptp(y, axis=0).all())
    require(both or not intercept, "with an intercept, the labels", y[0].tolist(), "both −1 and 1")
    return X, y


def normalized_margin(X: Array, y: Array, w: Array, psi: Potential, intercept: Array = 0.0) -> float:
    """min yᵢ(xᵢ·w + intercept) / ‖w‖ in the potential's own norm, `psi.norm`. It is 0 if w is."""
    X, y = as_labelled(X, y, False, 1, 2)
    w, shape = as_float64(w, "w", 1, 2), (X.shape[1], *y.shape[1:])
    require(w.shape == shape, "the shape of w", w.shape, f"{shape}, to go with X and y")
    return margin_in_norm(y * (X @ w + np.asarray(intercept)), w, psi)


def margin_in_norm(margins: Vector, w: Vector, psi: Potential) -> float:
    largest = np.abs(w).max()  # the powers of w itself may overflow
    return float(margins.min() / largest / float(psi.norm(torch.from_numpy(w / largest)))) if largest else 0.0
