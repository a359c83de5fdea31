"""A checked system Xw = y with its potential and start, and the certificate of any answer to it."""

import copy
from typing import Self

import numpy as np
import torch
from scipy import optimize, sparse

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Matrix, Vector, norm, same_kind
from mirrorlab.linear._numerics.features import column_sizes, scaled_columns, stored, typical
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.rowspace import EMPTY
from mirrorlab.linear._numerics.sparse_rows import WideSparseRows, row_space
from mirrorlab.linear._numerics.steps import Iterate
from mirrorlab.linear.regression.losses import SQUARED, Loss
from mirrorlab.linear.results import CONVERGED, INCONSISTENT, INFEASIBLE, Solution
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT
from mirrorlab.potentials import Entropy, Potential
from mirrorlab.potentials.base import check_inverse

TOLERANCE = 1e-10
# Residuals in the units of ill-conditioned data can't be had much smaller, whatever the tolerance.
_EXACT = 1e-8
# `converged` promises 1e-6, and the estimates of the distance get half of that.
NEAR_LIMIT = 5e-7


class System:
    """The fits are the w with `rows.basis` · w = `target`: those with Xw = y, or else those of least loss.

    With a regularization λ, sample i has a slack sᵢ and the system is Xw + s = y.
    """

    def __init__(
        self,
        X: Matrix,
        y: Vector,
        psi: Potential,
        w0: Array | None,
        tol: float,
        loss: Loss = SQUARED,
        regularization: float | None = None,
    ) -> None:
        require(0 <= tol < 1, "tol", tol, "at least 0 and below 1")
        self.maps, self.loss, self.regularization = Maps(psi, (X.shape[1], *y.shape[1:])), loss, regularization
        self.tolerance, self.feasible = tol or TOLERANCE, True
        self.w0, self.z0 = self.maps.start(w0)
        # At q = 2 the columns of y share one Newton system. For another separable ψ, each has its own.
        self._uncoupled = y.ndim == 2 and psi.separable and not psi.euclidean
        self._set_equations(X, y)

    def _set_equations(self, X: Matrix, y: Vector) -> None:
        self.X, self.y, self.rows = X, y, row_space(X, bool(self.regularization))
        self._shares: Vector | None = None
        self.size = norm(y) or norm(abs(stored(X)) @ np.abs(self.w0)) or 1.0
        # The slacks make any y consistent, which saves sparse rows a least-squares fit.
        as_it_is = self.regularization and isinstance(self.rows, WideSparseRows)
        self.target = self.rows.whitener @ y if as_it_is else self.rows.target(y)
        independent = len(self.target) == len(y) and isinstance(X, np.ndarray)
        self.consistent = independent or norm(y - self.rows.loadings @ self.target) <= _EXACT * self.size
        if not self.consistent and self.loss is not SQUARED and len(self.target):
            least = np.apply_along_axis(self.loss.least, 0, self.misfit(), self.rows.column_space(), 1e-14 * self.size)
            self.target = self.rows.whitener @ (y - least)

    def outputs(self) -> list[Self]:
        """The system of each column of y, if they are best solved apart. Otherwise, this one alone."""
        if not self._uncoupled:
            return [self]
        parts = [copy.copy(self) for _ in self.y.T]
        for part, *columns in zip(parts, self.y.T, self.target.T, self.w0.T, self.z0.T, strict=True):
            part.y, part.target, part.w0, part.z0 = map(np.ascontiguousarray, columns)
            part._uncoupled = False
            part.maps, part.size = Maps(self.maps.psi, part.w0.shape), norm(part.y) or self.size
        return parts

    def split(self, point: Iterate) -> list[Iterate]:
        """The point's share in each of `outputs`, without the slacks."""
        if not self._uncoupled:
            return [point]
        return [Iterate(w.copy(), z.copy()) for w, z in zip(point.w.T, point.z.T, strict=True)]

    def join(self, points: list[Iterate]) -> Iterate:
        """One point, from one for each of `outputs`."""
        if not self._uncoupled:
            return points[0]
        w, z, slacks = zip(*points, strict=True)
        return Iterate(np.stack(w, 1), np.stack(z, 1), None if slacks[0] is None else np.stack(slacks, 1))

    def restricted(self, features: Vector, w: Vector) -> Self:
        """The system that asks the features marked with a 1 for just what they contribute to Xw."""
        part, X = copy.copy(self), scaled_columns(self.X, features)
        part.loss, part.regularization, part.feasible, part.tolerance = SQUARED, None, True, TOLERANCE
        part.z0 = (self.z0.T * features).T
        part.w0 = self.maps.inverse(part.z0)
        part._set_equations(X, X @ w)
        return part

    def rounding(self, error: float) -> Vector:
        """Each weight's share of a rounding error in z, which is less where its column is small."""
        if self._shares is None:
            sizes = column_sizes(stored(self.X))
            sizes /= typical(sizes)
            self._shares = np.minimum(sizes, 1) * (sizes > EMPTY)
        return error * self._shares.reshape(-1, *[1] * (self.y.ndim - 1))

    def misfit(self) -> Vector:
        """The residuals that even the fits leave."""
        return np.zeros_like(self.y) if self.consistent else self.y - self.rows.loadings @ self.target

    def residual(self, w: Vector, slack: Vector | None = None) -> Vector:
        residual = self.target - self.rows.basis @ w
        return residual if slack is None else residual - self.rows.whitener @ slack

    def gap(self, residual: Vector, w: Vector) -> float:
        """How far w is from the fits, given its whitened residual: the worse of that in w's and in y's units."""
        in_w = norm(residual) / (max(norm(self.target) or norm(self.w0), norm(w)) or 1.0)
        in_y = norm(self.rows.loadings @ residual) / self.size
        return float(np.maximum(in_w, in_y * min(self.tolerance / _EXACT, 1)))

    def fits(self, point: Iterate) -> bool:
        # Twice the tolerance, since the iteration's own figure for the gap was rounded differently.
        return self.gap(self.residual(point.w, point.slack), point.w) <= 2 * self.tolerance

    def aim_inside_domain(self) -> bool:
        """If the entropy's domain holds no fit, aim at the least-squares fits within it instead, and say so."""
        psi, dense = self.maps.psi, isinstance(self.X, np.ndarray)
        if not (isinstance(psi, Entropy) and dense and self.feasible and len(self.target)) or self.regularization:
            return False
        triangle = np.linalg.qr(self.rows.loadings, mode="r")
        matrix = np.kron(triangle @ self.rows.basis, np.eye(self.y[0].size))
        wanted = (triangle @ self.target).ravel()
        if psi.simplex:
            # On the simplex Xw − y = (X − y·1ᵀ)w, whose least norm on the cone's cross-section is found up to scale.
            matrix = matrix - wanted[:, None]
            matrix = np.vstack([matrix / (np.abs(matrix).max() or 1.0), np.ones(matrix.shape[1])])
            wanted = np.append(np.zeros(len(wanted)), 1.0)
        best = optimize.nnls(matrix, wanted, maxiter=30 * matrix.shape[1])[0].reshape(self.w0.shape)
        best = best / best.sum() if psi.simplex else best
        if self.gap(self.residual(best), best) > max(self.tolerance, _EXACT):
            self.target, self.feasible = self.rows.basis @ best, False
        return not self.feasible

    def conclude(self, point: Iterate, limit: Iterate | None, iterations: int, ending: str, like: Array) -> Solution:
        """Judge the point by its residuals, and by its distance from the `limit` that `resolve_small_weights` found.

        `ending` says why the iteration stopped, or is DIVERGED. The result is of `like`'s kind.
        """
        w, z, slack = point
        feasibility = norm(self.y - self.X @ w - (0 if slack is None else slack)) / self.size
        optimality, gap = self._optimality(point), self.gap(self.residual(w, slack), w)
        allowed = max(NEAR_LIMIT, 5 * self.tolerance) * (norm(w) or norm(self.w0))
        if not (gap <= 2 * self.tolerance and optimality <= max(self.tolerance, _EXACT)):
            shortfall = f"{ending}, {gap:.1e} from a fit"
        elif limit is None or not norm(limit.w - w) <= allowed:
            shortfall = "rounding error in z hides the smallest weights, which the equations do not fix"
        elif not self._fits_unwhitened(point, feasibility, allowed):
            shortfall = "X is too ill-conditioned for an exact fit in float64"
        else:
            shortfall = ""
            check_inverse(self.maps.psi, torch.from_numpy(w.copy()))

        if ending == DIVERGED:
            status, reason = DIVERGED, f"the loss blew up after iteration {iterations}: lower lr, or leave it out"
        elif not self.feasible:
            found = "this is the best fit with such weights" if gap <= 1e-6 else ending
            status, reason = INFEASIBLE, f"the best fits all need weights outside the entropy's domain; {found}"
        elif shortfall:
            status, reason = STOPPED_SHORT, shortfall
        elif not self.consistent and slack is None:
            status, reason = INCONSISTENT, "no weights fit exactly; this is the best fit nearest the start"
        else:
            status, reason = CONVERGED, f"reached the limit in {iterations} iterations"
        reason += f" (feasibility {feasibility:.1e}, optimality {optimality:.1e})"
        w, z = same_kind(w.copy(), like), same_kind(z.copy(), like)
        return Solution(w, z, status, reason, feasibility, optimality, iterations)

    def _fits_unwhitened(self, point: Iterate, feasibility: float, allowed: float) -> bool:
        """The residual of X itself also shows the rounding in its factors."""
        if point.slack is None and not (self.consistent and self.feasible):
            # The basis of wide sparse rows is not orthonormal, so there a small gap may hide a long way.
            return norm(self.rows.shortest(self.residual(point.w))) <= max(allowed, _EXACT * norm(self.w0))
        if feasibility > 2 * max(self.tolerance, _EXACT):
            return False
        if point.slack is not None:
            return self._next_move(point) <= allowed
        left = self.y - self.X @ point.w
        left = np.where(left == 0, np.spacing(self.y) / 4, left)  # about what rounding to 0 hides
        return norm(self.rows.shortest(self.rows.whitener @ left)) <= max(allowed, _EXACT * norm(self.w0))

    def _next_move(self, point: Iterate) -> float:
        """The length of one more Newton step, where a column in large units can hide the others' errors in the gap."""
        (w, z, slack), weight = point, self.regularization
        if not (weight and isinstance(self.rows, WideSparseRows) and self.maps.diagonal):
            return 0.0
        curvature = self.maps.secant(w, z, w, _EXACT * np.abs(z).max() or 1.0)  # steeper slopes would magnify rounding
        solve = self.rows.newton_solver(curvature, 0.0, np.full(len(self.y), 1 / weight))
        return norm(curvature.times(self.rows.basis.T @ solve(self.residual(w, slack))))

    def _optimality(self, point: Iterate) -> float:
        w, z, slack = point
        size = max(norm(z), norm(self.z0))
        if slack is None or self.regularization is None:
            stray = self.rows.outside(z - self.z0)
        else:  # the slacks name the very combination of rows
            stray, X = z - self.z0 - self.regularization * (self.X.T @ slack), stored(self.X)
            size = max(size, self.regularization * norm(slack) * norm(X.data if sparse.issparse(X) else X))
        mismatch = norm(self.maps.inverse(z) - w) / (norm(w) or 1.0)
        return float(np.maximum(norm(stray) / (size or 1.0), mismatch))
