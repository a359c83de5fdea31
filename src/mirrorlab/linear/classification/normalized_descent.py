"""Mirror descent on a linear classifier, with normalized steps."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import count

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Matrix, norm, numerics, same_kind
from mirrorlab.linear._numerics.features import column_sizes, without_offsets
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.rowspace import RowSpace
from mirrorlab.linear._numerics.sparse_rows import row_space
from mirrorlab.linear._numerics.steps import Iterate, Recorder, Step, Steps, check_steps, plain_step
from mirrorlab.linear.classification.implicit_step import EvaluatedPoint, ImplicitStep
from mirrorlab.linear.classification.margins import as_labelled, margin_in_norm
from mirrorlab.linear.classification.normalized_loss import NormalizedLoss
from mirrorlab.linear.results import CONVERGED, NOT_SEPARABLE, Separator
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT
from mirrorlab.potentials import Entropy, Potential

# The loss is at its minimum once the whitened gradient is this small beside the samples' separate pulls.
_FLAT = 1e-7
# A step aims to change the scores by this share: little on a gradual path, and else as much as is safe.
_GRADUAL_STRIDE, _STRIDE, _EXTRAPOLATED_STRIDE, _EUCLIDEAN_STRIDE = 0.15, 0.5, 0.7, 1.5


def classify(
    X: Array,
    y: Array,
    psi: Potential,
    *,
    loss: str = "logistic",
    intercept: bool = False,
    lr: float | None = None,
    decay: float = 1.0,
    max_iter: int | None = None,
    tol: float = 1e-4,
    record: bool | int = False,
    callback: Callable[..., bool | None] | None = None,
    gradual: bool = False,
) -> Separator:
    """Mirror descent on L = Σ ℓ(yᵢ(xᵢ·w + b)) from argmin ψ, with the gradient normalized by the loss.

    On separable data the weights grow for ever, and their direction tends to that of `max_margin`. On other
    data they tend to the minimum of the loss, and the status is "not separable".

    Args:
        X: n samples by m features, as a NumPy array, a SciPy sparse matrix or a tensor. A tensor gives tensors.
        y: n labels of −1 or 1.
        psi: any potential.
        loss: "logistic" or "exponential".
        intercept: fit b, which ψ does not see. It is the best one for w at every step.
        lr, decay: take plain normalized steps, at the rate lr·decayⁱ. With no `lr`, iterate k is one implicit
            normalized step from the start, at a rate that grows with k. That is the exact regularization path.
        max_iter: the most steps. None allows 10,000 with `lr`, and 500 without.
        tol: stop when `gap` is this small. The least margin is then about 1 / tol.
        record: keep every step (True) or every k-th in `.path`. Like a callback, it does not change the steps.
        callback: called after each step with (iteration, w), and b too if there is an intercept. True stops the run.
        gradual: with no `lr`, take several times as many iterates, which suits early stopping.

    >>> from mirrorlab import PNorm
    >>> round(classify([[3.0, 4.0], [-6.0, -8.0]], [1, -1], PNorm(2)).margin, 3)
    5.0

    Sun, Ahn, Thrampoulidis and Azizan (arXiv 2205.12808) prove the limit.
    """
    rows, labels = as_labelled(X, y, intercept, 1)
    check_steps(lr, decay, max_iter)
    require(0 <= tol < 1, "tol", tol, "at least 0 and below 1")
    with numerics(rows.size):
        run = _NormalizedDescent(rows, NormalizedLoss(labels, loss, intercept), Maps(psi, rows.shape[1:]), tol)
        with_b = callback and (lambda iteration, w: callback(iteration, w, run.intercept()))
        recorder = Recorder(run.step(0.0).point, record, with_b if intercept else callback, X)
        stride = _EUCLIDEAN_STRIDE if psi.euclidean else _EXTRAPOLATED_STRIDE if run.stepper.moves_w else _STRIDE
        steps = run.explicit(lr, decay) if lr else run.implicit(_GRADUAL_STRIDE if gradual else stride)
        ending = recorder.follow(steps, max_iter or (10_000 if lr else 500))
        w, z, at_end = run.point
        status, reason = run.verdict() or (STOPPED_SHORT, ending)
        if ending == DIVERGED:
            status, reason = DIVERGED, f"the weights overflowed after iteration {recorder.count}: lower lr"
        margin = margin_in_norm(labels * (rows @ w + run.intercept()), w, psi)  # as `normalized_margin` rounds it
        path = recorder.path(lambda w: run.loss.at(run.X @ w).total)
    reason += f" ({(at_end.margins <= 0).sum()} of {len(labels)} samples wrong, gap {run.gap():.1e})"
    w, z = same_kind(w.copy(), X), same_kind(z.copy(), X)
    return Separator(w, z, run.intercept(), margin, run.gap(), status, reason, recorder.count, path)


class _NormalizedDescent:
    def __init__(self, X: Matrix, loss: NormalizedLoss, maps: Maps, tol: float) -> None:
        self.loss, self.maps, self.tol, self.all_rows = loss, maps, tol, np.arange(X.shape[0])
        self.X, self.offsets = X, np.zeros(maps.shape)
        if loss.intercept:
            self.X, self.offsets = without_offsets(X)
        self.stepper, self.sizes = ImplicitStep(self.X, maps, loss), column_sizes(self.X)
        self.point = self.stepper.at_dual(maps.start(None)[1])
        self.total = 0.0  # of the samples' multipliers in z

    @cached_property
    def rows(self) -> RowSpace:
        return row_space(self.X)

    def step(self, rate: float) -> Step:
        return Step(Iterate(self.point.w, self.point.z), self.all_rows, rate)

    def intercept(self) -> float:
        return float(self.point.loss.intercept - self.offsets @ self.point.w)

    def gap(self) -> float:
        """The duality gap. z = Σ αᵢyᵢxᵢ for some α ≥ 0 that sums to `total` (and balances, given an intercept).

        z·w / total is the mean margin under α, and by Hölder's inequality no classifier of w's norm has all above it.
        """
        (w, z, loss), total = self.point, self.total
        least = loss.margins.min()
        return max(float(1 - least / (z / total @ w)), 0.0) if least > 0 and total > 0 else math.inf

    def verdict(self) -> tuple[str, str] | None:
        """The status and its reason, if the run is at its limit."""
        if self.gap() <= self.tol:
            return CONVERGED, "reached the largest margin"
        if not self._at_least_loss():
            return None
        if self.point.loss.margins.min() > 0:
            return CONVERGED, "these weights minimize the loss within ψ's domain"
        return NOT_SEPARABLE, "the weights of least loss do not separate the samples"

    def explicit(self, lr: float, decay: float) -> Steps:
        for done in count():
            if self.verdict():
                break
            gradient = -self.stepper.downhill(self.point.loss)
            w, z, rate = plain_step(self.point.z, gradient, lr, decay, done, self.maps.inverse)
            if not np.isfinite((loss := self.loss.at(self.X @ w)).value):
                return DIVERGED
            self.point, self.total = EvaluatedPoint(w, z, loss), self.total + rate * self.point.loss.shares.sum()
            yield self.step(rate)
        return ""

    def implicit(self, stride: float) -> Steps:
        """Each rate is the last times exp(growth), with the growth steered by how much the margins changed."""
        if self.verdict():
            return ""
        far, (reached, near), growth = self.point, self._first_rate(), stride / 10
        while not self.verdict():
            rate = reached * math.exp(growth)
            if (point := self.stepper.take(far, near, reached, rate)) is None:
                if (growth := growth / 4) < 1e-8:
                    return "rounding error stopped it"
                continue
            change = math.log1p(norm(point.loss.margins - near.loss.margins) / (norm(near.loss.margins) or 1.0))
            growth = min(growth * min(stride / (change or 1e-9), 2.5), 7.0)
            self.point, self.total, far, near, reached = point, rate * point.loss.shares.sum(), near, point, rate
            yield self.step(rate)
        return ""

    def _first_rate(self) -> tuple[float, EvaluatedPoint]:
        """The rate of a plain step that changes no margin by much, and where that step ends."""
        start, downhill = self.point, self.stepper.downhill(self.point.loss)

        def progress(rate: float) -> tuple[float, EvaluatedPoint]:
            point = self.stepper.at_dual(rate * downhill)
            return float(np.abs(point.loss.margins - start.loss.margins).max() / 0.05), point

        return search(progress, 1 / (norm(downhill) or 1.0), 0.5) or (1.0, start)

    def _at_least_loss(self) -> bool:
        psi, (w, _, loss) = self.maps.psi, self.point
        downhill = self.stepper.downhill(loss)
        if not isinstance(psi, Entropy):
            flat = _FLAT * norm(loss.shares)
            # The first test is a cheap one that the second implies.
            if not (np.abs(downhill) <= flat * math.sqrt(len(loss.shares)) * self.sizes).all():
                return False
            return norm(self.rows.loadings @ self.rows.target(self.loss.y * loss.shares)) <= flat
        # The minimum may lie on the edge of the domain, where the gradient only has to point outwards.
        slight = 10 * _FLAT * max(abs(loss.value), 1)
        if psi.simplex:
            return bool(downhill.max() - w @ downhill <= slight)
        return bool(
            abs(w @ downhill) <= slight and (downhill <= slight * self.sizes + 1e-14 * np.abs(downhill).max()).all()
        )
