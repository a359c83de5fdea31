"""What a section of a report is made of. All text is plain: the page escapes it."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from mirrorlab.report.cells import Cell


class Plate(NamedTuple):
    """A figure with the name of its file and its caption."""

    name: str
    figure: Figure
    caption: str


class Slider(NamedTuple):
    """Small figures of one size, shown one at a time. Each frame has a label, such as "iteration 100"."""

    name: str
    frames: Sequence[tuple[str, Figure]]
    caption: str


class Table(NamedTuple):
    """Rows of cells, with the name of the files that they are exported to and a caption."""

    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


class Section(NamedTuple):
    """`finding` is a sentence or two, computed from the results. The report opens with every section's."""

    title: str
    finding: str
    parts: Sequence[str | Plate | Slider | Table]  # a str is a paragraph
