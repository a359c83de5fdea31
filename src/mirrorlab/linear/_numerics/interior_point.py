"""The multipliers α ≥ 0 of the largest margin, by Mehrotra's primal-dual interior-point method.

With z = Σ αᵢyᵢxᵢ and w = ψ.inverse(z), the answer has marginᵢ + softness·αᵢ = at + sᵢ, for a surplus sᵢ ≥ 0 with
αᵢsᵢ = 0. Each iteration takes a Newton step towards equal products αᵢsᵢ, at a level that keeps falling.
"""

import math
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Matrix, Vector, dot, norm
from mirrorlab.linear._numerics.features import column_sizes
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.maps import ROUNDING, Maps
from mirrorlab.linear._numerics.newton_system import NewtonSolver, NewtonSystem
from mirrorlab.potentials import Entropy

# The run aims at the first error, and gives up after this many steps that come no nearer.
_TOLERANCE, _PATIENCE = 1e-11, 30
# The classes overlap if changing each feature by this share of its size would make a mean of each coincide.
_OVERLAP = 1e-11


class Point(NamedTuple):
    w: Vector
    z: Vector
    b: Vector
    alpha: Vector
    surplus: Vector


class InteriorPoint:
    """`E` has a column for each intercept, with a 1 for each sample that it applies to."""

    def __init__(self, X: Matrix, y: Vector, E: Vector, maps: Maps, at: float, softness: float) -> None:
        self.X, self.y, self.E, self.maps, self.at, self.softness = X, y, E, maps, at, softness
        self.system, self.sizes = NewtonSystem(X, E, diagonal_curvature=maps.diagonal), column_sizes(X)
        self.iterations = 0

    def run(self, max_iter: int) -> tuple[Point, float] | None:
        """The best point and its `error`, or None if no weights in ψ's domain separate the samples."""
        point = best = self._start()
        least, idle, aim, moved = math.inf, 0, None, math.inf
        while not self._overlaps(point.alpha):
            error = self.error(point)
            if error <= least or error <= _TOLERANCE:
                best, least, idle = point, error, 0 if error < least / 2 else idle
            # Where a sample is on the margin with no weight on it, w settles only as the root of the error.
            finished = error <= _TOLERANCE and moved <= 1e-7 * norm(point.w)
            if finished or self.iterations == max_iter or (least < 1e-3 and idle > _PATIENCE) or math.isnan(error):
                return best, least
            (point, aim), last = self._step(self._grown(point), aim), point
            moved, idle, self.iterations = norm(point.w - last.w), idle + 1, self.iterations + 1
        return None

    def margins(self, point: Point) -> Vector:
        return self.y * (self.X @ point.w + self.E @ point.b)

    def error(self, point: Point) -> float:
        """The worse of the margins' shortfall and the duality gap, both relative to `at`."""
        excess = self.margins(point) + self.softness * point.alpha - self.at
        gap = (point.alpha @ np.abs(excess) + np.abs(self._drift(point)) @ np.abs(point.w)) / point.alpha.sum()
        return float(np.maximum(-excess.min(), gap) / self.at)

    def _start(self) -> Point:
        alpha = np.ones(len(self.y))
        for members in self.E.T > 0:  # an intercept needs the classes to weigh the same
            for label in (-1, 1):
                alpha[members & (self.y == label)] /= np.sum(self.y[members] == label)
        z = self.X.T @ (self.y * alpha)
        point = Point(self.maps.inverse(z), z, np.zeros(self.E.shape[1]), alpha, np.full(len(alpha), self.at))
        return self._rescaled(point)

    def _grown(self, point: Point) -> Point:
        """Newton's method alone would need many steps to grow α by the factors that a narrow margin asks for."""
        reached = dot(point.z, point.w) + self.softness * point.alpha @ point.alpha
        return self._rescaled(point) if reached < point.alpha @ (self.at + point.surplus) / 2 else point

    def _rescaled(self, point: Point) -> Point:
        """With α times the factor at which the equations for the margins hold on average."""
        total = point.alpha.sum()
        shares, pull = point.alpha / total, point.z / total
        origin = dot(pull, self.maps.inverse(0 * pull))
        wanted = self.at + shares @ point.surplus - origin

        def progress(factor: float) -> tuple[float, Point]:
            z, alpha = factor * point.z, factor * point.alpha
            w = self.maps.inverse(z)
            reached = dot(pull, w) - origin + self.softness * shares @ alpha
            return float(reached / wanted), point._replace(w=w, z=z, alpha=alpha)

        return ((wanted > 0 and search(progress, 1.0)) or (1.0, point))[1]

    def _overlaps(self, alpha: Vector) -> bool:
        """Whether α proves that no weights in ψ's domain give every sample its margin (Farkas's lemma)."""
        if self.softness:
            return False
        pull, psi = self.X.T @ (self.y * alpha / alpha.sum()), self.maps.psi
        if not isinstance(psi, Entropy):
            return bool((np.abs(pull) <= _OVERLAP * self.sizes).all())
        return bool(pull.max() < self.at * (1 - 1e-9) if psi.simplex else (pull <= _OVERLAP * self.sizes).all())

    def _drift(self, point: Point) -> Vector:
        """Σ αᵢyᵢxᵢ − z, beyond rounding. z is updated on its own, as that sum may cancel most of its digits."""
        if not len(self.system.in_border):
            return np.zeros_like(point.z)
        drift = self.X.T @ (self.y * point.alpha) - point.z
        return np.where(np.abs(drift) > 1e-14 * self.sizes * point.alpha.sum(), drift, 0)

    def _step(self, point: Point, aim: Vector | None) -> tuple[Point, Vector]:
        """The next point, and the weights at which the step would have landed if the mirror map were straight."""
        w, z, b, alpha, surplus = point
        rounding, diagonal = ROUNDING * float(np.abs(z).max()), self.softness + surplus / alpha
        curvature = self.maps.secant(w, z, 2 * w if aim is None else aim, rounding)
        solver, drift = NewtonSolver(self.system, curvature, diagonal), self._drift(point)
        shortfall = self.at - self.margins(point) - self.softness * alpha

        def direction(wanted_surplus: Vector) -> tuple[Vector, Vector, Vector, Vector]:
            dv, dz, db = solver.solve(self.y * (shortfall + wanted_surplus), drift if drift.any() else None)
            return self.y * dv, wanted_surplus - surplus - surplus / alpha * self.y * dv, dz, db

        d_alpha, d_surplus, *_ = direction(np.zeros_like(alpha))
        length, level = min(_room(alpha, d_alpha), _room(surplus, d_surplus), 1), alpha @ surplus / len(alpha)
        fall = (alpha + length * d_alpha) @ (surplus + length * d_surplus) / len(alpha) / level
        level *= min(fall, 1) ** 3
        d_alpha, d_surplus, dz, db = direction((level - length * d_alpha * d_surplus) / alpha)

        dw, stiffness = curvature.times(dz), d_alpha @ (diagonal * d_alpha)

        def progress(length: float) -> tuple[float, Vector]:
            moved = self.maps.inverse(z + length * dz)
            return float((dot(dz, moved - w) + length * stiffness) / (dot(dz, dw) + stiffness)), moved

        room = min(_room(alpha, d_alpha), _room(surplus, d_surplus))
        length = min(room * (1 - min(max(fall, 1e-4), 0.01)), 1.0)
        if not progress(length)[0] <= 1.3:
            length = min((search(progress, length) or (0.0,))[0], length)
        z, aim = z + length * dz, w + length * dw
        if not self.maps.psi.euclidean and curvature.slopes is not None:
            z = self.maps.snap(z, aim, rounding)
        return Point(self.maps.inverse(z), z, b + db, alpha + length * d_alpha, surplus + length * d_surplus), w + dw


def _room(values: Vector, changes: Vector) -> float:
    """The length of a step at which the first of these positive values reaches 0."""
    return float(1 / max((-changes / values).max(), 1e-100))
