"""A target that names classes. Their names stay text, so 007 is not 7, and 1.1 is not 1.10."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.identifiers import may_name_rows
from mirrorlab.tabular.reading.numerals import is_number, mostly_numbers, to_number
from mirrorlab.tabular.reading.table import Table, quoted

MAX_CLASSES = 100
_MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!"}
_CODE = re.compile(r"0\d+")


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def holds_classes(table: Table, column: int) -> bool:
    """What task=auto makes of a target: text, or numbers of two values, are classes."""
    texts = table.cells[:, column].tolist()
    counts = Counter(text for text in texts if not is_missing(text))
    if not mostly_numbers(text for text in texts if text in counts):
        return True
    if all(map(is_number, counts)) and len(texts) > 3:
        values = set(map(to_number, counts))
        # Names that all repeat, and of which two are the same number, are codes such as 1.1 and 1.10.
        if len(values) == 2 or (len(values) < len(counts) and min(counts.values()) > 1):
            return True
    if code := next(filter(_CODE.fullmatch, texts), None):
        raise table.fault(texts.index(code), column, f"{code!r} may be a code. Add task=classify or task=regress")
    return False


def read_classes(table: Table, column: int, asked_for: bool) -> NDArray[np.str_]:
    """Each row's class. Unless the user `asked_for` classes, names that look like slips are refused."""
    names = table.cells[:, column].tolist()
    counts = Counter(names)
    if (gap := next(filter(is_missing, counts), None)) is not None:
        raise table.fault(names.index(gap), column, f"{gap!r} marks a missing value" if gap else "the cell is empty")
    if len(counts) > 2 and not asked_for and not mostly_numbers(names) and not may_name_rows(names):
        problem = f"{quoted(names[0])} is not a number. Remove the units, or add task=classify if these are classes"
        raise table.fault(0, column, problem)
    spellings: dict[str | float, str] = {}
    for name, count in counts.most_common():
        usual = spellings.setdefault(meaning(name), name)
        if usual != name and not asked_for:
            problem = f"{name!r} is {usual!r} in other rows. Spell them alike, or add task=classify to keep them apart"
            raise table.fault(names.index(name), column, problem)
        if count == 1:
            problem = f"{quoted(name)} is the only one of its class, and a class needs two rows"
            advice = "task=regress fits the column as numbers" if is_number(name) else "A quantity must be a number"
            raise table.fault(names.index(name), column, f"{problem}. {advice}")
    if len(counts) > MAX_CLASSES:
        raise InputError(f"{table.source}: the target has {len(counts):,} classes, and the limit is {MAX_CLASSES}")
    return np.array(names)


def meaning(name: str) -> str | float:
    """The same for two spellings of a class, such as Yes and yes, or 1 and 1.0."""
    return to_number(name) if is_number(name) else name.casefold()
