"""A checked system Xw = y with its potential and start, and the certificate of any answer to it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Maps, Vector, norm, same_kind
from mirrorlab.linear._numerics.losses import SQUARED, Loss
from mirrorlab.linear._numerics.mixed_units import row_space_in_any_units
from mirrorlab.linear._numerics.path import Path
from mirrorlab.linear._numerics.rowspace import weighted_gram
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT
from mirrorlab.potentials import Entropy, Potential
from mirrorlab.potentials.base import check_inverse

CONVERGED = "converged"
INCONSISTENT = "inconsistent"  # no w fits; the best fit nearest the start was reached
INFEASIBLE = "infeasible"  # no w in ψ's domain is among the best fits

TOLERANCE = 1e-10
# Residuals in the units of ill-conditioned data can't be had much smaller, whatever the tolerance.
_EXACT = 1e-8


@dataclass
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
        return self.status == CONVERGED


class System:
    """The fits are the w with `rows.basis` · w = `target`: those with Xw = y, or else those of least loss.

    With a regularization λ, sample i has a slack sᵢ and the system is Xw + s = y.
    """

    def __init__(
        self,
        X: Vector,
        y: Vector,
        psi: Potential,
        w0: Array | None,
        tol: float,
        loss: Loss = SQUARED,
        regularization: float | None = None,
    ) -> None:
        require(0 <= tol < 1, "tol", tol, "at least 0 and below 1")
        self.X, self.y, self.maps, self.loss, self.regularization = X, y, Maps(psi, X.shape[1]), loss, regularization
        self.tolerance = tol or TOLERANCE
        self.w0, self.z0 = self.maps.start(w0)
        self.rows = row_space_in_any_units(X)
        self.size = norm(y) or norm(np.abs(X) @ np.abs(self.w0)) or 1.0
        self.target = self.rows.whitener @ y
        self.target += self.rows.whitener @ (y - self.rows.loadings @ self.target)
        self.consistent = len(self.target) == len(y) or norm(y - self.rows.loadings @ self.target) <= _EXACT * self.size
        self.feasible = True
        if not self.consistent and loss is not SQUARED and len(self.target):
            self.target = self._least_loss()

    def misfit(self) -> Vector:
        """The residuals that even the fits leave."""
        return np.zeros_like(self.y) if self.consistent else self.y - self.rows.loadings @ self.target

    def gap(self, residual: Vector, w: Vector) -> float:
        """How far w is from the fits, given its whitened residual: the worse of that in w's and in y's units."""
        in_w = norm(residual) / (max(norm(self.target) or norm(self.w0), norm(w)) or 1.0)
        in_y = norm(self.rows.loadings @ residual) / self.size
        return float(np.maximum(in_w, in_y * min(self.tolerance / _EXACT, 1)))

    def residual(self, w: Vector, slack: Vector | None = None) -> Vector:
        residual = self.target - self.rows.basis @ w
        return residual if slack is None else residual - self.rows.whitener @ slack

    def aim_inside_domain(self) -> bool:
        """If the entropy's domain holds no fit, aim at the least-squares fits within it instead, and say so."""
        psi = self.maps.psi
        if not isinstance(psi, Entropy) or self.regularization or not self.feasible or not len(self.target):
            return False
        loadings, basis = self.rows.loadings, self.rows.basis
        triangle = np.linalg.qr(loadings, mode="r")
        matrix, wanted = triangle @ basis, triangle @ self.target
        if psi.simplex:
            # On the simplex Xw − y = (X − y·1ᵀ)w, whose least norm on the cone's cross-section is found up to scale.
            matrix = matrix - wanted[:, None]
            matrix = np.vstack([matrix / (np.abs(matrix).max() or 1.0), np.ones(matrix.shape[1])])
            wanted = np.append(np.zeros(len(wanted)), 1.0)
        best = optimize.nnls(matrix, wanted, maxiter=30 * matrix.shape[1])[0]
        best = best / best.sum() if psi.simplex else best
        if self.gap(self.residual(best), best) > max(self.tolerance, _EXACT):
            self.target, self.feasible = basis @ best, False
        return not self.feasible

    def conclude(
        self, w: Vector, z: Vector, iterations: int, model: Array, ending: str, slack: Vector | None = None
    ) -> Solution:
        """Judge the point by its residuals alone. `ending` says why the iteration stopped, or is DIVERGED."""
        feasibility = norm(self.y - self.X @ w - (0 if slack is None else slack)) / self.size
        optimality, gap = self._optimality(w, z, slack), self.gap(self.residual(w, slack), w)
        exact = max(self.tolerance, _EXACT)
        residuals = f"feasibility {feasibility:.1e}, optimality {optimality:.1e}"
        # Twice the tolerance, since the iteration's own figure for the gap was rounded differently.
        arrived = gap <= 2 * self.tolerance and optimality <= exact
        if arrived:
            check_inverse(self.maps.psi, torch.from_numpy(w.copy()))
        if ending == DIVERGED:
            status, reason = DIVERGED, f"the loss blew up after iteration {iterations}: lower lr, or leave it out"
        elif not self.feasible:
            found = "this is the best fit with such weights" if gap <= 1e-6 else ending
            status, reason = INFEASIBLE, f"the best fits all need weights outside the entropy's domain; {found}"
        elif arrived and not self.consistent and slack is None:
            status, reason = INCONSISTENT, "no weights fit exactly; this is the best fit nearest the start"
        elif arrived and feasibility <= 2 * exact:
            status, reason = CONVERGED, f"reached the limit in {iterations} iterations"
        else:
            status = STOPPED_SHORT
            reason = (
                "X is too ill-conditioned for an exact fit in float64" if arrived else f"{ending}, {gap:.1e} from a fit"
            )
        w, z = same_kind(w.copy(), model), same_kind(z.copy(), model)
        return Solution(w, z, status, f"{reason} ({residuals})", feasibility, optimality, iterations)

    def _optimality(self, w: Vector, z: Vector, slack: Vector | None) -> float:
        size = max(norm(z), norm(self.z0))
        if slack is None or self.regularization is None:
            stray = self.rows.outside(z - self.z0)
        else:  # the slacks name the very combination of rows
            stray = z - self.z0 - self.regularization * (slack @ self.X)
            size = max(size, self.regularization * norm(slack) * norm(self.rows.loadings.ravel()))
        mismatch = norm(self.maps.inverse(z) - w) / (norm(w) or 1.0)
        return float(np.maximum(norm(stray) / (size or 1.0), mismatch))

    def _least_loss(self) -> Vector:
        """The target of an inconsistent system under a loss other than the squared one, by Newton's method."""
        axes = np.linalg.qr(self.rows.loadings)[0]
        residual = self.misfit()
        for _ in range(500):
            weights = self.loss.curvature(residual) + 1e-8 * self.loss.weight(residual)
            step = axes @ np.linalg.lstsq(weighted_gram(axes.T, weights), self.loss.slope(residual) @ axes)[0]

            def slope(t: float, residual: Vector = residual, step: Vector = step) -> float:
                return float(-step @ self.loss.slope(residual - t * step))

            if not slope(0) < 0:
                break
            step *= 2.0 if slope(2) <= 0 else optimize.brentq(slope, 0, 2, xtol=1e-300, rtol=1e-6, disp=False)
            residual = residual - step
            if norm(step) <= 1e-14 * self.size:
                break
        return self.rows.whitener @ (self.y - residual)
