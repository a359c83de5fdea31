"""What every figure shares."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike, NDArray

from mirrorlab.report.palette import POTENTIAL_COLOURS

_SPARE_COLOURS = cycle(("#117733", "#aa4499", "#44aa99", "#cc6677", "#6699cc", "#77bb33", "#8855ee"))
# For all that is not a potential, so that no reader takes it for one.
BLACK, BROWN, GREY, FAILURE = "#1b1b1b", "#8c510a", "#949494", "#e31a1c"


def grid(rows: int, columns: int, height: float, width: float = 9, **sharing: Any) -> tuple[Figure, NDArray[Any]]:
    """Sizes are in inches. Made without pyplot, so that no window system is needed."""
    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
    return figure, panels


@cache
def colour(potential: str) -> str:
    """A built-in potential has a fixed colour. Any other gets a spare one that no name has yet, while they last."""
    return POTENTIAL_COLOURS.get(potential) or next(_SPARE_COLOURS)


def shade(index: int, count: int) -> str:
    """Greys from black up, for an ordered series that is not of potentials."""
    return str(0.75 * index / max(count - 1, 1))


def legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]] | None = None, **options: Any) -> None:
    """One legend above all the panels, from each label's line style or else from the first panel's labelled lines."""
    lines, labels = figure.axes[0].get_legend_handles_labels()
    if styles is not None:
        lines, labels = [Line2D([], [], **style) for style in styles.values()], list(styles)
    figure.legend(lines, labels, loc="outside upper center", frameon=False, **{"ncols": len(lines), **options})


def histogram(panel: Axes, weights: ArrayLike | None, color: str, largest: float | None = None) -> None:
    """Of the weights' sizes, from 0 to `largest` or else to their own largest. A run that diverged has no weights."""
    if weights is None:
        return mark_empty(panel)
    sizes = np.abs(np.asarray(weights))
    panel.stairs(*np.histogram(sizes, 40, (0, largest or sizes.max() or 1)), fill=True, color=color)


def name_columns(panels: NDArray[Any], titles: Iterable[str], xlabel: str, **style: Any) -> None:
    """A title above each column of a grid, and the same label below."""
    for top, bottom, title in zip(panels[0], panels[-1], titles, strict=True):
        top.set_title(title, fontsize=10, **style)
        bottom.set_xlabel(xlabel)


def mark_empty(panel: Axes, text: str = "diverged") -> None:
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", va="center", color=FAILURE)


def plain(text: str) -> str:
    """A user's text for a label, where Matplotlib would read $ as the start of maths."""
    return text.replace("$", r"\$")
