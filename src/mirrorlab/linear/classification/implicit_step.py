"""One implicit mirror step on the normalized loss f: the z with z = −rate·∇f(w), for w = ψ.inverse(z)."""

import math
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Matrix, Vector, norm
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.newton_system import NewtonSolver, NewtonSystem
from mirrorlab.linear.classification.normalized_loss import Evaluation, NormalizedLoss
from mirrorlab.potentials import Entropy

# A step that needs more than these is retried with a smaller rise in the rate.
_NEWTON_STEPS, _HALVINGS = 25, 20
_EXACT = 1e-9


class EvaluatedPoint(NamedTuple):
    w: Vector
    z: Vector
    loss: Evaluation


class ImplicitStep:
    """That w minimizes ψ / rate + f, which Newton's method finds from the answer for a nearby rate."""

    def __init__(self, X: Matrix, maps: Maps, loss: NormalizedLoss) -> None:
        self.X, self.maps, self.loss = X, maps, loss
        self.system = NewtonSystem(X, np.ones((X.shape[0], int(loss.intercept))), diagonal_curvature=maps.diagonal)
        # At an exact zero, and under the entropy, `mirror` does not recover z.
        self.moves_w = not (maps.psi.exact_zeros or isinstance(maps.psi, Entropy) or maps.psi.euclidean)

    def at_dual(self, z: Vector) -> EvaluatedPoint:
        return EvaluatedPoint(w := self.maps.inverse(z), z, self.loss.at(self.X @ w))

    def _at_weights(self, w: Vector) -> EvaluatedPoint:
        return EvaluatedPoint(w, self.maps.mirror(w), self.loss.at(self.X @ w))

    def downhill(self, loss: Evaluation) -> Vector:
        """−∇f."""
        return self.X.T @ (self.loss.y * loss.shares)

    def take(self, far: EvaluatedPoint, near: EvaluatedPoint, near_rate: float, rate: float) -> EvaluatedPoint | None:
        """The step's end, or None if Newton's method can't get there from `near`. `far` is the point before that."""
        starts = [near, scaled := self.at_dual(near.z * (rate / near_rate))]
        if self.moves_w:  # w tends to a straight line that misses the origin, so extrapolate along it
            ahead = np.divide(norm(scaled.w) - norm(near.w), norm(near.w) - norm(far.w))
            starts.append(self._at_weights(near.w + ahead * (near.w - far.w)))
        point, value = self._lowest(starts, rate)
        for _ in range(_NEWTON_STEPS):
            gradient = point.z - rate * (downhill := self.downhill(point.loss))
            if norm(gradient) <= _EXACT * norm(point.z):
                return point
            dw, dz = self._newton(point, rate, downhill, gradient)
            if (better := self._descend(point, value, rate, dw, dz)) is None:
                break
            point, value = better
        # Rounding error in the gradient grows with the rate, so what is left of it is judged by its effect.
        return point if norm(dw) <= 1e-6 * norm(point.w) and norm(dz) <= 1e-4 * norm(point.z) else None

    def _lowest(self, points: list[EvaluatedPoint], rate: float) -> tuple[EvaluatedPoint, float]:
        """The point of least ψ / rate + f, and that value."""
        values = [self.maps.value(point.w) / rate + point.loss.value for point in points]
        values = [value if math.isfinite(value) else math.inf for value in values]
        return points[values.index(min(values))], min(values)

    def _newton(self, point: EvaluatedPoint, rate: float, downhill: Vector, gradient: Vector) -> tuple[Vector, Vector]:
        """The changes of w and of z. The Hessian of f is XᵀWX, less a term of rank one along its gradient."""
        # ψ is flat near 0 for q > 2. Its curvature there is raised, less and less as the step settles.
        flatness = np.divide(min(norm(gradient), norm(point.z)) + 1e-6 * norm(point.z), 100 * norm(point.w))
        curvature = self.maps.tangent(point.z, flatness if self.moves_w else 0)
        weights, rank_one = self.loss.curvature(point.loss)
        solver = NewtonSolver(self.system, curvature, 1 / (rate * np.fmax(weights, 1e-30 * weights.max())))
        nothing = np.zeros_like(weights)
        dz, along = solver.solve(nothing, -gradient).z, solver.solve(nothing, rate * rank_one * downhill).z
        share = (
            downhill @ curvature.times(dz) / (1 - downhill @ curvature.times(along))
        )  # Sherman and Morrison's formula
        dz = dz + share * along if np.isfinite(share) else dz
        return curvature.times(dz), dz

    def _descend(
        self, point: EvaluatedPoint, before: float, rate: float, dw: Vector, dz: Vector
    ) -> tuple[EvaluatedPoint, float] | None:
        """Straight in z or straight in w, whichever lowers the objective more."""
        noise = 1e-14 * (abs(before) + np.abs(point.loss.margins).max())
        for length in 0.5 ** np.arange(_HALVINGS):
            tried = [self.at_dual(point.z + length * dz)]
            if self.moves_w:
                tried.append(self._at_weights(point.w + length * dw))
            best, value = self._lowest(tried, rate)
            if value < before - noise:
                return best, value
            if value <= before + noise:  # the objective can't tell them apart, but its gradient may
                if norm(best.z - rate * self.downhill(best.loss)) < 0.9 * norm(
                    point.z - rate * self.downhill(point.loss)
                ):
                    return best, value
                if norm(dw) < 1e-6 * norm(point.w):
                    break
        return None
