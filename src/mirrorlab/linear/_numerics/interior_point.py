"""The multipliers α ≥ 0 of the largest margin, by Mehrotra's primal-dual interior-point method.

With z = Σ αᵢyᵢxᵢ and w = ψ.inverse(z), the answer has marginᵢ + softness·αᵢ = at + sᵢ, for a surplus sᵢ ≥ 0 with
αᵢsᵢ = 0. Each iteration takes a Newton step towards equal products αᵢsᵢ, at a level that keeps falling.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Matrix, Vector, dot, norm
from mirrorlab.linear._numerics.features import column_sizes
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.maps import ROUNDING, Maps
from mirrorlab.linear._numerics.newton_system import Direction, NewtonSolver, NewtonSystem
from mirrorlab.potentials import Entropy, PNorm

# The run aims at the first error, and gives up after this many steps that come no nearer.
_TOLERANCE, _PATIENCE = 1e-10, 15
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
        # Above q = 2, the inverse map is vertical at 0.
        self.steep = maps.diagonal and bool(np.isinf(maps.slopes(np.zeros(maps.shape))).any())
        # α vanishes if argmin ψ has the margin already, as the entropy's may, and then can't be the gap's yardstick.
        self._least_total = 1e-3 * np.abs(maps.inverse(np.zeros(maps.shape))).sum() / at
        self.iterations = 0

    def run(self, max_iter: int) -> tuple[Point, float] | None:
        """The best point and its error, or None if no weights in ψ's domain separate the samples."""
        if not (self.softness or self.maps.psi.euclidean):
            # Samples that no weights at all separate show it soonest under the easiest ψ.
            easy = InteriorPoint(self.X, self.y, self.E, Maps(PNorm(2), self.maps.shape), self.at, 0.0)
            for point in islice(easy._points(), max_iter):
                if easy._scores(point).min() > 0:
                    break
                if easy._overlaps(point.alpha):
                    return None
        points = self._points()
        best = last = point = next(points)
        least, idle = math.inf, 0
        while not self._overlaps(point.alpha):
            error = self._error(point)
            if error <= max(least, _TOLERANCE):
                best, least, idle = point, error, 0 if error < least / 2 else idle
            # Where a sample is on the margin with no weight on it, w settles only as the root of the error.
            finished = error <= _TOLERANCE and norm(point.w - last.w) <= 1e-7 * norm(point.w)
            if finished or self.iterations == max_iter or (least < 1e-3 and idle > _PATIENCE) or math.isnan(error):
                return best, least
            last, point, idle, self.iterations = point, next(points), idle + 1, self.iterations + 1
        return None

    def _points(self) -> Iterator[Point]:
        point, aim = self._start(), None
        while True:
            yield point
            if point.alpha @ self._scores(point) < point.alpha.sum() * self.at / 2:
                point, aim = self._rescaled(point), None
            point, aim = self._step(point, aim)

    def _scores(self, point: Point) -> Vector:
        """The margins, with what a soft margin forgives."""
        return self.y * (self.X @ point.w + self.E @ point.b) + self.softness * point.alpha

    def _error(self, point: Point) -> float:
        """The worse of the margins' shortfall and the duality gap, both relative to `at`."""
        excess = self._scores(point) - self.at
        gap, drift = point.alpha @ np.abs(excess), self._drift(point)
        if drift.any():
            gap += drift @ (self.maps.inverse(point.z + drift) - point.w)
        return float(np.maximum(-excess.min(), gap / (point.alpha.sum() + self._least_total)) / self.at)

    def _start(self) -> Point:
        alpha = np.ones(len(self.y))
        for members in self.E.T > 0:  # an intercept needs the classes to weigh the same
            for label in (-1, 1):
                alpha[members & (self.y == label)] /= np.sum(self.y[members] == label)
        alpha /= np.abs(self.X.T @ (self.y * alpha)).max() or 1.0
        z = self.X.T @ (self.y * alpha)
        w, z, b, alpha, _ = self._rescaled(Point(self.maps.inverse(z), z, np.zeros(self.E.shape[1]), alpha, alpha))
        b = -(self.X @ w) @ self.E / self.E.sum(axis=0)
        scores = self._scores(point := Point(w, z, b, alpha, alpha))
        return point._replace(surplus=scores - scores.min() + self.at)

    def _rescaled(self, point: Point) -> Point:
        """With α times the factor that makes the mean score under it `at`, as it is at the answer.

        Newton's method alone would need many steps to grow α by the factors that a narrow margin asks for.
        """
        total = point.alpha.sum()
        shares, pull = point.alpha / total, point.z / total
        origin = dot(pull, self.maps.inverse(0 * pull))

        def progress(factor: float) -> tuple[float, Point]:
            z, alpha = factor * point.z, factor * point.alpha
            w = self.maps.inverse(z)
            reached = dot(pull, w) - origin + self.softness * shares @ alpha
            return float(reached / (self.at - origin)), point._replace(w=w, z=z, alpha=alpha)

        if not (origin < self.at and (found := search(progress, 1.0))):
            return point
        scaled = found[1]._replace(b=point.b * (norm(found[1].w) / (norm(point.w) or 1.0)))
        return scaled._replace(surplus=point.surplus * (norm(self._scores(scaled)) / (norm(self._scores(point)) or 1)))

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
        if not (self.steep or len(self.system.in_border)):
            return np.zeros_like(point.z)
        drift = self.X.T @ (self.y * point.alpha) - point.z
        return np.where(np.abs(drift) > 1e-14 * self.sizes * point.alpha.sum(), drift, 0)

    def _step(self, point: Point, aim: Vector | None) -> tuple[Point, Vector]:
        """The next point, and the weights at which the step would have landed if the mirror map were straight."""
        w, z, b, alpha, surplus = point
        # The last term damps the step where the samples on the margin are dependent. It does not move the answer.
        diagonal = self.softness + surplus / alpha + 1e-9 * self.at / alpha.max()
        rounding = ROUNDING * float(np.abs(z).max())
        curvature = self.maps.secant(w, z, w if self.steep or aim is None else aim, rounding)
        solver, drift = NewtonSolver(self.system, curvature, diagonal), self._drift(point)
        shortfall, total = self.at - self._scores(point), alpha.sum()
        response = cache(lambda: solver.solve(self.y))

        def direction(wanted_surplus: Vector) -> tuple[Vector, Vector, Vector, Vector]:
            found = solver.solve(self.y * (shortfall + wanted_surplus), drift if drift.any() else None)
            # A step that would more than quadruple α aims at a lower margin, or it would stick to the boundary.
            if (excess := self.y @ found.v - 3 * total) > 0:
                lower = excess / (self.y @ response().v)
                found = Direction(*(part - lower * other for part, other in zip(found, response(), strict=True)))
            return self.y * found.v, wanted_surplus - surplus - surplus / alpha * self.y * found.v, found.z, found.b

        d_alpha, d_surplus, *_ = direction(np.zeros_like(alpha))
        length, gap = min(_room(alpha, d_alpha), _room(surplus, d_surplus), 1), dot(alpha, surplus)
        fall = min(dot(alpha + length * d_alpha, surplus + length * d_surplus) / gap, 1) ** 3
        # The products must not vanish before the errors that the map's curvature and rounding leave in the margins.
        fall = min(max(fall, (0.01 * np.ptp(shortfall + surplus) + 1e-13 * self.at) * total / gap), 1)
        d_alpha, d_surplus, dz, db = direction((fall * gap / len(alpha) - length * d_alpha * d_surplus) / alpha)

        room = min(_room(alpha, d_alpha), _room(surplus, d_surplus))
        length, dw = min(room * (1 - min(max(fall, 1e-4), 0.01)), 1.0), curvature.times(dz)
        if self.steep:
            landed = self._onto_map(w + length * dw, z + length * dz, total)
        else:
            length = self._within_reach(point, dw, dz, d_alpha @ (diagonal * d_alpha), length)
            landed = self.maps.inverse(z + length * dz), z + length * dz
        return Point(*landed, b + db, alpha + length * d_alpha, surplus + length * d_surplus), w + dw

    def _onto_map(self, w: Vector, z: Vector, total: float) -> tuple[Vector, Vector]:
        """A straight step leaves the curve w = ψ.inverse(z). Each weight returns by the way that disturbs least.

        Moving w changes the margins, and moving z parts it from Σ αᵢyᵢxᵢ.
        """
        moved_w, moved_z = self.maps.inverse(z), self.maps.mirror(w)
        keep_w = np.abs(moved_z - z) / (self.sizes * total) < np.abs(moved_w - w) * self.sizes / self.at
        return np.where(keep_w, w, moved_w), np.where(keep_w, moved_z, z)

    def _within_reach(self, point: Point, dw: Vector, dz: Vector, stiffness: float, length: float) -> float:
        """The step's length, cut where the dual objective would rise again."""

        def progress(length: float) -> tuple[float, None]:
            change = self.maps.inverse(point.z + length * dz) - point.w
            return float((dot(dz, change) + length * stiffness) / (dot(dz, dw) + stiffness)), None

        return length if progress(length)[0] <= 1.3 else min((search(progress, length) or (0.0,))[0], length)


def _room(values: Vector, changes: Vector) -> float:
    """The length of a step at which the first of these positive values reaches 0."""
    return float(1 / max((-changes / values).max(), 1e-100))
