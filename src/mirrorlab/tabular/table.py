"""A table as named columns of text: finding its sheet and header, and naming the cell that is at fault."""

import difflib
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from mirrorlab.errors import InputError
from mirrorlab.tabular.identifiers import counts_rows, may_name_rows, naming
from mirrorlab.tabular.numerals import Ambiguous, Cells, Numbers, is_number, mostly_numbers, to_numbers
from mirrorlab.tabular.sheets import HEAD, Row, check_cells, open_sheets

MARKS = {"auto": None, "point": ".", "comma": ","}
_TEXT = np.dtypes.StringDType()
_LARGEST = 1e100  # sums of squares must not overflow
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Table:
    source: str  # the file, and the sheet if it has several
    names: list[str]  # "" for a leading column that the header does not name
    cells: Cells
    rows: list[int]  # as numbered in the file
    mark: str | None
    notes: list[str]

    def find(self, name: str) -> int | None:
        """The column of that name, or else the only one that differs in just letter case and spacing."""
        alike = self._by_folded_name.get(_fold(name), [])
        found = [column for column in alike if self.names[column] == name] or alike
        if len(found) > 1:
            places = " and ".join(str(column + 1) for column in found[:2])
            raise InputError(f"{self.source}: columns {places} are both named {name!r}. Rename or delete one")
        return found[0] if found else None

    def column(self, name: str) -> int:
        if (found := self.find(name)) is None:
            near = difflib.get_close_matches(name, self.names, n=1)
            hint = f"Did you mean {near[0]!r}? " if near else ""
            raise InputError(f"{self.source} has no column {name!r}. {hint}Its columns are {listing(self.names)}")
        return found

    def fault(self, row: int, column: int, problem: str) -> InputError:
        filled = [text for text in self.cells[row] if text]
        if len(filled) == 1 and len(self.names) > 2:
            problem += f". The row holds only {_short(filled[0])!r}: delete it if it is not a sample"
        return InputError(f"{self.source}, column {self.names[column]!r}, row {self.rows[row]}: {problem}")

    def numbers(self, columns: Sequence[int], gaps: Collection[int] = ()) -> Numbers:
        """Columns of TRUE and FALSE count as 1 and 0. Only the columns in `gaps` may hold anything else, as NaN."""
        cells = self.cells.take(columns, axis=1)
        for place, first in enumerate(cells[0].tolist()):
            if first.lower() in _TRUTH and not mostly_numbers(cells[:, place]):
                cells[:, place] = [_TRUTH.get(text.lower(), text) for text in cells[:, place]]
        try:
            numbers = to_numbers(cells, self.mark)
        except Ambiguous as doubt:
            problem = f"{cells[doubt.row, doubt.column]!r} may have decimals or thousands"
            advice = "Correct it, or say which is the table's decimal mark: decimal=comma or decimal=point"
            raise self.fault(doubt.row, columns[doubt.column], f"{problem}. {advice}") from None
        faulty = ~(np.abs(numbers) <= _LARGEST) & ~np.isin(columns, list(gaps))
        if faulty.any():
            row, place = divmod(int(faulty.argmax()), len(columns))
            others = int(faulty.sum()) - 1
            more = f" ({others:,} more {'cell is' if others == 1 else 'cells are'} at fault)" if others else ""
            raise self.fault(row, columns[place], _problem(cells[row, place], numbers[row, place]) + more)
        return numbers

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names):
            if name:
                columns[_fold(name)].append(column)
        return columns


def read_table(
    path: Path, wanted: Iterable[str], sheet: str = "", decimal: str = "auto", encoding: str = "utf-8-sig"
) -> Table:
    """`wanted` are names of columns, by which the sheet and its header are recognized."""
    folded = {_fold(name) for name in wanted}
    with open_sheets(path, encoding) as sheets:
        heads = {name: list(islice(rows, HEAD)) for name, rows in sheets.items()}
        name = _choose_sheet(path, heads, folded, sheet)
        head, source = heads[name], f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path)
        top = _header_place(head, folded)
        header = head[top]
        if any(_width(row) >= _width(header) - 1 for row in head[:top]) and _holds_values(header):
            raise InputError(
                f"{source} seems to have one sample to a column, as row {header.number} holds values. Transpose the "
                "table, or if that row is its header, delete the rows above"
            )
        rows, cells = _grid(path, chain(head[top + 1 :], sheets[name]), len(header.cells))
    if not rows:
        raise InputError(f"{source} has no rows of data below its header")
    names = _names(source, header, rows, cells, workbook=bool(name))
    notes = [f"Left out what stands above the header in row {header.number}."] if top else []
    # A workbook's own numbers arrive with a point, whatever Excel shows.
    mark = "." if name else MARKS[decimal]
    return Table(source, names, cells[:, : len(names)], rows, mark, notes)


def listing(names: Sequence[str], most: int = 6) -> str:
    named = [repr(_short(name)) for name in names if name]
    return ", ".join(named[:most]) + (f" and {len(named) - most:,} more" if len(named) > most else "")


def _short(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _problem(text: str, number: float) -> str:
    if not np.isnan(number):
        return f"{_short(text)} is too large: the limit is {_LARGEST:g}"
    if not text:
        return "the cell is empty"
    if is_number(text) and ("," in text or "." in text) and "e" not in text.lower():
        return f"{text!r} has another decimal mark than the table's numbers, or is stored as text"
    return f"{_short(text)!r} is not a finite number"


def _choose_sheet(path: Path, heads: dict[str, list[Row]], wanted: set[str], asked: str) -> str:
    if asked:
        if "" in heads:
            raise InputError(f"sheet= is for Excel workbooks, and {path} is a text file")
        named = {name: head for name, head in heads.items() if _fold(name) == _fold(asked)}
        if not named:
            raise InputError(f"{path} has no sheet {asked!r}. Its sheets are {listing(list(heads))}")
        heads = named
    hits = {name: _hits(head[_header_place(head, wanted)], wanted) for name, head in heads.items() if head}
    if not hits:
        raise InputError(f"{path} is empty" if not asked else f"{path}, sheet {asked!r} is empty")
    best = [name for name in hits if hits[name] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(f"{path} has the table's columns in sheets {listing(best)}. Choose one with sheet=NAME")
    return max(best, key=lambda name: sum(map(_width, heads[name])))


def _width(row: Row) -> int:
    return sum(map(bool, map(str.strip, row.cells)))


def _hits(row: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(map(_fold, row.cells)))


def _holds_values(row: Row) -> bool:
    """Numbers that name columns, such as wavelengths, are in order."""
    plain = [text for cell in row.cells if re.fullmatch(r"-?\d+(\.\d+)?", text := cell.strip().replace(",", "."))]
    steps = np.diff([float(text) for text in plain])
    return 2 * len(plain) > _width(row) and bool((steps < 0).any() and (steps > 0).any())


def _header_place(head: list[Row], wanted: set[str]) -> int:
    """The first row that is about as wide as the data and has a wanted name. Titles are narrower."""
    usual = statistics.median_high(map(_width, head[-5:]))
    wide = []
    for place, row in enumerate(head):
        if 2 * _width(row) > usual:
            if _hits(row, wanted):
                return place
            wide.append(place)
            if _width(row) >= usual and mostly_numbers(map(str.strip, row.cells)):
                break  # a header further down would drop this row of data
    return wide[0]


def _grid(path: Path, body: Iterator[Row], width: int) -> tuple[list[int], Cells]:
    """A row at a time, since Python's strings take four times the memory of NumPy's."""
    numbers, rows = [], []
    for row in body:
        numbers.append(row.number)
        rows.append(np.array(row.cells, dtype=_TEXT))
        width = max(width, len(row.cells))
        check_cells(path, width * len(rows))
    cells = np.zeros((len(rows), width), dtype=_TEXT)
    while rows:
        last = rows.pop()
        cells[len(rows), : len(last)] = np.strings.strip(last)
    return numbers, cells


def _names(source: str, header: Row, rows: list[int], cells: Cells, workbook: bool) -> list[str]:
    names = [" ".join(name.split()) for name in header.cells]
    filled = cells != ""
    if cells.shape[1] > len(names) and names[0] and _has_r_row_names(source, names, cells, workbook):
        names.insert(0, "")
    first = next(column for column, name in enumerate(names) if name)
    for column in np.flatnonzero(filled.any(axis=0)).tolist():
        if column > first and (column >= len(names) or not names[column]):
            row = int(filled[:, column].argmax())
            raise InputError(
                f"{source}, row {rows[row]}: {_short(cells[row, column])!r} stands in column {column + 1}, which has "
                f"no name in the header (row {header.number}). Name or delete it, or look for a stray separator"
            )
    return names


def _has_r_row_names(source: str, names: list[str], cells: Cells, workbook: bool) -> bool:
    """R leaves its row names, which never repeat, out of the header. So its rows are one cell longer."""
    first = cells[:, 0].tolist()
    if workbook or len(set(first)) < len(first) or not may_name_rows(first):
        return False
    count = max(column for column, name in enumerate(names, 1) if name)
    if filled := int(np.count_nonzero(cells[:, count] != "")):
        return 2 * filled > len(first)
    if not naming(names[0]) and (not mostly_numbers(first) or counts_rows(first)):
        raise InputError(
            f"{source}: the rows are one cell longer than the header, and end in an empty one. If they start with "
            f"row names, give those a header. If they start with {names[0]!r}, add a separator to the header's end"
        )
    return False
