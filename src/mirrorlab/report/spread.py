"""Means over seeds with their 95% intervals, as text and as bands."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.report.cells import Mean
from mirrorlab.stats import interval, pool

HIGHER, LOWER, UNCLEAR = "higher than", "lower than", "not distinguishable from"


def mean_cell(values: Iterable[float], spec: str = ".3g") -> Mean:
    """A table cell with the mean of one value for each seed, and its 95% interval."""
    pooled = pool(values)
    return Mean(pooled.mean, pooled.interval, spec)


def mean_text(values: Iterable[float], spec: str = ".3g") -> str:
    return str(mean_cell(values, spec))


def differences(values: Sequence[float], baseline: Sequence[float]) -> list[float]:
    return [value - base for value, base in zip(values, baseline, strict=True)]


def verdict(bounds: Sequence[float] | None) -> str:
    """How one thing stands to another, given the interval of their difference."""
    if bounds is None or bounds[0] <= 0 <= bounds[1]:
        return UNCLEAR
    return HIGHER if bounds[0] > 0 else LOWER


def paired_verdict(values: Sequence[float], baseline: Sequence[float]) -> str:
    return verdict(interval(differences(values, baseline)))


def band(panel: Axes, x: Sequence[float], curves: Any, color: Any, **style: Any) -> None:
    """The mean of the curves, one for each seed, inside its interval."""
    columns = np.transpose(curves)
    panel.plot(x, columns.mean(axis=1), color=color, **style)
    if len(curves) > 1:
        low, high = np.transpose([pool(column).interval or (np.nan, np.nan) for column in columns])
        panel.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
