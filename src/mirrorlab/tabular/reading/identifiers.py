"""Which columns label the rows instead of measuring them. Numbers are left out only if their name says so."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from mirrorlab.tabular.reading.numerals import Cells, mostly_numbers

_THING = "(sample|subject|patient|specimen|participant|row|record|case|obs|observation|serial)"
# Names are matched as lower-case words. A column of the first kind may repeat a value, as replicates do.
_SURE = re.compile(rf"(.* )?id|id .*|{_THING} ?(id|names?|no|nr|num|number|index|code|#)|sample|subject|patient")
# These name the rows' numbers if the values rise. Otherwise they can be measurements: NO, or a refractive index.
_IF_RISING = re.compile(rf"{_THING}|index|idx|no|nr|#|№")
_PERHAPS = re.compile(
    r"num|number|name|key|run|level 0|.* (no|nr|#|№)"
    r"|(u|uu|gu|p|user|subj)id|(id|index)\d+|seqn|accession|barcode|(run|std) order"
)
# What pandas and R call an unnamed column when they read a table, and then write.
_ONCE_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|Unnamed\.\.\d+|\.\.\.1|__index_level_\d+__")
_WHOLE = re.compile(r"(\d{1,99})(?:[.,]0{1,2})?")
_QUANTITY = re.compile(r"[-−(<>$€£]*\s?\d[\d.,]*(\s?[%)$€£°-]|\s\D+)?|\d+[.,]\d+\D+|\d+([kmµ]?g|m[lL]|[kcmµn]m)")
_LEAST_COUNT = 5  # in fewer rows, a feature can count up by chance
_LEAST_SCATTERED = 10  # the same for numbers with gaps, or in no order
_YEARS = range(1800, 2100)


class RowLabels(StrEnum):
    NAMES = "row names"
    NUMBERS = "row numbers"
    IDENTIFIERS = "identifiers"  # which may repeat
    DOUBTFUL = "row numbers or a feature"


def row_labels(names: Sequence[str], cells: Cells, column: int) -> RowLabels | None:
    """What kind of labels a table's column holds, or None if it holds data."""
    name, values = names[column], cells[:, column]
    if not name or _ONCE_UNNAMED.fullmatch(name):
        return RowLabels.NAMES
    named, leading = identifier_name(name), not any(names[earlier] for earlier in range(column))
    if not (leading or named or _may_count(values)):
        return None
    texts = [text for text in values.tolist() if text]
    distinct, whole = len(set(texts)) == len(texts), _whole_numbers(texts)
    if named == "sure" and (not mostly_numbers(texts) or 2 * len(whole) > len(texts)):
        return RowLabels.IDENTIFIERS
    if not mostly_numbers(texts):
        return RowLabels.NAMES if (named or (leading and distinct)) and may_name_rows(texts) else None
    if not distinct or len(whole) < len(texts):
        return None
    if named == "if rising" and (whole == sorted(whole) or counts_rows(texts)):
        return RowLabels.NUMBERS
    # An index keeps gaps where rows were deleted, and loses its order when they are sorted.
    dense = len(whole) >= _LEAST_SCATTERED and max(whole) - min(whole) < 2 * len(whole) and min(whole) not in _YEARS
    counts = counts_rows(texts) and (leading or dense or whole == sorted(whole))
    return RowLabels.DOUBTFUL if named or counts or (dense and leading) else None


def identifier_name(name: str) -> Literal["sure", "if rising", "perhaps"] | None:
    """How surely a column's name is that of an identifier."""
    words = " ".join(re.findall(r"[^\W_]+|[#№]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if _SURE.fullmatch(words):
        return "sure"
    return "if rising" if _IF_RISING.fullmatch(words) else "perhaps" if _PERHAPS.fullmatch(words) else None


def may_name_rows(texts: Sequence[str]) -> bool:
    """True for whole numbers, and for text that is not mostly quantities such as "12 kg"."""
    if mostly_numbers(texts):
        return 2 * len(_whole_numbers(texts)) > len(texts)
    return 2 * sum(bool(_QUANTITY.fullmatch(text)) for text in texts) <= len(texts)


def counts_rows(texts: Sequence[str]) -> bool:
    """True for consecutive whole numbers in any order, unless they are years."""
    whole = set(_whole_numbers(texts))
    if not len(whole) == len(texts) >= _LEAST_COUNT:
        return False
    return max(whole) - min(whole) == len(whole) - 1 and min(whole) not in _YEARS


def _may_count(values: Cells) -> bool:
    """A quick look at the first rows, since a table can have a million columns."""
    if not _WHOLE.fullmatch(values[0]):
        return False
    first = _whole_numbers(values[:_LEAST_COUNT].tolist())
    return len(set(first)) == _LEAST_COUNT and max(first) - min(first) < len(values)


def _whole_numbers(texts: Sequence[str]) -> list[int]:
    return [int(match[1]) for match in map(_WHOLE.fullmatch, texts) if match]
