"""Which row names the columns, and whether the table has no such row or lies on its side."""

import statistics
from collections.abc import Iterable

import numpy as np

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.identifiers import counts_rows, identifier_name, may_name_rows
from mirrorlab.tabular.reading.numerals import Cells, Numbers, is_number, mostly_numbers, to_number
from mirrorlab.tabular.reading.sheets import HEAD, UNSAVED, Row
from mirrorlab.tabular.reading.table import folded, quoted


def width(row: Row) -> int:
    return sum(map(bool, map(str.strip, row.cells)))


def matches(texts: Iterable[str], wanted: set[str]) -> int:
    """How many of the wanted names, which are `folded`, are among the texts."""
    return len(wanted.intersection(map(folded, texts)))


def find_header(head: list[Row], wanted: set[str]) -> int:
    """The place of the first row that is about as wide as the data and has a wanted name. Titles are narrower."""
    usual = statistics.median_high(map(width, head[-5:]))
    wide = []
    for place, row in enumerate(head):
        if 2 * width(row) > usual:
            if matches(row.cells, wanted):
                return place
            wide.append(place)
            if width(row) >= usual and mostly_numbers(map(str.strip, row.cells)):
                break  # a header further down would drop this row of data
    return wide[0]


def check_header(source: str, above: list[Row], header: Row, names: list[str], cells: Cells, wanted: set[str]) -> None:
    """Refuse a header that may be a row of values. `above` are the rows that were passed over as titles."""
    otherwise = f"If row {header.number} does name the columns, add header={header.number}"
    below_labels = any(width(row) >= width(header) - 1 for row in above)
    if _samples_in_columns(names, cells, wanted, below_labels):
        raise InputError(f"{source} seems to have one sample to a column: transpose it. {otherwise}")
    if _is_a_sample(names, cells, wanted):
        raise InputError(
            f"{source} has no header: row {header.number} looks like a sample. Add a row of names above it. {otherwise}"
        )


def column_names(source: str, header: Row, rows: list[int], cells: Cells, separator: str) -> list[str]:
    """The header's names, with "" for leading columns that it does not name. Any other column must have a name."""
    names = [" ".join(name.split()) for name in header.cells]
    if UNSAVED in names:
        raise InputError(f"{source}, row {header.number}: a formula has no saved value. Open and save it in Excel")
    if separator == " ":  # spaces can't mark an empty cell, so surplus names would shift the columns
        surplus = width(header) - np.count_nonzero((cells != "").any(axis=0))
        if surplus == 1 and names[0] == "#":  # as NumPy starts a header
            del names[0]
        elif surplus > 0:
            raise InputError(f"{source} has more names than the rows have cells. Put quotes around names with spaces")
    if separator and cells.shape[1] > len(names) and names[0] and _has_r_row_names(source, names, cells):
        names.insert(0, "")
    filled = cells != ""
    first = next(column for column, name in enumerate(names) if name)
    for column in np.flatnonzero(filled.any(axis=0)).tolist():
        if column > first and (column >= len(names) or not names[column]):
            row = int(filled[:, column].argmax())
            raise InputError(
                f"{source}, row {rows[row]}: {quoted(cells[row, column])} stands in column {column + 1}, which has "
                f"no name in the header (row {header.number}). Name or delete it, or look for a stray separator"
            )
    return names


def _samples_in_columns(names: list[str], cells: Cells, wanted: set[str], below_labels: bool) -> bool:
    """Such a table has the features' names down its first column, and across it the samples' names or targets."""
    first = int((cells[0] != "").argmax())
    corner, *across = names[first:] or [""]
    across, down = list(filter(None, across)), cells[:HEAD, first].tolist()
    found = matches(names, wanted)
    if len(set(down)) < len(down) or found == len(wanted) > 1:
        return False
    if found < len(wanted) and matches([corner, *cells[:, first]], wanted) > found:
        return True
    numbered = mostly_numbers(down)
    if len(across) < 3 or is_number(corner) or (numbered and not _is_sorted(down)):
        return False
    if not mostly_numbers(across):
        return 3 * len(set(across)) <= 2 * len(across)  # names that repeat are classes
    # Numbers in order may be wavelengths or sorted targets, but only wavelengths are evenly spaced.
    targets = not _is_sorted(across) or not numbered or below_labels or (_is_even(down) and not _is_even(across))
    return folded(corner) in wanted and targets


def _is_a_sample(names: list[str], cells: Cells, wanted: set[str]) -> bool:
    """Numbers can name columns too, as wavelengths do, but then the target has a name that is none of its values."""
    named = [(name, cells[:, column]) for column, name in enumerate(names) if name]
    if any(not is_number(name) and mostly_numbers(column[:HEAD]) for name, column in named):
        return False
    numbers = [name for name, _ in named if is_number(name)]
    if not numbers or numbers == [str(place) for place in range(len(numbers))]:  # as pandas names them
        return False
    texts = [(name, column) for name, column in named if not is_number(name)]
    if any(name in column for name, column in texts):
        return True
    if len(wanted) > 1 and matches(numbers, wanted):  # a model's features
        return False
    return not matches((name for name, _ in texts), wanted) and not (texts and _is_sorted(numbers))


def _steps(texts: list[str]) -> Numbers:
    return np.diff([to_number(text) for text in texts if is_number(text)])


def _is_sorted(texts: list[str]) -> bool:
    steps = _steps(texts)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_even(texts: list[str]) -> bool:
    steps = _steps(texts)
    return len(steps) > 1 and bool(np.allclose(steps[1:], steps[:-1], rtol=0.1))


def _has_r_row_names(source: str, names: list[str], cells: Cells) -> bool:
    """R leaves its row names, which never repeat, out of the header. So its rows are one cell longer."""
    first = cells[:, 0].tolist()
    if len(set(first)) < len(first) or not may_name_rows(first):
        return False
    count = max(column for column, name in enumerate(names, 1) if name)
    if filled := int(np.count_nonzero(cells[:, count] != "")):
        return 2 * filled > len(first)
    if not identifier_name(names[0]) and (not mostly_numbers(first) or counts_rows(first)):
        raise InputError(
            f"{source}: the rows are one cell longer than the header, and end in an empty one. If they start with "
            f"row names, give those a header. If they start with {names[0]!r}, add a separator to the header's end"
        )
    return False
