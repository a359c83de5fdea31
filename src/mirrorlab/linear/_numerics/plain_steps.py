"""Mirror descent as the textbook has it, at a rate that the caller gives."""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Indices, Vector

# A residual this many times the larger of ‖y‖ and the first residual counts as diverged.
BLOW_UP = 1e6

Rate = TypeVar("Rate", float, Vector)


def plain_steps(
    w: Vector,
    z: Vector,
    inverse: Callable[[Vector], Vector],
    gradient: Callable[[Vector], Vector],
    lr: Rate,
    decay: Rate,
) -> Iterator[tuple[Vector, Vector, Rate]]:
    """Each w, z and rate of z ← z − lr·decayⁱ ∇L(w), for ever. For a stack of runs, the rates are a column."""
    for i in itertools.count():
        rate = lr * decay**i
        z = z - rate * gradient(w)
        w = inverse(z)
        yield w, z, rate


def check_steps(lr: float | None, decay: float, max_iter: int | None) -> None:
    require(lr is None or 0 < lr < np.inf, "lr", lr, "finite and above 0, or None")
    require(0 < decay <= 1, "decay", decay, "above 0 and at most 1")
    require(lr is not None or decay == 1, "decay", decay, "1 unless there is an lr")
    require(max_iter is None or max_iter >= 1, "max_iter", max_iter, "at least 1, or None")


def epoch(samples: int, batch_size: int, random: np.random.Generator) -> list[Indices]:
    """Every sample once, in a fresh random order."""
    if batch_size >= samples:
        return [np.arange(samples)]
    order = random.permutation(samples)
    return [order[first : first + batch_size] for first in range(0, samples, batch_size)]
