"""A table as named columns of text, which can turn its cells into numbers and name the one that is at fault."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mirrorlab.errors import InputError, first_few
from mirrorlab.tabular.reading.numerals import (
    AmbiguousNumberError,
    Cells,
    Mark,
    Notation,
    Numbers,
    find_notation,
    is_number,
    mostly_numbers,
    to_numbers,
)
from mirrorlab.tabular.reading.sheets import UNSAVED

_LARGEST = 1e100  # sums of squares must not overflow
_TRUTH = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Table:
    source: str  # the file, and the sheet if it has several
    names: list[str]  # "" for a leading column that the header does not name
    cells: Cells
    rows: list[int]  # as numbered in the file
    separator: str  # "" for a workbook
    decimal: Mark | None  # if the user has named it
    hidden_columns: Collection[int]
    notes: list[str]

    def find(self, name: str) -> int | None:
        """The column of that name, or else the only one that differs in just letter case and spacing."""
        alike = self._by_folded_name.get(folded(name), [])
        found = [column for column in alike if self.names[column] == name] or alike
        if len(found) > 1:
            raise InputError(
                f"{self.source}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. "
                "Rename one, or if each column is a sample, transpose the table"
            )
        return found[0] if found else None

    def column(self, name: str) -> int:
        if (found := self.find(name)) is None:
            near = difflib.get_close_matches(name, self.names, n=1)
            hint = f"Did you mean {near[0]!r}? " if near else ""
            raise InputError(f"{self.source} has no column {name!r}. {hint}Its columns are {listing(self.names)}")
        return found

    def fault(self, row: int, column: int, problem: str) -> InputError:
        filled = [text for text in self.cells[row] if text]
        if len(filled) == 1 and filled != [UNSAVED] and len(self.names) > 2:
            problem += f". The row holds only {quoted(filled[0])}: delete it if it is not a sample"
        return InputError(f"{self.source}, column {self.names[column]!r}, row {self.rows[row]}: {problem}")

    def check_formulas(self, columns: Sequence[int]) -> None:
        """Refuse a workbook's formula that was never calculated."""
        if not self.separator and len(places := np.argwhere(self.cells == UNSAVED)):
            for row, column in places[np.isin(places[:, 1], columns)][:1]:
                advice = "Recalculate and save the workbook in Excel or LibreOffice, or paste the formulas as values"
                raise self.fault(row, column, f"the formula has no saved value. {advice}")

    def numbers(
        self, columns: Sequence[int], earlier: Notation | None, gaps: Collection[int] = ()
    ) -> tuple[Numbers, Notation]:
        """The columns' values, with TRUE and FALSE as 1 and 0, and the notation that they were read in.

        Args:
            earlier: what is known of the notation from the table that a model was fitted to. None if that was lost.
            gaps: columns that may hold something other than numbers, which becomes NaN.
        """
        cells = self.cells.take(columns, axis=1)
        for place, first in enumerate(cells[0].tolist()):
            if first.lower() in _TRUTH and not mostly_numbers(cells[:, place]):
                cells[:, place] = [_TRUTH.get(text.lower(), text) for text in cells[:, place]]
        try:
            notation = self._notation(cells, earlier)
        except AmbiguousNumberError as doubt:
            problem = f"{cells[doubt.row, doubt.column]!r} may have decimals or thousands"
            advice = "Correct it, or say which is the table's decimal mark: decimal=comma or decimal=point"
            raise self.fault(doubt.row, columns[doubt.column], f"{problem}. {advice}") from None
        numbers = to_numbers(cells, notation.decimal or ".")
        faulty = ~(np.abs(numbers) <= _LARGEST) & ~np.isin(columns, list(gaps))
        if faulty.any():
            row, place = divmod(int(faulty.argmax()), len(columns))
            others = int(faulty.sum()) - 1
            more = f" ({others:,} more {'cell is' if others == 1 else 'cells are'} at fault)" if others else ""
            raise self.fault(row, columns[place], _problem(cells[row, place], numbers[row, place]) + more)
        return numbers, notation

    def _notation(self, cells: Cells, earlier: Notation | None) -> Notation:
        if self.decimal:
            return Notation(self.separator, self.decimal, grouped=True)
        # A text file with another separator may come from a program with another decimal mark.
        same_source = earlier is not None and earlier.separator == self.separator != ""
        expected = earlier if earlier and same_source else Notation(self.separator)
        # Commas between the cells leave the point for decimals, and a workbook's own numbers arrive with one.
        presume_point = not self.separator or (self.separator == "," and earlier is not None and earlier.decimal != ",")
        return find_notation(cells, expected, presume_point)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names):
            if name:
                columns[folded(name)].append(column)
        return columns


def folded(name: str) -> str:
    """The same for names that differ only in letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listing(names: Sequence[str]) -> str:
    return first_few([quoted(name) for name in names if name], 6)


def _problem(text: str, number: float) -> str:
    if not np.isnan(number):
        return f"{text:.60} is too large: the limit is {_LARGEST:g}"
    if not text:
        return "the cell is empty"
    if is_number(text) and ("," in text or "." in text) and "e" not in text.lower():
        return f"{text!r} has another decimal mark than the table's numbers, or is stored as text"
    return f"{quoted(text)} is not a finite number"
