"""Figures as files that a paper can take."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mirrorlab.files import write_bytes
from mirrorlab.report.drawing import plain

# With no dates or random names in them, the same results give the same bytes.
_METADATA = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
# Publishers refuse Matplotlib's default Type 3 fonts.
_STYLE = {"pdf.fonttype": 42, "svg.hashsalt": "mirrorlab"}
_LETTERS_PER_INCH = 15


def name_changes(figure: Figure, changes: Sequence[str]) -> None:
    """Print the changed settings on the figure itself, so that they go wherever it is pasted."""
    if changes:
        lines = textwrap.wrap(f"Changed: {', '.join(changes)}", int(_LETTERS_PER_INCH * figure.get_figwidth()))
        figure.set_figheight(figure.get_figheight() + 0.15 * len(lines))
        figure.supxlabel(plain("\n".join([*figure.get_supxlabel().splitlines(), *lines])), fontsize=8)


def rendered(figure: Figure, kind: str = "png") -> bytes:
    # Laying out is most of the time, and once serves every format.
    if layout := figure.get_layout_engine():
        _drop_crowded_ticks(figure)
        layout.execute(figure)
        figure.set_layout_engine(None)
    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure.savefig(content, format=kind, metadata=_METADATA[kind])
    return content.getvalue()


def _drop_crowded_ticks(figure: Figure) -> None:
    """Across several decades, a log axis's minor ticks run together, and they are slow to draw."""
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and high > 1000 * low:
            axis.set_minor_locator(NullLocator())


def save_figure(figure: Figure, path: Path) -> bytes:
    content = rendered(figure, path.suffix[1:])
    write_bytes(path, content)
    return content
