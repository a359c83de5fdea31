"""Follows the steps of a run, without changing them."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Indices, Vector, same_kind
from mirrorlab.linear.regression.system import Iterate
from mirrorlab.linear.results import Path

Callback = Callable[[int, Array], bool | None]
STOPPED_BY_CALLBACK = "the callback stopped it"
# Past this many weights or steps in all (half a gigabyte), every second recorded step is dropped.
_MOST_WEIGHTS, _MOST_STEPS = 2**25, 2**20


class Step(NamedTuple):
    """A step's outcome. No array in it is written to afterwards."""

    w: Vector
    z: Vector
    slack: Vector | None
    samples: Indices
    rate: float

    @property
    def point(self) -> Iterate:
        return Iterate(self.w, self.z, self.slack)


Steps = Generator[Step, None, str]
"""The steps of a run, and then why it ended."""


class Recorder:
    """Counts the steps of a run, keeps them if asked, and shows them to the callback in `model`'s kind of array."""

    def __init__(
        self, w: Vector, z: Vector, record: bool | int = False, callback: Callback | None = None, model: Array = None
    ) -> None:
        require(record >= 0 and record == int(record), "record", record, "True, False or a number of steps")
        self.last, self.count = Step(w, z, None, np.arange(0), 0.0), 0
        self._stride, self._callback, self._model = int(record), callback, model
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
        self.last, self.count = step, self.count + 1
        if self._stride and self.count % self._stride == 0:
            self._kept[self.count] = step._replace(slack=None)
            if len(self._kept) > min(_MOST_WEIGHTS // max(step.w.size, len(step.samples)), _MOST_STEPS):
                self._stride *= 2
                self._kept = {count: kept for count, kept in self._kept.items() if count % self._stride == 0}
        return self._callback is not None and bool(self._callback(self.count, same_kind(step.w.copy(), self._model)))

    def path(self, loss: Callable[[Vector], float]) -> Path | None:
        if not self._stride:
            return None
        kept = self._kept | {self.count: self.last}
        steps = list(kept.values())
        columns = ([loss(step.w) for step in steps], [step.w for step in steps], [step.z for step in steps])
        losses, weights, duals = (same_kind(np.array(column), self._model) for column in columns)
        moves = steps[1:]
        return Path(list(kept), losses, weights, duals, [s.samples for s in moves], [s.rate for s in moves])
