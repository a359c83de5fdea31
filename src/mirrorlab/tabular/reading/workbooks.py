"""The visible sheets of an Excel workbook, with what is hidden in them and the formulas that have no saved value."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.sheets import UNSAVED, Row, Sheet, check_bytes, not_empty

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_TRUE = ("1", "true")
_HIDDEN_OR_FORMULA = (re.compile(rb"hidden=.[1t]"), re.compile(rb"f(?<=[<:]f)[\s/>]"))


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
            sheets = {
                sheet.title: _xlsx_sheet(path, sheet, reader.archive.read(members[sheet.title]), decimal)
                for sheet in reader.wb.worksheets
                if sheet.sheet_state == "visible"
            }
        with closing(reader.wb):
            yield sheets


def _xlsx_sheet(path: Path, sheet: Any, xml: bytes, decimal: str) -> Sheet:
    """openpyxl streams only the values, so the rest is looked up in the sheet's XML."""
    from openpyxl.utils import coordinate_to_tuple

    hidden_rows, hidden_columns, number = set(), set[int](), 0
    formulas: dict[str, str | None] = {}  # the saved value of each, by its address
    worth_parsing = any(pattern.search(xml) for pattern in _HIDDEN_OR_FORMULA)
    for _, element in ElementTree.iterparse(io.BytesIO(xml)) if worth_parsing else ():
        if element.tag == f"{_XML}col" and element.get("hidden") in _TRUE:
            hidden_columns.update(range(int(element.attrib["min"]) - 1, int(element.attrib["max"])))
        elif element.tag == f"{_XML}row":
            number = int(element.get("r", number + 1))
            if element.get("hidden") in _TRUE:
                hidden_rows.add(number)
            for cell in element:
                if cell.find(f"{_XML}f") is not None:
                    value = cell.findtext(f"{_XML}v")
                    formulas[cell.attrib["r"]] = value if cell.get("t") == "str" else value or None
            element.clear()

    placeholders = set(formulas.values()) == {"0"}  # XlsxWriter saves 0 for every formula
    unsaved = defaultdict(set)
    for row, column in (coordinate_to_tuple(place) for place in formulas if placeholders or formulas[place] is None):
        unsaved[row].add(column)
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
    values = (
        [UNSAVED if column in unsaved[row] else value for column, value in enumerate(cells, 1)]
        if row in unsaved
        else cells
        for row, cells in enumerate(sheet.iter_rows(values_only=True), 1)
    )
    return Sheet(_rows(path, values, decimal), "", hidden_rows, hidden_columns)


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
        values = (map(value, row, numeric) for row in sheet.get_rows())
        return Sheet(_rows(path, values, decimal), "", hidden_rows, hidden_columns)

    with _as_input_error(path):
        book = xlrd.open_workbook(path, formatting_info=True)
    with book:
        yield {sheet.name: read(sheet) for sheet in book.sheets() if not sheet.visibility}


def _rows(path: Path, values: Iterable[Iterable[object]], decimal: str) -> Iterator[Row]:
    def text(value: object) -> str:
        return "" if value is None else str(value).replace(".", decimal) if isinstance(value, float) else str(value)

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
