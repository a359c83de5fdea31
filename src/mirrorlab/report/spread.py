"""Means over seeds with their 95% intervals, as text and as bands."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.report.cells import Mean
from mirrorlab.stats import pool


def mean_cell(values: Iterable[float], spec: str = ".3g") -> Mean:
    """A table cell with the mean of one value for each seed, and its 95% interval."""
    return Mean.of(pool(values), spec)


def mean_text(values: Iterable[float], spec: str = ".3g") -> str:
    return str(mean_cell(values, spec))


def band(panel: Axes, x: Sequence[float], curves: Any, color: Any, **style: Any) -> None:
    """The mean of the curves, one for each seed, inside its interval."""
    columns = np.transpose(curves)
    panel.plot(x, columns.mean(axis=1), color=color, **style)
    if len(curves) > 1:
        low, high = np.transpose([pool(column).interval or (np.nan, np.nan) for column in columns])
        panel.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
