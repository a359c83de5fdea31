"""What the solvers return."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirrorlab.linear._numerics.arrays import Array

CONVERGED = "converged"
INCONSISTENT = "inconsistent"  # no w fits; the best fit nearest the start was reached
INFEASIBLE = "infeasible"  # no w in ψ's domain is among the best fits
NOT_SEPARABLE = "not separable"


@dataclass(frozen=True)
class Path:
    """Entry 0 is the start and the last entry is the end. `samples[k]` and `rates[k]` led to entry k + 1."""

    iterations: list[int]
    losses: Array
    weights: Array
    duals: Array
    samples: list[NDArray[np.intp]]
    rates: list[float]


@dataclass(frozen=True)
class Solution:
    """Where a solver ended, and how well that point meets the two conditions that define the limit."""

    w: Array
    z: Array
    """The dual point, with w = ψ.inverse(z)."""
    status: str
    reason: str
    feasibility: float
    """‖Xw − y‖ / ‖y‖."""
    optimality: float
    """The part of z − z₀ outside the row space of X, relative to the larger of ‖z‖ and ‖z₀‖."""
    iterations: int
    path: Path | None = None

    @property
    def converged(self) -> bool:
        """True if w is within 10⁻⁶ of the limit, relative to its size."""
        return self.status == CONVERGED


@dataclass(frozen=True)
class Separator:
    """The classifier sgn(x·w + intercept), and how near it is to the largest margin."""

    w: Array
    z: Array
    intercept: Array
    """A number, or one for each column of a matrix of labels."""
    margin: float
    """`normalized_margin` of the classifier, which is above 0 if it separates the samples."""
    gap: float
    """A relative duality gap. For a hard margin in a norm, it bounds 1 − margin / (the largest margin)."""
    status: str
    reason: str
    iterations: int
    path: Path | None = None

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED
