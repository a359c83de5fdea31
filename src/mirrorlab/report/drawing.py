"""What every figure shares."""

from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mirrorlab.report.results import Results


class Plate(NamedTuple):
    """A figure with the name of its file and its caption."""

    name: str
    figure: Figure
    caption: str


def grid(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, NDArray[Any]]:
    """Made without pyplot, so that no window system is needed."""
    figure = Figure(figsize=(10, height), dpi=120, layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, panels


def colour(results: Results, name: str) -> Any:
    """A potential has one colour throughout, from a palette for colour-blind readers."""
    palette = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
    return palette[results.names.index(name) % len(palette)]


def shade(index: int, count: int) -> Any:
    return matplotlib.colormaps["viridis"](0.9 * index / max(count - 1, 1))


def mark_empty(panel: Axes, text: str = "diverged") -> None:
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", va="center", color="firebrick")
