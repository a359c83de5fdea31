"""One implicit mirror step on the soft margin f: the z with z = −rate·∇f(w), for w = ψ.inverse(z)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mirrorlab.linear.arrays import Maps, Vector, norm
from mirrorlab.linear.rowspace import RowSpace, curved_gram, weighted_gram
from mirrorlab.linear.soft_margin import Reading, SoftMargin
from mirrorlab.potentials import ElasticNet, Entropy

_NEWTON_STEPS, _HALVINGS = 50, 40


class Point(NamedTuple):
    w: Vector
    z: Vector
    reading: Reading


class ImplicitStep:
    """That w minimizes ψ + rate·f, which Newton's method finds from the answer for a nearby rate."""

    def __init__(self, X: Vector, rows: RowSpace, maps: Maps, soft: SoftMargin) -> None:
        self.X, self.rows, self.maps, self.soft = X, rows, maps, soft
        # For these, `mirror` does not recover z.
        self.either_way = not isinstance(maps.psi, ElasticNet | Entropy) and not maps.psi.euclidean

    def point(self, w: Vector, z: Vector) -> Point:
        return Point(w, z, self.soft.read(self.X @ w))

    def pull(self, point: Point) -> Vector:
        """−∇f."""
        return self.soft.y * point.reading.shares @ self.rows.loadings @ self.rows.basis

    def take(self, point: Point, rate: float) -> tuple[Point, bool]:
        """The step's end, and whether it was reached."""
        for _ in range(_NEWTON_STEPS):
            gradient = point.z - rate * self.pull(point)
            if norm(gradient) <= 1e-9 * norm(point.z):
                return point, True
            dw, dz = self._newton(point, rate, gradient)
            if (better := self._descend(point, rate, dw, dz)) is None:
                break
            point = better
        # Rounding error in the gradient grows with the rate, so what is left is judged by its effect.
        return point, norm(dw) <= 1e-6 * norm(point.w) and norm(dz) <= 1e-4 * norm(point.z)

    def _newton(self, point: Point, rate: float, gradient: Vector) -> tuple[Vector, Vector]:
        """The changes of w and of z, by a system no larger than the rank of X."""
        maps, Q = self.maps, self.rows.basis
        slopes = None
        if maps.separable:
            # Where ψ is flat (near 0 for q > 2), its curvature is raised in step with what is left to do.
            flat = (
                0.01
                * min(norm(self.rows.outside(gradient)) + 1e-9 * norm(point.z), norm(point.z))
                / np.float64(norm(point.w))
            )
            slopes = np.fmin(maps.slopes(point.z), 1 / flat)
        gram = curved_gram(Q, maps, point.z) if slopes is None else weighted_gram(Q, slopes)

        def unbend(dz: Vector) -> Vector:
            return maps.curvature(point.z, dz[None])[0] if slopes is None else slopes * dz

        stiffness = rate * self.soft.hessian(point.reading, self.rows.loadings)
        inside = Q @ gradient
        outside = gradient - inside @ Q
        try:
            du = np.linalg.solve(np.eye(len(Q)) + stiffness @ gram, stiffness @ (Q @ unbend(outside)) - inside)
        except np.linalg.LinAlgError:
            du = -inside
        dz = du @ Q - outside
        return unbend(dz), dz

    def _descend(self, point: Point, rate: float, dw: Vector, dz: Vector) -> Point | None:
        """Straight in z or straight in w, whichever lowers the objective more."""
        maps = self.maps

        def objective(point: Point) -> float:
            return maps.value(point.w) / rate + point.reading.value

        ways: list[Callable[[float], Point]] = [lambda t: self.point(maps.inverse(z := point.z + t * dz), z)]
        if self.either_way:
            ways.append(lambda t: self.point(w := point.w + t * dw, maps.mirror(w)))
        before = objective(point)
        noise = 1e-14 * (abs(before) + np.abs(point.reading.margins).max())
        for halving in range(_HALVINGS):
            tried = [way(0.5**halving) for way in ways]
            value, best = min(((np.nan_to_num(objective(p), nan=np.inf), p) for p in tried), key=lambda pair: pair[0])
            if value < before - noise:
                return best
            if value <= before + noise:
                falls = norm(best.z - rate * self.pull(best)) < 0.9 * norm(point.z - rate * self.pull(point))
                if falls or (halving == 0 and norm(best.w - point.w) < 1e-6 * norm(point.w)):
                    return best if falls else None
        return None
