"""Means over seeds, and their uncertainty."""

import math
import statistics
from collections.abc import Iterable, Sequence

from scipy.special import stdtrit

from mirrorlab.files import Record

ALPHA = 0.05


def interval(values: Sequence[float], alpha: float = ALPHA, least_deviation: float = 0.0) -> list[float] | None:
    """The t interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    error = max(statistics.stdev(values), least_deviation) / math.sqrt(len(values))
    half = float(stdtrit(len(values) - 1, 1 - alpha / 2)) * error
    return [statistics.fmean(values) - half, statistics.fmean(values) + half]


def finite(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def estimate(values: Iterable[float]) -> Record:
    """The mean and its 95% interval. One failed seed voids both, as the others alone would flatter the setting."""
    numbers = [float(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        return {"mean": None, "interval": None}
    return {"mean": statistics.fmean(numbers), "interval": interval(numbers)}


def least_lead(differences: Iterable[Record]) -> float | None:
    """The lowest end of the intervals of several estimates, if each has one."""
    bounds = [difference["interval"] for difference in differences]
    return min(low for low, _ in bounds) if bounds and all(bounds) else None


def worst(values: Iterable[float | None]) -> float | None:
    """The largest, or None if any is missing: `max` alone can pass over a NaN."""
    numbers = [math.nan if value is None else value for value in values]
    return max(numbers) if numbers and all(map(math.isfinite, numbers)) else None
