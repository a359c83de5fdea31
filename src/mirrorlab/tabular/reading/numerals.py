"""From the text of cells to numbers, with either decimal mark."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[Any]  # of np.dtypes.StringDType, which takes 16 bytes for a short cell
Numbers = NDArray[np.float64]
Mark = Literal[".", ","]

_GAPS = " \u00a0\u202f'’"  # other ways to group thousands
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_SPELLING = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group}{_GAPS}]\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+−]?\d+)?"
    )
    for mark, group in _OTHER.items()
}
_TO_PYTHON = {
    mark: str.maketrans({"−": "-", mark: "."} | dict.fromkeys(group + _GAPS, "")) for mark, group in _OTHER.items()
}
_TWO_READINGS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_EVIDENCE = 1000  # cells that are looked at to settle a question


@dataclass(frozen=True)
class Notation:
    """How a table writes its numbers, as far as that is known. A model stores it for the tables that come later."""

    separator: str  # between the cells, or "" for a workbook
    decimal: Mark | None = None
    grouped: bool = False  # True if the other mark is known to group thousands


class AmbiguousNumberError(Exception):
    """A cell such as 1,234, in a table that does not show what that mark means."""

    def __init__(self, row: int, column: int) -> None:
        self.row, self.column = row, column


def is_number(text: str) -> bool:
    return any(spelling.fullmatch(text) for spelling in _SPELLING.values())


def mostly_numbers(texts: Iterable[str]) -> bool:
    votes = [is_number(text) for text in islice(filter(None, texts), _EVIDENCE)]
    return 2 * sum(votes) >= len(votes) > 0


def find_notation(cells: Cells, expected: Notation, presume_point: bool) -> Notation:
    """The notation that the cells prove, or else the `expected` one. It must settle every cell, or this raises.

    With `presume_point`, a point with three digits after it is a decimal mark, unless it stands among whole numbers.
    """
    holding = {mark: _holding(cells, mark) for mark in _OTHER}
    marked = holding["."] | holding[","]
    proofs = _proofs(text for row, places in zip(cells, marked, strict=True) for text in row[places])
    decimal = max(_OTHER, key=proofs.count) if proofs else expected.decimal
    if decimal is None and presume_point:
        whole = ~marked & (np.strings.str_len(np.strings.lstrip(cells, "-")) > 1)
        decimal = "." if holding["."].any() and not (holding["."] & whole.any(axis=0)).any() else None
    unsettled = holding[_OTHER[decimal]] if decimal else marked
    grouped = (expected.grouped and decimal == expected.decimal) or decimal in _proofs(cells[unsettled])
    for row, column in () if grouped else np.argwhere(unsettled):
        if _TWO_READINGS.fullmatch(cells[row, column]):
            raise AmbiguousNumberError(int(row), int(column))
    return Notation(expected.separator, decimal, grouped)


def to_numbers(cells: Cells, decimal: Mark) -> Numbers:
    """NaN stands for each cell that is not a finite number."""
    # `float` is quick, but it would misread points that group thousands, and it takes the name 1_2 for twelve.
    odd = _holding(cells, "_") | (decimal == "," and _holding(cells, "."))
    plain = cells if decimal == "." else np.strings.replace(cells, ",", ".")
    numbers = np.empty(cells.shape)
    try:
        numbers[:] = plain.astype(np.float64)
    except ValueError:
        for column in range(cells.shape[1]):
            try:
                numbers[:, column] = plain[:, column].astype(np.float64)
            except ValueError:
                odd[:, column] = True
    numbers[odd] = [to_number(text, decimal) for text in cells[odd]]
    numbers[np.isinf(numbers)] = math.nan
    return numbers


def to_number(text: str, decimal: Mark | None = None) -> float:
    """NaN if it is none. With no `decimal` it is a rough reading, for comparing names and labels."""
    for mark in [decimal] if decimal else _OTHER:
        if _SPELLING[mark].fullmatch(text):
            return float(text.translate(_TO_PYTHON[mark]))
    return math.nan


def _holding(cells: Cells, character: str) -> NDArray[np.bool_]:
    return np.strings.find(cells, character) >= 0


def _proofs(texts: Iterable[str]) -> list[Mark]:
    """The decimal mark of each of the first texts that are numbers with one mark only, such as 2,5 or 1.234.567."""
    readings = ([mark for mark in _OTHER if _SPELLING[mark].fullmatch(text)] for text in texts)
    return list(islice((marks[0] for marks in readings if len(marks) == 1), _EVIDENCE))
