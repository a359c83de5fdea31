"""The visible sheets of an Excel workbook, with what is hidden in them and the formulas that have no saved value."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.sheets import UNSAVED, Row, Sheet, check_bytes, not_empty

_FORMULA_OR_HIDDEN = re.compile(rb"[<:]f[ >/]|hidden=.[1t]|ht=.0")


def read_xlsx(path: Path, decimal: str) -> dict[str, Sheet]:
    """Cells that are numbers are written with the mark `decimal`, to match those that are stored as text."""
    from openpyxl import load_workbook

    file = io.BytesIO(path.read_bytes())
    with _as_input_error(path), zipfile.ZipFile(file) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()))
        values = load_workbook(file, read_only=True, data_only=True)
        # Only a whole workbook shows its formulas and what is hidden. Loading it is slow, and most have neither.
        needed = any(_FORMULA_OR_HIDDEN.search(archive.read(name)) for name in archive.namelist() if "sheets/" in name)
        whole = load_workbook(file) if needed else None
        visible = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
        return {sheet.title: _xlsx_sheet(path, sheet, whole and whole[sheet.title], decimal) for sheet in visible}


def _xlsx_sheet(path: Path, values: Any, whole: Any, decimal: str) -> Sheet:
    values.reset_dimensions()  # some programs state them wrongly, which would cut the table short
    if not whole:
        return Sheet(_rows(path, (map(_shown, row) for row in values.rows), decimal))
    rows = list(values.rows)
    cells = (cell for row in rows for cell in row if hasattr(cell, "row"))  # the others only fill gaps
    formulas = [cell for cell in cells if whole.cell(cell.row, cell.column).data_type == "f"]
    placeholders = {str(cell.value) for cell in formulas} == {"0"}  # XlsxWriter saves 0 for every formula
    unsaved = {id(cell) for cell in formulas if placeholders or (cell.value is None and cell.data_type != "str")}
    shown = ([UNSAVED if id(cell) in unsaved else _shown(cell) for cell in row] for row in rows)
    hidden_rows = {number for number, row in whole.row_dimensions.items() if row.hidden or row.height == 0}
    spans = [range(columns.min - 1, columns.max) for columns in whole.column_dimensions.values() if columns.hidden]
    return Sheet(_rows(path, shown, decimal), "", hidden_rows, set().union(*spans))


def _shown(cell: Any) -> object:
    """A code such as 007 is stored as 7, with the format 000."""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value


def read_xls(path: Path, decimal: str) -> dict[str, Sheet]:
    import xlrd  # type: ignore[import-untyped]

    def value(cell: Any, column_has_numbers: bool) -> object:
        """xlrd gives every kind of cell as a float, an int or text."""
        match cell.ctype:
            case xlrd.XL_CELL_ERROR:
                return xlrd.error_text_from_code[cell.value]
            case xlrd.XL_CELL_DATE:
                return xlrd.xldate_as_datetime(cell.value, book.datemode)
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case xlrd.XL_CELL_NUMBER if cell.value.is_integer():
                return int(cell.value)
            case xlrd.XL_CELL_TEXT if not cell.value and not column_has_numbers:
                return UNSAVED  # programs that don't calculate save empty text
        return cell.value

    def read(sheet: Any) -> Sheet:
        numeric = [xlrd.XL_CELL_NUMBER in sheet.col_types(column) for column in range(sheet.ncols)]
        hidden_rows = {row + 1 for row, info in sheet.rowinfo_map.items() if info.hidden}
        hidden_columns = {column for column, info in sheet.colinfo_map.items() if info.hidden}
        values = (map(value, row, numeric) for row in sheet.get_rows())
        return Sheet(_rows(path, values, decimal), "", hidden_rows, hidden_columns)

    with _as_input_error(path):
        book = xlrd.open_workbook(path, formatting_info=True)
    return {sheet.name: read(sheet) for sheet in book.sheets() if not sheet.visibility}


def _rows(path: Path, values: Iterable[Iterable[object]], decimal: str) -> Iterator[Row]:
    def text(value: object) -> str:
        return str(value).replace(".", decimal) if isinstance(value, float) else str(value)

    with _as_input_error(path):
        yield from not_empty(Row(number, list(map(text, cells))) for number, cells in enumerate(values, 1))


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    """A damaged workbook can raise almost anything in the libraries that read it."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"can't read {path} as an Excel workbook: it is damaged, has a password or is of another kind ({error})"
        ) from error
