"""Means over seeds, gaps that are paired by seed, and the steps at which a curve is recorded."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05


class Relation(StrEnum):
    """How one thing stands to another, in words that fit "A is ... B"."""

    HIGHER = "higher than"
    LOWER = "lower than"
    UNCLEAR = "not distinguishable from"


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. It is None if there was no seed, or if one failed. One seed gives no interval."""

    mean: float | None
    interval: tuple[float, float] | None
    count: int = 0
    deviation: float | None = None  # the standard deviation that the interval rests on

    @property
    def relation(self) -> Relation:
        """For a gap: how the values stand to their baseline."""
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1]:
            return Relation.UNCLEAR
        return Relation.HIGHER if self.interval[0] > 0 else Relation.LOWER


def pool(values: Iterable[float], comparisons: int = 1, least_deviation: float = 0.0) -> Estimate:
    """The mean of one value for each seed, with its 95% t interval.

    One value that is not finite voids both, as the other seeds alone would flatter the setting.

    Args:
        comparisons: how many intervals must hold together 95% of the time (Bonferroni's correction).
        least_deviation: the resolution of the values, so that seeds which happen to tie don't give an interval of 0.
    """
    numbers = [float(value) for value in values]
    count = len(numbers)
    if not numbers or not all(map(math.isfinite, numbers)):
        return Estimate(None, None, count)
    mean = statistics.fmean(numbers)
    if count == 1:
        return Estimate(mean, None, count)
    deviation = max(statistics.stdev(numbers), least_deviation)
    half = float(stdtrit(count - 1, 1 - ALPHA / comparisons / 2)) * deviation / math.sqrt(count)
    return Estimate(mean, (mean - half, mean + half), count, deviation)


def paired_gap(
    values: Mapping[int, float] | Iterable[float],
    baseline: Mapping[int, float] | Iterable[float],
    comparisons: int = 1,
    least_deviation: float = 0.0,
) -> Estimate:
    """`values` minus `baseline`, pooled over the seeds that both have. Each is by seed, or in seed order."""
    ours, theirs = (each if isinstance(each, Mapping) else dict(enumerate(each)) for each in (values, baseline))
    return pool((ours[seed] - theirs[seed] for seed in ours if seed in theirs), comparisons, least_deviation)


def log_spaced(last: int, most: int) -> list[int]:
    """Up to `most` different counts from 1 to `last`, evenly spaced on a log scale."""
    return np.unique(np.geomspace(1, last, most).round().astype(int)).tolist()
