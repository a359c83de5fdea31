"""Mirror descent on a linear model."""

import math

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, as_data, numerics
from mirrorlab.linear._numerics.found_steps import FoundSteps
from mirrorlab.linear._numerics.given_steps import given_steps
from mirrorlab.linear._numerics.losses import SQUARED, loss_named
from mirrorlab.linear._numerics.path import Callback, Step, Steps, Witness
from mirrorlab.linear._numerics.system import TOLERANCE, Solution, System
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import Potential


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
        X, y: n samples by m features, and n targets. NumPy arrays or tensors, and the result is of X's kind.
        psi: any potential.
        w0: the start. None is argmin ψ.
        loss: "squared" (r²/2), "huber" (r²/2 up to |r| = 1, then linear) or "quartic" (r⁴/4).
        batch_size: samples in a step, reshuffled each epoch. None takes them all. A batch's gradients are summed.
        lr, decay: step i = 0, 1, … has the rate lr·decayⁱ. With no `lr`, the solver finds its own steps.
        max_iter: the most steps. None allows 10,000 epochs with `lr`, and 1,000 without.
        tol: stop at this relative distance from the fits. With `lr`, 0 takes all `max_iter` steps.
        seed: of the order of the samples.
        record: keep every step (True) or every k-th in `.path`.
        regularization: λ of regularizer mirror descent, whose limit minimizes D_ψ(w, w₀) + λ‖Xw − y‖²/2.
        callback: called with (iteration, w) after each step. Returning True stops the run.
        gradual: with no `lr`, follow the path of small gradient steps, which suits early stopping, rather than
            go straight to the limit. None does so if the path is watched, or the loss is not the squared one.

    >>> from mirrorlab import PNorm
    >>> solve([[1.0, 4.0]], [9.0], PNorm(3)).w.round(6)
    array([1., 2.])

    Azizan and Hassibi (arXiv 1806.00952) prove the limit, and Azizan, Lale and Hassibi
    (arXiv 2202.10788) the regularized one.
    """
    data, ell = as_data(X, y), loss_named(loss)
    samples = len(data[1])
    check_steps(lr, decay, max_iter)
    require(
        batch_size is None or (batch_size >= 1 and batch_size % 1 == 0), "batch_size", batch_size, "a count, or None"
    )
    if regularization is not None:
        require(0 < regularization < math.inf, "regularization", regularization, "finite and above 0")
        require(ell is SQUARED, "the loss", loss, '"squared" when there is a regularization')
    batch = int(batch_size or samples)
    max_iter = max_iter or (10_000 if lr else 1000) * math.ceil(samples / batch)
    watched = bool(record) or callback is not None
    gradual = watched or ell is not SQUARED if gradual is None else gradual

    with numerics():
        system = System(*data, psi, w0, tol, ell, regularization)

        def run() -> Solution:
            steps: Steps
            if lr is None:
                steps = iter(FoundSteps(system, batch, seed, gradual))
            else:
                steps = given_steps(system, batch, lr, decay, seed, tol)
            witness = Witness(Step(system.w0, system.z0, np.arange(0), 0.0), record, callback, X)
            ending = witness.follow(steps, max_iter)
            last = witness.last
            slack = last.slack if regularization is None or witness.count else system.misfit()
            found = system.conclude(last.w, last.z, witness.count, X, ending, slack)
            found.path = witness.path(lambda step: ell.value(system.y - system.X @ step.w).sum())
            return found

        # The check of the domain can cost more than the run, so it waits for a failure unless a restart would show.
        if watched or lr:
            system.aim_inside_domain()
            return run()
        found = run()
        return run() if found.status == STOPPED_SHORT and system.aim_inside_domain() else found


def check_steps(lr: float | None, decay: float, max_iter: int | None) -> None:
    require(lr is None or 0 < lr < math.inf, "lr", lr, "finite and above 0, or None")
    require(0 < decay <= 1, "decay", decay, "above 0 and at most 1")
    require(lr is not None or decay == 1, "decay", decay, "1 unless there is an lr")
    require(max_iter is None or max_iter >= 1, "max_iter", max_iter, "at least 1, or None")
