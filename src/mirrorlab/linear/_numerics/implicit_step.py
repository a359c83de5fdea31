"""One implicit mirror step on the soft margin f: the z with z = −rate·∇f(w), for w = ψ.inverse(z)."""

import math
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Maps, Vector, norm
from mirrorlab.linear._numerics.rowspace import RowSpace, curved_gram, weighted_gram
from mirrorlab.linear._numerics.soft_margin import Reading, SoftMargin
from mirrorlab.potentials import ElasticNet, Entropy

# A step that needs more than these is better taken again at a nearer rate.
_NEWTON_STEPS, _HALVINGS = 25, 30
_EXACT = 1e-9


class Point(NamedTuple):
    w: Vector
    z: Vector
    reading: Reading


class ImplicitStep:
    """That w minimizes ψ / rate + f, which Newton's method finds from the answer for a nearby rate."""

    def __init__(self, X: Vector, rows: RowSpace, maps: Maps, soft: SoftMargin) -> None:
        self.X, self.rows, self.maps, self.soft = X, rows, maps, soft
        # For these two, `mirror` does not recover z.
        self.moves_w = not isinstance(maps.psi, ElasticNet | Entropy) and not maps.psi.euclidean

    def at_dual(self, z: Vector) -> Point:
        return Point(w := self.maps.inverse(z), z, self.soft.read(self.X @ w))

    def pull(self, point: Point) -> Vector:
        """−∇f."""
        return self.soft.y * point.reading.shares @ self.rows.loadings @ self.rows.basis

    def take(self, near: Point, near_rate: float, rate: float) -> Point | None:
        """The step's end, if it is within reach of `near`."""
        point = min(near, self.at_dual(near.z * (rate / near_rate)), key=lambda start: self._objective(start, rate))
        for _ in range(_NEWTON_STEPS):
            gradient = point.z - rate * self.pull(point)
            if norm(gradient) <= _EXACT * norm(point.z):
                return point
            dw, dz = self._newton(point, rate, gradient)
            if (better := self._descend(point, rate, dw, dz)) is None:
                break
            point = better
        # Rounding error in the gradient grows with the rate, so what is left of it is judged by its effect.
        return point if norm(dw) <= 1e-6 * norm(point.w) and norm(dz) <= 1e-4 * norm(point.z) else None

    def _objective(self, point: Point, rate: float) -> float:
        value = self.maps.value(point.w) / rate + point.reading.value
        return value if math.isfinite(value) else math.inf

    def _newton(self, point: Point, rate: float, gradient: Vector) -> tuple[Vector, Vector]:
        """The changes of w and of z, by a system no larger than the rank of X."""
        maps, Q, slopes = self.maps, self.rows.basis, None
        inside = Q @ gradient
        outside = gradient - inside @ Q
        if maps.separable:
            # ψ is flat near 0 for q > 2. Its curvature there is raised, less and less as the step settles.
            slopes = maps.slopes(point.z)
            if self.moves_w:
                slopes = np.fmin(slopes, np.divide(100 * norm(point.w), norm(outside) + 1e-6 * norm(point.z)))
        gram = curved_gram(Q, maps, point.z) if slopes is None else weighted_gram(Q, slopes)

        def unbend(dz: Vector) -> Vector:
            return maps.curvature(point.z, dz[None])[0] if slopes is None else slopes * dz

        stiffness = rate * self.soft.hessian(point.reading, self.rows.loadings)
        try:
            du = np.linalg.solve(np.eye(len(Q)) + stiffness @ gram, stiffness @ (Q @ unbend(outside)) - inside)
        except np.linalg.LinAlgError:
            du = -inside
        dz = du @ Q - outside
        return unbend(dz), dz

    def _descend(self, point: Point, rate: float, dw: Vector, dz: Vector) -> Point | None:
        """Straight in z or straight in w, whichever lowers the objective more."""
        before = self._objective(point, rate)
        noise = 1e-14 * (abs(before) + np.abs(point.reading.margins).max())
        for length in 0.5 ** np.arange(_HALVINGS):
            tried = [self.at_dual(point.z + length * dz)]
            if self.moves_w:
                tried.append(Point(w := point.w + length * dw, self.maps.mirror(w), self.soft.read(self.X @ w)))
            values = [self._objective(other, rate) for other in tried]
            best = tried[int(np.argmin(values))]
            if min(values) < before - noise:
                return best
            if min(values) <= before + noise:  # the objective can't tell them apart, but its gradient may
                if norm(best.z - rate * self.pull(best)) < 0.9 * norm(point.z - rate * self.pull(point)):
                    return best
                if norm(dw) < 1e-6 * norm(point.w):
                    break
        return None
