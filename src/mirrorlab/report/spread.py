"""Means over seeds with their 95% intervals, as text and as bands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.files import Record
from mirrorlab.report.cells import Mean
from mirrorlab.stats import estimate, interval

HIGHER, LOWER, UNCLEAR = "higher than", "lower than", "not distinguishable from"


def estimate_text(stored: Record, spec: str = ".3g") -> str:
    """Such as "0.51 (0.47 to 0.55)". One seed has no interval."""
    return str(Mean(stored["mean"], stored["interval"], spec))


def mean_cell(values: Sequence[float], spec: str = ".3g") -> Mean:
    """A table cell with the mean of one value for each seed, and its 95% interval."""
    pooled = estimate(values)
    return Mean(pooled["mean"], pooled["interval"], spec)


def mean_text(values: Sequence[float], spec: str = ".3g") -> str:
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
        low, high = np.transpose([interval(column) or [] for column in columns.tolist()])
        panel.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
