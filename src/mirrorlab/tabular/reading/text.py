"""A text file with commas, semicolons, tabs or spaces between its cells."""

import csv
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.numerals import is_number
from mirrorlab.tabular.reading.sheets import HEAD, Row, Sheet, UnreadableError, check_cells, not_empty


def read_text(path: Path, encoding: str) -> Sheet:
    try:
        with path.open(encoding=encoding, newline="") as file:
            lines = file.readlines()
    except LookupError as error:
        raise InputError(f"encoding={encoding} is not known. Examples are cp1252 and utf-16") from error
    except UnicodeError as error:
        raise UnreadableError(
            f'{path} is not {encoding.removesuffix("-sig").upper()} text. Save it as "CSV UTF-8", '
            "or name its encoding, as in encoding=cp1252 or encoding=utf-16"
        ) from error
    separator = _separator(list(islice(filter(str.strip, lines), HEAD)))
    if separator != " ":  # counting is far quicker than parsing
        check_cells(path, sum(line.count(separator) for line in lines))
    return Sheet(not_empty(_rows(path, lines, separator)), separator)


def _separator(lines: list[str]) -> str:
    """The one that gives the most lines the same number of cells. `csv.Sniffer` is misled by decimal commas."""

    @cache
    def agreement(separator: str) -> int:
        if not any(separator in line for line in lines):
            return 0
        widths = [1]
        with suppress(csv.Error):
            widths = [len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)] or [1]
        usual = statistics.median_high(widths)
        return sum(width > 1 and abs(width - usual) <= 1 for width in widths) if usual > 1 else 0

    if all("," not in line for line in lines[:1]) and all(is_number(line.strip()) for line in lines[1:]):
        return ";"  # one column, whose commas are decimal marks
    best = max("\t;,", key=agreement)
    return " " if not agreement(best) and agreement(" ") == len(lines) else best


def _rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise UnreadableError(
            f"{path}, row {number}: a quotation mark is out of place or not closed ({error})"
        ) from error
