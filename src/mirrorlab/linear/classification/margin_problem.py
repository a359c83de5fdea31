"""The problem of the largest margin, in terms of the samples' multipliers α ≥ 0.

With z = Σ αᵢyᵢxᵢ and w = ψ.inverse(z), the answer has marginᵢ + ridge·αᵢ = at + sᵢ, for a surplus sᵢ ≥ 0 with
αᵢsᵢ = 0. The left side is the sample's score. With an intercept, the two classes' multipliers have equal sums.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Matrix, Vector
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.newton_system import NewtonSystem
from mirrorlab.potentials import Entropy, PNorm

TOLERANCE = 1e-10
# The classes overlap if changing each feature by this share of its size would make a mean of each coincide.
_OVERLAP = 1e-11


class PrimalDual(NamedTuple):
    w: Vector
    z: Vector
    b: Vector
    alpha: Vector
    surplus: Vector


class Outcome(NamedTuple):
    point: PrimalDual | None
    """None if no weights in ψ's domain separate the samples."""
    error: float
    iterations: int


class MarginProblem:
    """`E` has a column for each intercept, with a 1 for each sample that it applies to."""

    def __init__(self, X: Matrix, y: Vector, E: Vector, maps: Maps, at: float, ridge: float) -> None:
        self.X, self.y, self.E, self.maps, self.at, self.ridge = X, y, E, maps, at, ridge
        self.system = NewtonSystem(X, E, diagonal_curvature=maps.diagonal)
        self.sizes, zero = self.system.sizes, np.zeros(maps.shape)
        # Above q = 2, the inverse map is vertical at 0.
        self.steep = not maps.psi.euclidean and maps.diagonal and bool(np.isinf(maps.slopes(zero)).any())
        # α vanishes if argmin ψ has the margin already, as the entropy's may, so the gap is not relative to α alone.
        self._least_total = 1e-3 * np.abs(maps.inverse(zero)).sum() / at

    @cached_property
    def euclidean(self) -> "MarginProblem":
        """The same hard margin under the easiest ψ."""
        return MarginProblem(self.X, self.y, self.E, Maps(PNorm(2), self.maps.shape), self.at, 0.0)

    def scores(self, point: PrimalDual) -> Vector:
        return self.y * (self.X @ point.w + self.E @ point.b) + self.ridge * point.alpha

    def drift(self, point: PrimalDual) -> Vector | None:
        """Σ αᵢyᵢxᵢ − z, if beyond rounding. z is updated on its own, as that sum may cancel most of its digits."""
        if not (self.steep or len(self.system.in_border)):
            return None
        drift = self.X.T @ (self.y * point.alpha) - point.z
        return np.where(np.abs(drift) > 1e-14 * self.sizes * point.alpha.sum(), drift, 0)

    def error(self, point: PrimalDual, scores: Vector) -> float:
        """The worse of the margins' shortfall and the duality gap, both relative to `at`."""
        gap = point.alpha @ np.abs(scores - self.at)
        if (drift := self.drift(point)) is not None:
            gap += drift @ (self.maps.inverse(point.z + drift) - point.w)
        return float(np.maximum(self.at - scores.min(), gap / (point.alpha.sum() + self._least_total)) / self.at)

    def overlaps(self, alpha: Vector) -> bool:
        """Whether α proves that no weights in ψ's domain give every sample its margin (Farkas's lemma)."""
        if self.ridge:
            return False
        signed_mean, psi = self.X.T @ (self.y * alpha / alpha.sum()), self.maps.psi
        if not isinstance(psi, Entropy):
            return bool((np.abs(signed_mean) <= _OVERLAP * self.sizes).all())
        return bool(
            signed_mean.max() < self.at * (1 - 1e-9) if psi.simplex else (signed_mean <= _OVERLAP * self.sizes).all()
        )
