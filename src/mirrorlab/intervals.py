"""The uncertainty of a mean over seeds."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

ALPHA = 0.05


def interval(values: Sequence[float], alpha: float = ALPHA, least_deviation: float = 0.0) -> list[float] | None:
    """The t interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    error = max(statistics.stdev(values), least_deviation) / math.sqrt(len(values))
    half = float(stdtrit(len(values) - 1, 1 - alpha / 2)) * error
    return [statistics.fmean(values) - half, statistics.fmean(values) + half]
