"""The steps of a run: the plain one of the textbook, and a recorder that follows any without changing them."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Indices, Vector, same_kind
from mirrorlab.linear.results import Path

Callback = Callable[[int, Array], bool | None]

STOPPED_BY_CALLBACK = "the callback stopped it"
# A residual this many times the larger of ‖y‖ and the first residual counts as diverged.
BLOW_UP = 1e6
# Past this many weights or steps in all (half a gigabyte), every second recorded step is dropped.
_MOST_WEIGHTS, _MOST_STEPS = 2**25, 2**20


class Iterate(NamedTuple):
    """Weights, their dual point and, with a regularization, the samples' slacks. None is written to afterwards."""

    w: Vector
    z: Vector
    slack: Vector | None = None


class Step(NamedTuple):
    point: Iterate
    samples: Indices
    rate: float


Steps = Generator[Step, None, str]
"""The steps of a run, and then why it ended."""


def plain_step[Rate: (float, Vector)](
    z: Vector, gradient: Vector, lr: Rate, decay: Rate, i: int, inverse: Callable[[Vector], Vector]
) -> tuple[Vector, Vector, Rate]:
    """The w, z and rate of step i: z ← z − lr·decayⁱ ∇L(w). For a stack of runs, the rates are a column."""
    rate = lr * decay**i
    z = z - rate * gradient
    return inverse(z), z, rate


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


class Recorder:
    """Counts the steps of a run, keeps them if asked, and shows them to the callback in `like`'s kind of array."""

    def __init__(self, start: Iterate, record: bool | int, callback: Callback | None, like: Array) -> None:
        require(record >= 0 and record == int(record), "record", record, "True, False or a number of steps")
        self.last, self.count = Step(start, np.arange(0), 0.0), 0
        self._stride, self._callback, self._like = int(record), callback, like
        self._kept = {0: self.last}

    def follow(self, steps: Steps, max_iter: int) -> str:
        """Take steps until something ends the run, and say what did."""
        while self.count < max_iter:
            try:
                step = next(steps)
            except StopIteration as end:
                return end.value
            if self.add(step):
                return STOPPED_BY_CALLBACK
        return f"max_iter = {max_iter} was reached"

    def add(self, step: Step) -> bool:
        """True if the callback wants the run to stop here."""
        self.last, self.count, w = step, self.count + 1, step.point.w
        if self._stride and self.count % self._stride == 0:
            self._kept[self.count] = step._replace(point=Iterate(w, step.point.z))
            if len(self._kept) > min(_MOST_WEIGHTS // max(w.size, len(step.samples)), _MOST_STEPS):
                self._stride *= 2
                self._kept = {count: kept for count, kept in self._kept.items() if count % self._stride == 0}
        return self._callback is not None and bool(self._callback(self.count, same_kind(w.copy(), self._like)))

    def path(self, loss: Callable[[Vector], float]) -> Path | None:
        if not self._stride:
            return None
        kept = self._kept | {self.count: self.last}
        points, samples, rates = zip(*kept.values(), strict=True)
        columns = ([loss(point.w) for point in points], [point.w for point in points], [point.z for point in points])
        losses, weights, duals = (same_kind(np.array(column), self._like) for column in columns)
        return Path(list(kept), losses, weights, duals, list(samples[1:]), list(rates[1:]))
