"""What a section of a report is made of. All text is plain: the page escapes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from mirrorlab.report.cells import Cell, Number


class Plate(NamedTuple):
    """A figure with the name of its files and its caption."""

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

    @classmethod
    def from_columns(cls, name: str, columns: Mapping[str, Sequence[Cell]], note: str = "") -> "Table":
        return cls(name, list(columns), list(zip(*columns.values(), strict=True)), note)

    @property
    def footnote(self) -> str:
        """What the † in its cells means, if there is one."""
        flags = {cell.flag for row in self.rows for cell in row if isinstance(cell, Number) and cell.flag}
        return f"† {' or '.join(sorted(flags))}" if flags else ""

    @property
    def is_text(self) -> list[bool]:
        """For each column, whether it holds words, which are aligned left, and not numbers."""
        columns = [[row[place] for row in self.rows] for place in range(len(self.header))]
        return [
            all(isinstance(cell, str) for cell in cells) and any(str(cell)[:1].isalpha() for cell in cells)
            for cells in columns
        ]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


class Notice(NamedTuple):
    """A list that the reader must not miss, such as what failed. An empty one is not shown."""

    title: str
    items: Sequence[str]


Part = str | Plate | Slider | Table | Notice  # a str is a paragraph


class Section(NamedTuple):
    """A question and its answer. A section with no title sets its tables side by side, to open a page."""

    title: str
    finding: str  # a sentence or two, computed from the results
    parts: Sequence[Part]
    shown: int | None = None  # this many parts are in view and the rest unfold on a click. None shows them all
    changes: Sequence[str] = ()  # settings that differ from the defaults, as key=value. Each export names them
