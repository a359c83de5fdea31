"""Mirror descent as the textbook has it, at a rate that the caller gives."""

import itertools
from collections.abc import Iterator

import numpy as np

from mirrorlab.linear._numerics.arrays import norm
from mirrorlab.linear._numerics.path import Indices, Step, Steps
from mirrorlab.linear._numerics.system import TOLERANCE, System
from mirrorlab.outcome import DIVERGED

# A residual this many times the larger of ‖y‖ and the first residual counts as diverged.
BLOW_UP = 1e6
_STEPS_BETWEEN_CHECKS = 10


def epoch(samples: int, batch_size: int, random: np.random.Generator) -> list[Indices]:
    """Every sample once, in a fresh random order."""
    if batch_size >= samples:
        return [np.arange(samples)]
    order = random.permutation(samples)
    return [order[first : first + batch_size] for first in range(0, samples, batch_size)]


def batches(samples: int, batch_size: int, seed: int) -> Iterator[Indices]:
    random = np.random.default_rng(seed)
    return itertools.chain.from_iterable(epoch(samples, batch_size, random) for _ in itertools.count())


def given_steps(system: System, batch_size: int, lr: float, decay: float, seed: int, tol: float) -> Steps:
    """z ← z + lr·decayⁱ Σ ℓ′(yⱼ − xⱼ·w) xⱼ over each batch, with the slacks as further weights if regularized."""
    X, y, w, z, weight = system.X, system.y, system.w0, system.z0, system.regularization
    slack = None if weight is None else np.zeros(len(y))
    blown = BLOW_UP * max(system.size, np.abs(y - X @ w).max())
    between_checks = max(-(-len(y) // batch_size), _STEPS_BETWEEN_CHECKS)

    def arrived() -> bool:
        slacks_settled = slack is None or norm(y - X @ w - slack) <= max(tol, TOLERANCE) * system.size
        return slacks_settled and system.gap(system.residual(w, slack), w) <= tol

    for done, chosen in enumerate(batches(len(y), batch_size, seed)):
        if tol and done % between_checks == 0 and arrived():
            break
        rate, rows = lr * decay**done, X if batch_size >= len(y) else X[chosen]
        errors = y[chosen] - rows @ w - (0 if slack is None else slack[chosen])
        pull = rate * system.loss.slope(errors)
        z = z + pull @ rows
        w = system.maps.inverse(z)
        if not (np.abs(errors).max() <= blown and np.isfinite(w.sum())):
            return DIVERGED
        if slack is not None and weight is not None:
            slack = slack.copy()
            slack[chosen] += pull / weight
        yield Step(w, z, chosen, rate, slack)
    return "rounding error stopped it"
