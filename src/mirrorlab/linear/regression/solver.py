"""Mirror descent on a linear model."""

import math
from dataclasses import replace
from itertools import chain, count, islice

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, norm, numerics
from mirrorlab.linear._numerics.features import as_data, stored
from mirrorlab.linear._numerics.steps import (
    BLOW_UP,
    STOPPED_BY_CALLBACK,
    Callback,
    Iterate,
    Recorder,
    Step,
    Steps,
    check_steps,
    epoch,
    plain_step,
)
from mirrorlab.linear.regression.adaptive_steps import adaptive_steps
from mirrorlab.linear.regression.losses import LOSSES, SQUARED
from mirrorlab.linear.regression.small_weights import resolve_small_weights
from mirrorlab.linear.regression.system import TOLERANCE, System
from mirrorlab.linear.results import Solution
from mirrorlab.outcome import DIVERGED
from mirrorlab.potentials import Potential

_EPOCHS, _PLAIN_EPOCHS = 1000, 10_000
_STEPS_BETWEEN_CHECKS = 10


def solve(
    X: Array,
    y: Array,
    psi: Potential,
    w0: Array | None = None,
    *,
    loss: str = "squared",
    batch_size: int | None = None,
    lr: float | None = None,
    decay: float = 1.0,
    max_iter: int | None = None,
    tol: float = TOLERANCE,
    seed: int = 0,
    record: bool | int = False,
    regularization: float | None = None,
    callback: Callback | None = None,
    gradual: bool | None = None,
) -> Solution:
    """Mirror descent on Σ ℓ(yᵢ − xᵢ·w): z ← z − η ∇L(w), then w = ψ.inverse(z).

    If no w fits, it ends at the fit of least loss nearest w₀, with the status "inconsistent".

    Args:
        X: n samples by m features, as a NumPy array, a SciPy sparse matrix or a tensor. A tensor gives tensors.
        y: n targets, or a column of them for each of k outputs, which makes w an m × k matrix.
        psi: any potential.
        w0: the start. None is argmin ψ.
        loss: "squared" (r²/2), "huber" (r²/2 up to |r| = 1, then linear) or "quartic" (r⁴/4).
        batch_size: samples in a step, reshuffled each epoch. None takes them all. A batch's gradients are summed.
        lr, decay: step i = 0, 1, … has the rate lr·decayⁱ. With no `lr`, the solver finds its own steps.
        max_iter: the most steps. None allows 10,000 epochs with `lr`, and 1,000 without.
        tol: stop at this relative distance from the fits. With `lr`, 0 takes all `max_iter` steps.
        seed: of the order of the samples.
        record: keep every step (True) or every k-th in `.path`. Like a callback, it does not change the steps.
        regularization: λ of regularizer mirror descent, whose limit minimizes D_ψ(w, w₀) + λ‖Xw − y‖²/2.
        callback: called with (iteration, w) after each step. Returning True stops the run.
        gradual: with no `lr`, follow the path of small gradient steps, which suits early stopping, rather than
            go straight to the limit. None does so unless the loss is the squared one.

    >>> from mirrorlab import PNorm
    >>> solve([[1.0, 4.0]], [9.0], PNorm(3)).w.round(6)
    array([1., 2.])

    Azizan and Hassibi (arXiv 1806.00952) prove the limit, and Azizan, Lale and Hassibi
    (arXiv 2202.10788) the regularized one.
    """
    require(loss in LOSSES, "loss", loss, " or ".join(LOSSES))
    data, ell = as_data(X, y, 1, 2), LOSSES[loss]
    samples = len(data[1])
    check_steps(lr, decay, max_iter)
    require(
        batch_size is None or (batch_size >= 1 and batch_size % 1 == 0), "batch_size", batch_size, "a count, or None"
    )
    if regularization is not None:
        require(0 < regularization < math.inf, "regularization", regularization, "finite and above 0")
        require(ell is SQUARED, "the loss", loss, '"squared" when there is a regularization')
    batch = int(batch_size or samples)
    most = max_iter or (_PLAIN_EPOCHS if lr else _EPOCHS) * math.ceil(samples / batch)
    slowly = ell is not SQUARED if gradual is None else gradual

    with numerics(stored(data[0]).size):
        system = System(*data, psi, w0, tol, ell, regularization)
        steps = _given_steps(system, batch, seed, lr, decay, tol) if lr else _own_steps(system, batch, seed, slowly)
        recorder = Recorder(Iterate(system.w0, system.z0), record, callback, X)
        ending = recorder.follow(steps, most)
        point = recorder.last.point
        if regularization and not recorder.count:
            point = point._replace(slack=system.misfit())
        limit = resolve_small_weights(system, point, _straight_to_the_limit)
        may_go_on = not lr and recorder.count < most and ending != STOPPED_BY_CALLBACK
        if may_go_on and limit is not None and not np.array_equal(limit.w, point.w):
            recorder.add(Step(point := limit, np.arange(samples), 0.0))
        found = system.conclude(point, limit, recorder.count, ending, X)
        return replace(found, path=recorder.path(lambda w: ell.value(system.y - system.X @ w).sum()))


def _own_steps(system: System, batch_size: int, seed: int, gradual: bool) -> Steps:
    """Checking the entropy's domain is slow, so a direct run does it only after failing to fit, and then restarts."""
    if gradual:
        system.aim_inside_domain()
    last = None
    for last in adaptive_steps(system, batch_size, seed, gradual):
        yield last
    if not system.fits(last.point if last else Iterate(system.w0, system.z0)) and system.aim_inside_domain():
        yield from adaptive_steps(system, batch_size, seed, gradual)
    return "the steps stopped making progress"


def _straight_to_the_limit(system: System) -> Iterate:
    point = Iterate(system.w0, system.z0)
    for step in islice(adaptive_steps(system, len(system.y), 0, gradual=False), _EPOCHS):
        point = step.point
    return point


def _given_steps(system: System, batch_size: int, seed: int, lr: float, decay: float, tol: float) -> Steps:
    """Plain steps on each batch's summed loss. A regularization's slacks are further weights."""
    system.aim_inside_domain()
    X, y, w, z, weight = system.X, system.y, system.w0, system.z0, system.regularization
    slack = None if weight is None else np.zeros_like(y)
    blown, random = BLOW_UP * max(system.size, norm(y - X @ w)), np.random.default_rng(seed)
    between_checks = max(math.ceil(len(y) / batch_size), _STEPS_BETWEEN_CHECKS)
    for done, chosen in enumerate(chain.from_iterable(epoch(len(y), batch_size, random) for _ in count())):
        if tol and done % between_checks == 0:
            slacks_settled = slack is None or norm(y - X @ w - slack) <= max(tol, TOLERANCE) * system.size
            if slacks_settled and system.gap(system.residual(w, slack), w) <= tol:
                break
        rows = X if batch_size >= len(y) else X[chosen]
        errors = y[chosen] - rows @ w if slack is None else y[chosen] - rows @ w - slack[chosen]
        w, z, rate = plain_step(z, rows.T @ -system.loss.slope(errors), lr, decay, done, system.maps.inverse)
        if not (norm(errors) <= blown and norm(w) < math.inf):
            return DIVERGED
        if slack is not None and weight is not None:
            slack = slack.copy()
            slack[chosen] += rate * errors / weight
        yield Step(Iterate(w, z, slack), chosen, rate)
    return "rounding error stopped it"
