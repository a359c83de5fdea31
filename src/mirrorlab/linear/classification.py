"""Mirror descent on a linear classifier, with normalized steps."""

import math
from collections.abc import Callable

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Maps, Vector, centred, norm, numerics, same_kind
from mirrorlab.linear._numerics.implicit_step import ImplicitStep, Point
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.margins import NOT_SEPARABLE, Separator, as_labelled, margin_gap, normalized_margin
from mirrorlab.linear._numerics.mixed_units import row_space_in_any_units
from mirrorlab.linear._numerics.path import Step, Steps, Witness
from mirrorlab.linear._numerics.soft_margin import SoftMargin
from mirrorlab.linear._numerics.system import CONVERGED
from mirrorlab.linear.solver import check_steps
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT
from mirrorlab.potentials import Entropy, Potential

# The loss is at its minimum once the whitened gradient is this small beside the samples' separate pulls.
_FLAT = 1e-7
# A step aims to change the scores by this share: little if the path is watched, and else as much as is safe.
_WATCHED_STRIDE, _STRIDE = 0.15, 0.5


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
) -> Separator:
    """Mirror descent on L = Σ ℓ(yᵢ(xᵢ·w + b)) from argmin ψ, with the gradient normalized by the loss.

    On separable data the weights grow for ever, and their direction tends to that of `max_margin`. On other
    data they tend to the minimum of the loss, and the status is "not separable".

    Args:
        X, y: n samples by m features, and n labels of −1 or 1. The result is of X's kind.
        psi: any potential.
        loss: "logistic" or "exponential".
        intercept: fit b, which ψ does not see. It is the best one for w at every step.
        lr, decay: take plain normalized steps, at the rate lr·decayⁱ. With no `lr`, iterate k is one implicit
            normalized step from the start, at a rate that grows with k. That is the exact regularization path.
        max_iter: the most steps. None allows 10,000 with `lr`, and 500 without.
        tol: stop when `gap` is this small. The least margin is then about 1 / tol.
        record: keep every step (True) or every k-th in `.path`.
        callback: called after each step with (iteration, w), and b too if there is an intercept. True stops the run.

    >>> from mirrorlab import PNorm
    >>> round(classify([[3.0, 4.0], [-6.0, -8.0]], [1, -1], PNorm(2)).margin, 3)
    5.0

    Sun, Ahn, Thrampoulidis and Azizan (arXiv 2205.12808) prove the limit.
    """
    rows, labels = as_labelled(X, y, intercept)
    check_steps(lr, decay, max_iter)
    require(0 <= tol < 1, "tol", tol, "at least 0 and below 1")
    with numerics():
        run = _Run(rows, SoftMargin(labels, loss, intercept), Maps(psi, rows.shape[1]), tol)
        stride = _WATCHED_STRIDE if record or callback else _STRIDE
        with_b = callback and (lambda iteration, w: callback(iteration, w, run.point.reading.intercept))
        witness = Witness(run.step(0.0), record, with_b if intercept else callback, X)
        ending = witness.follow(
            run.explicit(lr, decay) if lr else run.implicit(stride), max_iter or (10_000 if lr else 500)
        )
        w, z, reading = run.point
        status, reason = run.verdict() or (STOPPED_SHORT, ending)
        if ending == DIVERGED:
            status, reason = DIVERGED, f"the weights overflowed after iteration {witness.count}: lower lr"
        margin = normalized_margin(rows, labels, w, psi, reading.intercept)
        path = witness.path(lambda step: run.soft.read(rows @ step.w).loss)
    reason += f" ({(reading.margins <= 0).sum()} of {len(labels)} samples wrong, gap {run.gap():.1e})"
    w, z = same_kind(w.copy(), X), same_kind(z.copy(), X)
    return Separator(w, z, reading.intercept, margin, run.gap(), status, reason, witness.count, path)


class _Run:
    def __init__(self, X: Vector, soft: SoftMargin, maps: Maps, tol: float) -> None:
        self.soft, self.maps, self.tol, self.everyone = soft, maps, tol, np.arange(len(X))
        # An intercept absorbs the means, which would otherwise only cost digits.
        self.rows = row_space_in_any_units(centred(X) if soft.intercept else X)
        self.stepper = ImplicitStep(X, self.rows, maps, soft)
        self.point = self.stepper.at_dual(maps.start(None)[1])
        self.spans = np.ptp(X, axis=0) if soft.intercept else np.abs(X).max(axis=0)
        self.total = 0.0  # of the samples' multipliers in z

    def step(self, rate: float) -> Step:
        return Step(self.point.w, self.point.z, self.everyone, rate)

    def gap(self) -> float:
        return margin_gap(self.point.reading.margins, self.point.w, self.point.z, self.total)

    def verdict(self) -> tuple[str, str] | None:
        """The status and its reason, if the run is at its limit."""
        if self.gap() <= self.tol:
            return CONVERGED, "reached the largest margin"
        if not self._at_least_loss():
            return None
        if self.point.reading.margins.min() > 0:
            return CONVERGED, "these weights minimize the loss within ψ's domain"
        return NOT_SEPARABLE, "the weights of least loss do not separate the samples"

    def explicit(self, lr: float, decay: float) -> Steps:
        while not self.verdict():
            point = self.stepper.at_dual(self.point.z + lr * self.stepper.pull(self.point))
            if not np.isfinite(point.reading.value):
                return DIVERGED
            self.point, self.total = point, self.total + lr * self.point.reading.shares.sum()
            yield self.step(lr)
            lr *= decay
        return ""

    def implicit(self, stride: float) -> Steps:
        """Each rate is the last times exp(growth), with the growth steered by how much the margins changed."""
        if self.verdict():
            return ""
        (reached, near), growth = self._first_rate(), stride / 10
        while not self.verdict():
            rate = reached * math.exp(growth)
            if (point := self.stepper.take(near, reached, rate)) is None:
                if (growth := growth / 4) < 1e-8:
                    return "rounding error stopped it"
                continue
            change = math.log1p(
                norm(point.reading.margins - near.reading.margins) / (norm(near.reading.margins) or 1.0)
            )
            growth = min(growth * min(stride / (change or 1e-9), 2.5), 7.0)
            self.point, self.total, near, reached = point, rate * point.reading.shares.sum(), point, rate
            yield self.step(rate)
        return ""

    def _first_rate(self) -> tuple[float, Point]:
        """The rate of a plain step that changes no margin by much, and where that step ends."""
        start, pull = self.point, self.stepper.pull(self.point)

        def progress(rate: float) -> tuple[float, Point]:
            point = self.stepper.at_dual(rate * pull)
            return float(np.abs(point.reading.margins - start.reading.margins).max() / 0.05), point

        return search(progress, 1 / (norm(pull) or 1.0), 0.5) or (1.0, start)

    def _at_least_loss(self) -> bool:
        psi, (w, _, reading) = self.maps.psi, self.point
        if not isinstance(psi, Entropy):
            gradient = self.rows.loadings @ (self.rows.whitener @ (self.soft.y * reading.shares))
            return norm(gradient) <= _FLAT * norm(reading.shares)
        # The minimum may lie on the edge of the domain, where the gradient only has to point outwards.
        pull, slight = self.stepper.pull(self.point), 10 * _FLAT * max(abs(reading.value), 1)
        if psi.simplex:
            return bool(pull.max() - w @ pull <= slight)
        return bool(abs(w @ pull) <= slight and (pull <= slight * self.spans + 1e-14 * np.abs(pull).max()).all())
