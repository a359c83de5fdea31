"""From a file to a Table: its format, its sheet, its header and its rows."""

import warnings
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import numpy as np

from mirrorlab.errors import InputError, require
from mirrorlab.tabular.reading.header import check_header, column_names, find_header, matches, width
from mirrorlab.tabular.reading.numerals import Cells, Mark
from mirrorlab.tabular.reading.sheets import HEAD, Row, Sheet, UnreadableError, check_bytes, check_cells
from mirrorlab.tabular.reading.table import Table, folded, listing
from mirrorlab.tabular.reading.text import read_text
from mirrorlab.tabular.reading.workbooks import read_xls, read_xlsx
from mirrorlab.tabular.settings import TableSettings

_MARKS: dict[str, Mark] = {"point": ".", "comma": ","}
_WORKBOOKS = {".xlsx": read_xlsx, ".xlsm": read_xlsx, ".xls": read_xls}
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", "")
_OTHER_STARTS = (b"{", b"[", b"<", b"PK\x03")  # JSON, HTML or XML, and a zip file such as a workbook
_FORMATS = "Save it as .xlsx or .xls, or as text with commas, semicolons or tabs between the cells (.csv, .tsv)"
_TEXT = np.dtypes.StringDType()


def read_table(settings: TableSettings, wanted: Iterable[str]) -> Table:
    """`wanted` are names of columns, by which the sheet and its header are recognized."""
    path, names = settings.table, {folded(name) for name in wanted}
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"there is no file {path}")
    check_bytes(path, path.stat().st_size)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # openpyxl's, about styles
            return _read(settings, names)
    except UnreadableError as error:  # what is wrong with its cells is then beside the point
        if _may_be_another_format(path):
            raise InputError(f"{path} is not in a format that mirrorlab reads. {_FORMATS}") from error
        raise


def _may_be_another_format(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in _WORKBOOKS:
        return False
    with path.open("rb") as file:
        return suffix not in _TEXT_SUFFIXES or file.read(16).lstrip().startswith(_OTHER_STARTS)


def _sheets(settings: TableSettings) -> dict[str, Sheet]:
    if read_workbook := _WORKBOOKS.get(settings.table.suffix.lower()):
        return read_workbook(settings.table, _MARKS.get(settings.decimal, "."))
    if settings.sheet:
        raise InputError(f"sheet= is for Excel workbooks, and {settings.table} is a text file")
    return {"": read_text(settings.table, settings.encoding)}


def _read(settings: TableSettings, wanted: set[str]) -> Table:
    path, sheets = settings.table, _sheets(settings)
    heads = {name: list(islice(sheet.rows, HEAD)) for name, sheet in sheets.items()}
    name = _choose_sheet(path, heads, wanted, settings.sheet)
    sheet, head, source = sheets[name], heads[name], f"{path}, sheet {name!r}" if len(sheets) > 1 else str(path)

    numbers = [row.number for row in head]
    require(settings.header in (None, *numbers), "header", settings.header, f"among the first {HEAD} filled rows")
    top = numbers.index(settings.header) if settings.header else find_header(head, wanted)
    header = head[top]
    if sheet.separator and not matches(header.cells, wanted) and (width(header) == 1 or _may_be_another_format(path)):
        lacking = listing(sorted(wanted))
        raise InputError(f"{path} is not in a format that mirrorlab reads, or lacks {lacking}. {_FORMATS}")

    rows, cells = _grid(path, chain(head[top + 1 :], sheet.rows), len(header.cells))
    notes = [f"Row {header.number} names the columns. The text above it was skipped."] if top else []
    if (hidden := [row for row in rows if row in sheet.hidden_rows]) and settings.hidden == "ask":
        raise InputError(
            f"{source} has hidden or filtered rows ({len(hidden):,}, from row {hidden[0]}). "
            "Add hidden=skip to leave them out, or hidden=use"
        )
    if hidden and settings.hidden == "skip":
        rows, cells = [row for row in rows if row not in sheet.hidden_rows], cells[~np.isin(rows, hidden)]
        notes.append(f"Left out hidden rows: {len(hidden):,}.")
    if not rows:
        raise InputError(f"{source} has no rows of data below its header")

    names = column_names(source, header, rows, cells, sheet.separator)
    if not settings.header:
        check_header(source, head[:top], header, names, cells, wanted)
    decimal = _MARKS.get(settings.decimal)
    return Table(source, names, cells[:, : len(names)], rows, sheet.separator, decimal, sheet.hidden_columns, notes)


def _choose_sheet(path: Path, heads: dict[str, list[Row]], wanted: set[str], asked: str) -> str:
    if asked:
        named = {name: head for name, head in heads.items() if folded(name) == folded(asked)}
        if not named:
            raise InputError(f"{path} has no visible sheet {asked!r}. Its sheets are {listing(list(heads))}")
        heads = named
    found = {name: matches(head[find_header(head, wanted)].cells, wanted) for name, head in heads.items() if head}
    if not found:
        raise InputError(f"{path}, sheet {asked!r} is empty" if asked else f"{path} is empty")
    best = [name for name in found if found[name] == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise InputError(f"{path} has the table's columns in sheets {listing(best)}. Choose one with sheet=NAME")
    return max(best, key=lambda name: sum(map(width, heads[name])))


def _grid(path: Path, body: Iterable[Row], columns: int) -> tuple[list[int], Cells]:
    """The rows' numbers and cells. It takes a row at a time, as Python's strings need four times NumPy's memory."""
    numbers, rows = [], []
    for row in body:
        numbers.append(row.number)
        rows.append(np.array(row.cells, dtype=_TEXT))
        columns = max(columns, len(row.cells))
        check_cells(path, columns * len(rows))
    cells = np.zeros((len(rows), columns), dtype=_TEXT)
    while rows:
        last = rows.pop()
        cells[len(rows), : len(last)] = np.strings.strip(last)
    return numbers, cells
