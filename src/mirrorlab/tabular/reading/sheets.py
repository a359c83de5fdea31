"""What a file of any format is read into, and the limits on its size."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mirrorlab.errors import InputError

MAX_BYTES = 10**9
MAX_CELLS = 5 * 10**7
HEAD = 100  # rows that are looked at to find the separator and the header
UNSAVED = "=(no saved value)"  # stands in the cell of a formula that was never calculated


class UnreadableError(InputError):
    """A file that can't be split into cells."""


class Row(NamedTuple):
    number: int  # as the file's own editor shows it
    cells: list[str]


class Sheet(NamedTuple):
    rows: Iterator[Row]  # without the empty ones
    separator: str = ""  # a workbook has none
    hidden_rows: Collection[int] = ()  # by their numbers
    hidden_columns: Collection[int] = ()  # counted from 0


def not_empty(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row.cells)))


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells, which is the limit")


def check_bytes(path: Path, count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(f"{path} holds {count / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:,.0f} MB")
