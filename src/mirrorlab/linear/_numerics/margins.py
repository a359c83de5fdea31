"""Labelled data, and the margins of a linear classifier on it."""

from dataclasses import dataclass

import numpy as np
import torch

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Vector, as_data, as_float64
from mirrorlab.linear._numerics.path import Path
from mirrorlab.linear._numerics.system import CONVERGED
from mirrorlab.potentials import Entropy, Hypentropy, PNorm, Potential, Quadratic

NOT_SEPARABLE = "not separable"


@dataclass
class Separator:
    """The classifier sgn(x·w + intercept), and how near it is to the largest margin."""

    w: Array
    z: Array
    intercept: float
    margin: float
    """`normalized_margin` of the classifier, which is above 0 if it separates the samples."""
    gap: float
    """For a q-norm or a quadratic ψ, a bound on 1 − margin / (the largest margin). Infinite if there is none."""
    status: str
    reason: str
    iterations: int
    path: Path | None = None

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED


def as_labelled(X: Array, y: Array, intercept: bool) -> tuple[Vector, Vector]:
    X, y = as_data(X, y)
    labels = np.unique(y).tolist()
    require(set(labels) <= {-1, 1}, "the labels", labels[:5], "−1 or 1")
    require(len(labels) == 2 or not intercept, "with an intercept, the labels", labels, "both −1 and 1")
    return X, y


def normalized_margin(X: Array, y: Array, w: Array, psi: Potential, intercept: float = 0.0) -> float:
    """min yᵢ(xᵢ·w + intercept) / ‖w‖, or 0 if w is.

    The norm is the one that ψ grows like: ℓq, the H-norm, ℓ1 for the entropies, and otherwise ℓ2.
    """
    (X, y), w = as_labelled(X, y, False), as_float64(w, "w", 1)
    if not (largest := np.abs(w).max()):
        return 0.0
    if isinstance(psi, Quadratic):
        size = float(2 * psi.value(torch.from_numpy(w / largest))) ** 0.5
    else:
        order = psi.q if isinstance(psi, PNorm) else 1 if isinstance(psi, Entropy | Hypentropy) else 2
        size = float(np.linalg.norm(w / largest, order))
    return float((y * (X @ w + intercept)).min() / largest / size)


def margin_gap(margins: Vector, w: Vector, z: Vector, total: float) -> float:
    """The duality gap, if z = Σ αᵢyᵢxᵢ for some α ≥ 0 that sums to `total` (and balances, given an intercept).

    z·w / total is the mean margin under α, and by Hölder's inequality no classifier of w's norm has all above it.
    """
    return max(float(1 - margins.min() / (z / total @ w)), 0.0) if margins.min() > 0 and total > 0 else np.inf
