"""The exact largest margin, hard or soft."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, numerics, same_kind
from mirrorlab.linear._numerics.features import centred, without_offsets
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.newton_system import NewtonSolver
from mirrorlab.linear.classification.active_set import active_set
from mirrorlab.linear.classification.interior_point import interior_point
from mirrorlab.linear.classification.margin_problem import MarginProblem, Outcome, PrimalDual
from mirrorlab.linear.classification.margins import as_labelled, margin_in_norm
from mirrorlab.linear.regression.projection import project
from mirrorlab.linear.results import CONVERGED, NOT_SEPARABLE, Separator
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import check_inverse

_EXACT, _PROJECTIONS = 1e-8, 3


def max_margin(
    X: Array,
    y: Array,
    psi: Potential,
    *,
    intercept: bool = False,
    at: float = 1.0,
    regularization: float | None = None,
    max_iter: int = 1000,
) -> Separator:
    """argmin ψ(w) subject to yᵢ(xᵢ·w + b) ≥ `at` for every sample.

    For a q-norm that is the classifier of largest margin in the ℓq norm, and `at` only sets its scale.
    If there is none, the status is "not separable" and the weights are argmin ψ.

    Args:
        X: n samples by m features, as a NumPy array, a SciPy sparse matrix or a tensor. A tensor gives tensors.
        y: n labels of −1 or 1, or a column of them for each of k outputs, which makes w an m × k matrix.
        psi: any potential.
        intercept: fit b, which ψ does not see. Otherwise it is 0.
        at: the margin that every sample must have.
        regularization: λ of a soft margin, which minimizes ψ(w) + λ Σ max(0, at − yᵢ(xᵢ·w + b))²/2 instead.
        max_iter: the most Newton steps.

    >>> from mirrorlab import PNorm
    >>> round(max_margin([[3.0, 4.0], [-6.0, -8.0]], [1, -1], PNorm(2)).margin, 6)
    5.0
    """
    require(0 < at < math.inf, "at", at, "finite and above 0")
    require(regularization is None or 0 < regularization < math.inf, "regularization", regularization, "above 0")
    require(max_iter >= 1, "max_iter", max_iter, "at least 1")
    rows, labels = as_labelled(X, y, intercept, 1, 2)
    shape, outputs = (rows.shape[1], *labels.shape[1:]), labels[0].size
    with numerics(rows.size):
        w, z = (maps := Maps(psi, shape)).start(None)
        shifted, offsets = without_offsets(rows) if intercept else (rows, np.zeros(len(w)))
        if labels.ndim == 2:  # each label becomes a sample, which sees only its own output's weights
            shifted = sparse.csr_array(sparse.kron(shifted, sparse.eye_array(outputs)))
            maps = Maps(_Flattened(psi, shape), (w.size,))
        intercepts = np.tile(np.eye(outputs, outputs * intercept), (len(labels), 1))
        problem = MarginProblem(shifted, labels.ravel(), intercepts, maps, at, 1 / (regularization or math.inf))
        guessed = _by_projections(problem, max_iter) if problem.steep else active_set(problem, max_iter)
        point, gap, iterations = guessed or interior_point(problem, max_iter)
        if point is None:
            status, reason = NOT_SEPARABLE, "no weights in ψ's domain give every sample that margin"
        elif not gap <= _EXACT:
            ending = f"max_iter = {max_iter} was reached" if iterations == max_iter else "Newton's method stalled"
            status, reason = STOPPED_SHORT, f"{ending} (gap {gap:.1e})"
        elif (settled := _settle_small_weights(problem, point) if problem.steep and not guessed else point) is None:
            status, reason = STOPPED_SHORT, "rounding error hides the smallest weights"
        else:
            point, status, reason = settled, CONVERGED, f"{np.sum(point.surplus < 1e-6 * at)} samples hold the margin"
            check_inverse(psi, torch.from_numpy(point.w.reshape(shape)))
        b = np.zeros(labels.shape[1:])
        if point is not None:
            w, z = point.w.reshape(shape), point.z.reshape(shape)
            b = point.b.reshape(b.shape) - offsets @ w if intercept else b
        margin = margin_in_norm(labels * (rows @ w + b), w, psi)
    w, z, offset = same_kind(w.copy(), X), same_kind(z.copy(), X), same_kind(b, X) if b.ndim else float(b)
    return Separator(w, z, offset, margin, gap, status, reason, iterations)


def _by_projections(problem: MarginProblem, max_iter: int) -> Outcome | None:
    """On very wide data nearly every sample lies on the margin, and a few projections find which. None if not."""
    if problem.ridge or not (guess := active_set(easy := problem.euclidean, 1)) or not (point := guess.point):
        return None
    for rounds in range(1, min(_PROJECTIONS, max_iter) + 1):
        if (point := _settle_small_weights(problem, point)) is None:
            break
        active = (scores := problem.scores(point)) < (1 + 1e-6) * problem.at
        solver = NewtonSolver(easy.system, easy.maps.tangent(point.z), np.where(active, 0, 1e150))
        alpha = problem.y * solver.solve(problem.X @ point.z * active).v * active
        point = point._replace(alpha=alpha, surplus=np.where(alpha > 0, 0, np.inf))
        if not alpha.min() < 0:  # rounding could give a tiny multiplier the wrong sign
            error, clear = problem.error(point, scores), (alpha[active] > 1e-6 * alpha.max()).all()
            return Outcome(point, error, rounds) if clear and error <= _EXACT else None
    return None


def _settle_small_weights(problem: MarginProblem, point: PrimalDual) -> PrimalDual | None:
    """Above q = 2, small weights change ψ too little for a duality gap to show them, but `project` finds them.

    This goes to the least ψ that keeps the scores of the samples on the margin. One that blocks the way joins them.
    """
    X, E, w, b = problem.X, problem.E, point.w, point.b
    active, free_intercept = point.surplus < _EXACT * problem.at, E.shape[1] == 1
    while active.any():
        rows = centred(X[active]) if free_intercept else X[active]
        if not (found := project(rows, rows @ w, problem.maps.psi)).converged:
            return None
        new_b = b + np.mean(X[active] @ (w - found.w)) * free_intercept
        before, after = (problem.y * (X @ each_w + E @ each_b) for each_w, each_b in ((w, b), (found.w, new_b)))
        if not (blocking := ~active & (after < np.minimum(before, problem.at) - _EXACT * problem.at)).any():
            return point._replace(w=found.w, z=found.z, b=new_b)
        shares = np.where(blocking, np.maximum(before - problem.at, 0) / (before - after), np.inf)
        w, b, active = (
            w + shares.min() * (found.w - w),
            b + shares.min() * (new_b - b),
            active | (shares == shares.min()),
        )
    return point


class _Flattened(Potential):
    """A potential of matrices, on their entries in row order."""

    def __init__(self, base: Potential, shape: tuple[int, ...]) -> None:
        self.base, self.shape, self.separable = base.for_step(float), shape, base.separable

    def value(self, w: Tensor) -> Tensor:
        return self.base.value(w.reshape(self.shape))

    def mirror(self, w: Tensor) -> Tensor:
        return self.base.mirror(w.reshape(self.shape)).flatten()

    def inverse(self, z: Tensor) -> Tensor:
        return self.base.inverse(z.reshape(self.shape)).flatten()

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        return self.base.curvature(z.reshape(self.shape), rows.unflatten(-1, self.shape)).flatten(-2)
