"""The iterates of a run."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Vector, same_kind

Indices = NDArray[np.intp]
Callback = Callable[[int, Array], bool | None]
# Past this many weights or steps in all (half a gigabyte), every second recorded step is dropped.
_MOST_WEIGHTS, _MOST_STEPS = 2**25, 2**20


@dataclass
class Path:
    """Entry 0 is the start and the last entry is the end. `samples[k]` and `rates[k]` led to entry k + 1."""

    iterations: list[int]
    losses: Array
    weights: Array
    duals: Array
    samples: list[Indices]
    rates: list[float]


class Step(NamedTuple):
    """A step's outcome. No array in it is written to afterwards."""

    w: Vector
    z: Vector
    samples: Indices
    rate: float
    slack: Vector | None = None


Steps = Generator[Step, None, str]
"""The steps of a run, and then why it ended."""


class Witness:
    """Counts the steps of a run, records them if asked, and shows them to the callback."""

    def __init__(self, start: Step, record: bool | int, callback: Callback | None, model: Array) -> None:
        require(record >= 0 and record == int(record), "record", record, "True, False or a number of steps")
        self.last, self.count = start, 0
        self._stride, self._callback, self._model = int(record), callback, model
        self._kept = {0: start}

    def follow(self, steps: Steps, max_iter: int) -> str:
        """Take steps until something ends the run, and say what did."""
        while self.count < max_iter:
            try:
                step = next(steps)
            except StopIteration as end:
                return end.value
            if self._stops_at(step):
                return "the callback stopped it"
        return f"max_iter = {max_iter} was reached"

    def _stops_at(self, step: Step) -> bool:
        self.last, self.count = step, self.count + 1
        if self._stride and self.count % self._stride == 0:
            self._kept[self.count] = step._replace(slack=None)
            if len(self._kept) > min(_MOST_WEIGHTS // max(len(step.w), len(step.samples)), _MOST_STEPS):
                self._stride *= 2
                self._kept = {count: kept for count, kept in self._kept.items() if count % self._stride == 0}
        return self._callback is not None and bool(self._callback(self.count, same_kind(step.w.copy(), self._model)))

    def path(self, loss: Callable[[Step], float]) -> Path | None:
        if not self._stride:
            return None
        kept = self._kept | {self.count: self.last}
        steps = list(kept.values())
        columns = ([loss(step) for step in steps], [step.w for step in steps], [step.z for step in steps])
        losses, weights, duals = (same_kind(np.array(column), self._model) for column in columns)
        moves = steps[1:]
        return Path(list(kept), losses, weights, duals, [s.samples for s in moves], [s.rate for s in moves])
