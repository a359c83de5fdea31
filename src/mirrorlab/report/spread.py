"""Means over seeds with their 95% intervals, as text and as bands."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.report.cells import Mean
from mirrorlab.stats import Estimate, pool


def mean_cell(values: Iterable[float], spec: str = ".3g") -> Mean:
    """A table cell with the mean of one value for each seed, and its 95% interval."""
    return Mean.of(pool(values), spec)


def mean_text(values: Iterable[float], spec: str = ".3g") -> str:
    return str(mean_cell(values, spec))


def band(panel: Axes, x: Sequence[float], curves: Any, color: Any, **style: Any) -> None:
    """The mean of the curves, one for each seed, inside its interval."""
    pooled_band(panel, x, [pool(column) for column in np.transpose(curves)], color, **style)


def pooled_band(panel: Axes, x: Sequence[float], means: Sequence[Estimate], color: Any, **style: Any) -> None:
    panel.plot(x, np.array([each.mean for each in means], float), color=color, **style)
    low, high = np.transpose([each.interval or (np.nan, np.nan) for each in means])
    panel.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
