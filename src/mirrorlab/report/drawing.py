"""What every figure shares."""

import math
import zlib
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

# Okabe and Ito's palette for colour-blind readers, then Paul Tol's.
_COLOURS = {
    "l1": "#0072b2",
    "l2": "#e69f00",
    "l3": "#009e73",
    "linf": "#cc79a7",
    "hypentropy": "#d55e00",
    "elastic_net": "#56b4e9",
    "entropy": "#332288",
    "simplex": "#882255",
    "quadratic": "#999933",
}
_SPARE_COLOURS = ("#117733", "#aa4499", "#44aa99", "#cc6677", "#6699cc", "#77bb33", "#8855ee")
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


def stack(figure: Figure) -> bool:
    """Rearrange a figure from `grid` to fit a phone, with labels of the same size. Says whether it could."""
    panels = [panel for panel in figure.axes if panel.get_visible()]
    specs = [spec for panel in panels if (spec := panel.get_subplotspec())]
    if not panels or len(specs) < len(panels) or len({spec.get_gridspec() for spec in specs}) > 1:
        return False
    rows, columns = specs[0].get_gridspec().get_geometry()
    if figure.get_figwidth() <= 5 or (rows > 1 and columns > 4):
        return False
    across = 1 if len(panels) < 4 else 2
    down = math.ceil(len(panels) / across)
    height = figure.get_figheight() / rows if across == 1 else 2
    figure.set_layout_engine("constrained")
    figure.set_size_inches(4.5, 0.5 + down * height * (0.8 if down > 1 and across == 1 else 1))
    places, titles = figure.add_gridspec(down, across), [panel.get_title() for panel in panels]
    for index, (panel, spec) in enumerate(zip(panels, specs, strict=True)):
        panel.set_subplotspec(places[index])
        # A panel can't lean on its old neighbours for its labels any more.
        first = panels[index - spec.colspan.start]
        if index % across == 0 and panel.axison:
            panel.set_ylabel(panel.get_ylabel() or first.get_ylabel())
            panel.tick_params(labelleft=True)
        if not titles[index] and titles[spec.colspan.start]:
            panel.set_title(titles[spec.colspan.start], fontsize=10)
    for legend in list(figure.legends):
        legend.remove()
        handles, labels = [each for each in legend.legend_handles if each], [t.get_text() for t in legend.get_texts()]
        title, abreast = legend.get_title().get_text(), 1 if max(map(len, labels), default=0) > 28 else 2
        figure.legend(
            handles, labels, title=title, loc="outside upper center", ncols=abreast, frameon=False, fontsize=9
        )
    return True


def colour(potential: str) -> str:
    """A potential's colour depends on its name alone, so it is the same in every figure and report."""
    return _COLOURS.get(potential) or _SPARE_COLOURS[zlib.crc32(potential.encode()) % len(_SPARE_COLOURS)]


def shade(index: int, count: int) -> str:
    """Greys from black up, for an ordered series that is not of potentials."""
    return str(0.75 * index / max(count - 1, 1))


def mark_empty(panel: Axes, text: str = "diverged") -> None:
    panel.text(0.5, 0.5, text, transform=panel.transAxes, ha="center", va="center", color=FAILURE)
