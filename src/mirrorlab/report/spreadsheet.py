"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import SupportsFloat

from mirrorlab.files import write_text
from mirrorlab.report.cells import MISSING, Cell, Mean, Number

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in (header, *rows))
    write_text(path, text.getvalue())


def write_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """A table of the report, in which a column that has numbers has nothing else."""
    columns = [column for place, title in enumerate(header) for column in _split(title, [row[place] for row in rows])]
    write_csv(path, [title for title, _ in columns], zip(*(values for _, values in columns), strict=True))


def _split(title: str, cells: Sequence[Cell]) -> Iterator[tuple[str, Sequence[object]]]:
    """The ends of intervals get columns of their own, and so do flags and words such as "diverged"."""
    if all(isinstance(cell, str) for cell in cells):
        yield title, cells
        return
    values = [cell.value if isinstance(cell, Number | Mean) else cell for cell in cells]
    yield title, [value if isinstance(value, SupportsFloat) and not math.isnan(value) else None for value in values]
    if any(isinstance(cell, Mean) for cell in cells):
        intervals = [(isinstance(cell, Mean) and cell.interval) or (None, None) for cell in cells]
        yield f"{title}, low", [low for low, _ in intervals]
        yield f"{title}, high", [high for _, high in intervals]
    notes = [cell.flag if isinstance(cell, Number) else cell if isinstance(cell, str) else "" for cell in cells]
    if set(notes) - {"", MISSING}:
        yield f"{title}, note", ["" if note == MISSING else note for note in notes]


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula. A number, such as the class -1, is none."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell
