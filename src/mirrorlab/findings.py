"""What a study returns: its runs, the claims that it checked, and data for its figures. All of it is stored as JSON."""

import math
from dataclasses import dataclass, field

from mirrorlab.files import Record


@dataclass
class Claim:
    """A statement, and the measurement that decides it.

    It holds if `measured` is at most `tolerance`, or at least that with `at_least`. A missing measurement fails.
    """

    claim: str
    measured: float | None
    tolerance: float
    at_least: bool = False
    holds: bool = field(init=False)

    def __post_init__(self) -> None:
        if self.measured is None or not math.isfinite(self.measured):
            self.measured, self.holds = None, False
        else:
            self.measured = float(self.measured)
            self.holds = self.measured >= self.tolerance if self.at_least else self.measured <= self.tolerance


@dataclass
class Run:
    """One run in MLflow. Each costs about 0.1 s to log, so a run usually sums up all the seeds of one setting."""

    name: str
    params: Record
    metrics: dict[str, float]  # finite, with keys of letters, digits and _
    status: str  # from outcome.py
    reason: str
    curve: list[Record] = field(default_factory=list)  # rows of a rising integer "step" and metrics


@dataclass
class Findings:
    runs: list[Run]
    claims: list[Claim] = field(default_factory=list)
    data: Record = field(default_factory=dict)  # lists, text and finite numbers, with None for a missing one
