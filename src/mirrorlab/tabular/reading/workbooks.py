"""The visible sheets of an Excel workbook, with what is hidden in them and the formulas that have no saved value."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.sheets import UNSAVED, Row, Sheet, check_bytes, not_empty

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_COLUMN, _ROW, _FORMULA, _VALUE = (_XML + tag for tag in ("col", "row", "f", "v"))
_SAVED_RESULT = re.compile(rb"(?:</f>|<f [^>]*/>)<v>([^<]*)")  # a formula that was filled down is an empty tag
_LAST_DATE = 2_958_465  # the year 9999
_TRUE = ("1", "true")

Values = tuple[int, Iterable[object]]  # of a row, after its number


@contextmanager
def open_xlsx(path: Path, decimal: str) -> Iterator[dict[str, Sheet]]:
    """Cells that are numbers are written with the mark `decimal`, to match those that are stored as text."""
    from openpyxl.reader.excel import ExcelReader

    with warnings.catch_warnings(action="ignore", category=UserWarning), path.open("rb") as file:  # about styles
        with _as_input_error(path):
            reader: Any = ExcelReader(file, read_only=True, data_only=True)
            check_bytes(path, sum(member.file_size for member in reader.archive.infolist()))
            reader.read()
        members = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        sheets = {}
        for sheet in reader.wb.worksheets:
            if sheet.sheet_state == "visible":
                rows, columns = set[int](), set[int]()
                values = _xlsx_values(reader, sheet, members[sheet.title], rows, columns)
                sheets[sheet.title] = Sheet(_rows(path, values, decimal), "", rows, columns)
        with closing(reader.wb):
            yield sheets


def _xlsx_values(
    reader: Any, sheet: Any, member: str, hidden_rows: set[int], hidden_columns: set[int]
) -> Iterator[Values]:
    """One pass over the sheet's XML, which also fills the two sets. openpyxl's own stream leaves out what is hidden."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.utils.cell import column_index_from_string
    from openpyxl.utils.datetime import from_excel

    xml = reader.archive.read(member)
    placeholders = set(_SAVED_RESULT.findall(xml)) == {b"0"}  # XlsxWriter saves 0 for every formula

    @cache
    def number_format(style: str | None) -> tuple[bool, int]:
        """Whether the style shows a date, and to how many digits it pads a code such as 007."""
        cell = ReadOnlyCell(sheet, 1, 1, 0, "n", int(style or 0))
        return bool(cell.is_date), len(cell.number_format) if set(cell.number_format) == {"0"} else 0

    def value(cell: ElementTree.Element) -> object:
        kind, text, style = cell.get("t", "n"), cell.findtext(_VALUE), cell.get("s")
        if cell.find(_FORMULA) is not None and (placeholders or not (text or (kind, text) == ("str", ""))):
            return UNSAVED
        if not text:
            return "".join(part.text or "" for part in cell.iter(f"{_XML}t"))  # an inline string, or nothing
        if kind == "n":
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            is_date, digits = number_format(style)
            if is_date and 0 <= number <= _LAST_DATE:
                return from_excel(number, reader.wb.epoch)
            return str(number).zfill(digits) if isinstance(number, int) else number
        return reader.shared_strings[int(text)] if kind == "s" else text in _TRUE if kind == "b" else text

    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag == _COLUMN and element.get("hidden") in _TRUE:
            hidden_columns.update(range(int(element.attrib["min"]) - 1, int(element.attrib["max"])))
        elif element.tag == _ROW:
            row, values = int(element.get("r", row + 1)), list[object]()
            if element.get("hidden") in _TRUE or float(element.get("ht", 1)) == 0:
                hidden_rows.add(row)
            for cell in element:
                if address := cell.get("r"):  # empty cells are left out
                    values += [""] * (column_index_from_string(address.rstrip("0123456789")) - 1 - len(values))
                values.append(value(cell))
            element.clear()
            yield row, values


@contextmanager
def open_xls(path: Path, decimal: str) -> Iterator[dict[str, Sheet]]:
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
        values = enumerate((map(value, row, numeric) for row in sheet.get_rows()), 1)
        return Sheet(_rows(path, values, decimal), "", hidden_rows, hidden_columns)

    with _as_input_error(path):
        book = xlrd.open_workbook(path, formatting_info=True)
    with book:
        yield {sheet.name: read(sheet) for sheet in book.sheets() if not sheet.visibility}


def _rows(path: Path, values: Iterable[Values], decimal: str) -> Iterator[Row]:
    def text(value: object) -> str:
        return str(value).replace(".", decimal) if isinstance(value, float) else str(value)

    with _as_input_error(path):
        yield from not_empty(Row(number, list(map(text, cells))) for number, cells in values)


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
