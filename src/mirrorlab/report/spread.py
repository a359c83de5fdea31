"""Means over seeds with their 95% intervals, as text and as bands."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.intervals import interval


def mean_text(values: Sequence[float], form: str = ".3g") -> str:
    """Such as "0.51 (0.47 to 0.55)"."""
    ends = interval(values)
    return f"{statistics.fmean(values):{form}}" + (f" ({ends[0]:{form}} to {ends[1]:{form}})" if ends else "")


def differences(values: Sequence[float], baseline: Sequence[float]) -> list[float]:
    return [value - base for value, base in zip(values, baseline, strict=True)]


def verdict(changes: Sequence[float]) -> str:
    """How one thing stands to another, given their differences seed by seed."""
    ends = interval(changes)
    if ends is None or ends[0] <= 0 <= ends[1]:
        return "not distinguishable from"
    return "higher than" if ends[0] > 0 else "lower than"


def band(panel: Axes, x: Sequence[float], curves: Any, color: Any, **style: Any) -> None:
    """The mean of the curves, one for each seed, inside its interval."""
    columns = np.transpose(curves)
    panel.plot(x, columns.mean(axis=1), color=color, **style)
    if len(curves) > 1:
        low, high = np.transpose([interval(column) or [] for column in columns.tolist()])
        panel.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
