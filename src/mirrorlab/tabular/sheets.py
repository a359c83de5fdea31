"""From a CSV, TSV or Excel file to rows of text, numbered as the file's own editor shows them."""

import csv
import statistics
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mirrorlab.errors import InputError
from mirrorlab.tabular.numerals import is_number

MAX_BYTES = 10**9
MAX_CELLS = 5 * 10**7
HEAD = 100  # rows that are looked at to find the separator and the header


class Row(NamedTuple):
    number: int
    cells: list[str]


# Rows that are not empty, by the name of their sheet. A text file has one sheet, named "".
Sheets = dict[str, Iterator[Row]]


def open_sheets(path: Path, encoding: str) -> AbstractContextManager[Sheets]:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"there is no file {path}")
    _check_bytes(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _xlsx(path)
    if suffix == ".xls":
        return _xls(path)
    if suffix in (".ods", ".xlsb", ".numbers", ".parquet", ".json", ".gz", ".zip"):
        raise InputError(f"can't read {path}: save the table as .csv, .tsv, .xlsx or .xls")
    return _text(path, encoding)


def check_cells(path: Path, count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells, which is the limit")


def _check_bytes(path: Path, count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(f"{path} holds {count / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:,.0f} MB")


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row.cells)))


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[Sheets]:
    try:
        file = path.open(encoding=encoding, newline="")
    except LookupError as error:
        raise InputError(f"encoding={encoding} is not known. Examples are cp1252 and utf-16") from error
    try:
        with file:
            separator = _separator(list(islice(filter(str.strip, file), HEAD)))
            if path.stat().st_size > MAX_CELLS and separator != " ":  # counting is far quicker than parsing
                file.seek(0)
                check_cells(path, sum(block.count(separator) for block in iter(lambda: file.read(2**20), "")))
            file.seek(0)
            yield {"": _filled(_records(path, file, separator))}
    except UnicodeError as error:
        raise InputError(
            f'{path} is not {encoding.removesuffix("-sig").upper()} text. Save it as "CSV UTF-8", '
            "or name its encoding, as in encoding=cp1252 or encoding=utf-16"
        ) from error


def _separator(lines: list[str]) -> str:
    """The one that gives the most lines the same number of cells. `csv.Sniffer` is misled by decimal commas."""

    def agreement(separator: str) -> int:
        widths = [1]
        with suppress(csv.Error):
            widths = [len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)] or [1]
        usual = statistics.median_high(widths)
        return sum(width > 1 and abs(width - usual) <= 1 for width in widths) if usual > 1 else 0

    if all("," not in line for line in lines[:1]) and all(is_number(line.strip()) for line in lines[1:]):
        return ";"  # one column, whose commas are decimal marks
    best = max("\t;,", key=agreement)
    return " " if not agreement(best) and agreement(" ") == len(lines) else best


def _records(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: a quotation mark is out of place or not closed ({error})") from error


@contextmanager
def _workbook_errors(path: Path) -> Iterator[None]:
    """A damaged workbook can raise almost anything in the libraries that read it."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"can't read {path} as an Excel workbook: it is damaged, has a password or is of another kind ({error})"
        ) from error


def _sheet_rows(path: Path, rows: Iterable[Iterable[Any]]) -> Iterator[Row]:
    with _workbook_errors(path):
        texts = (["" if value is None else str(value) for value in values] for values in rows)
        yield from _filled(Row(number, cells) for number, cells in enumerate(texts, 1))


@contextmanager
def _xlsx(path: Path) -> Iterator[Sheets]:
    import openpyxl

    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
        with _workbook_errors(path):
            _check_bytes(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            sheets: list[Any] = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table short
            yield {sheet.title: _sheet_rows(path, sheet.iter_rows(values_only=True)) for sheet in sheets}


@contextmanager
def _xls(path: Path) -> Iterator[Sheets]:
    import xlrd  # type: ignore[import-untyped]

    def value(cell: Any) -> object:
        """xlrd gives every kind of cell as a float or an int."""
        match cell.ctype:
            case xlrd.XL_CELL_ERROR:
                return xlrd.error_text_from_code[cell.value]
            case xlrd.XL_CELL_DATE:
                return xlrd.xldate_as_datetime(cell.value, book.datemode)
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case xlrd.XL_CELL_NUMBER:
                return repr(cell.value).removesuffix(".0")
        return cell.value

    with _workbook_errors(path):
        book = xlrd.open_workbook(path)
    with book:
        sheets = [sheet for sheet in book.sheets() if not sheet.visibility]
        yield {sheet.name: _sheet_rows(path, (map(value, row) for row in sheet.get_rows())) for sheet in sheets}
