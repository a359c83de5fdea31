"""Which columns and rows of a table are not data: names, running numbers and totals."""

import re
from itertools import islice

import numpy as np

from mirrorlab.errors import InputError
from mirrorlab.tabular.numerals import Numbers, mostly_numbers
from mirrorlab.tabular.table import Table

_THING = "(sample|subject|patient|specimen|participant|row|record|case|obs|observation|serial)"
# Names are matched as lower-case words. The first kind may repeat a value, as replicates do.
_IDENTIFIER = re.compile(rf"(.* )?id|id .*|{_THING} ?(id|names?|no|nr|num|number|index|code|#)|sample|subject|patient")
# These can also be measurements, such as NO or a refractive index.
_PERHAPS_IDENTIFIER = re.compile(rf"{_THING}|index|idx|no|nr|num|number|name|key|run|s no|level 0|#|№")
# What pandas and R call an unnamed column when they read a table, and then write.
_ONCE_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|Unnamed\.\.\d+|\.\.\.1|__index_level_\d+__")
_WHOLE = re.compile(r"\d+([.,]0{1,2})?")
_QUANTITY = re.compile(r"[-−(<>$€£]*\s?\d[\d.,]*(\s?[%)$€£°-]|\s\D+)?|[\d]+[.,]\d+\D+")
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|median|sd|std|stdev", re.IGNORECASE)
_LEAST_COUNT = 5  # in fewer rows, a feature can count up by chance


def names_rows(table: Table, column: int) -> str | None:
    """Why a column labels the rows instead of measuring them, or None."""
    name = table.names[column]
    if not name or _ONCE_UNNAMED.fullmatch(name):
        return "row names"
    leading = not any(islice(table.names, column))
    words = " ".join(re.findall(r"[^\W_]+|[#№]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    named, perhaps = _IDENTIFIER.fullmatch(words), _PERHAPS_IDENTIFIER.fullmatch(words)
    starts_to_count = [text.removesuffix(".0") for text in table.cells[:3, column]] in (list("012"), list("123"))
    if not (leading or named or perhaps or starts_to_count):
        return None
    texts = [text for text in table.cells[:, column].tolist() if text]
    distinct = len(set(texts)) == len(texts)
    if not mostly_numbers(texts):
        quantities = 2 * sum(bool(_QUANTITY.fullmatch(text)) for text in texts) > len(texts)
        return "row names" if named or ((perhaps or (leading and distinct)) and not quantities) else None
    whole = [int(re.split("[.,]", text)[0]) for text in texts if _WHOLE.fullmatch(text) and len(text) < 100]
    if 2 * len(whole) > len(texts) and named:
        return "identifiers"
    if len(whole) < len(texts) or not distinct:
        return None
    counts = len(whole) >= _LEAST_COUNT and max(whole) - min(whole) == len(whole) - 1
    years = min(whole) in range(1800, 2100)
    return "row numbers" if perhaps or (counts and not years and (leading or whole == sorted(whole))) else None


def refuse_totals(table: Table, labels: list[int], numbers: Numbers) -> None:
    """A last row that sums up the others would be fitted as one more sample. `labels` are columns of row names."""
    above, last = numbers[:-1], numbers[-1]
    called = any(_SUMMARY.fullmatch(table.cells[-1, column].rstrip(":")) for column in labels)
    adds_up = (
        len(above) >= _LEAST_COUNT
        and np.count_nonzero(last) >= 2
        and np.allclose(above.sum(axis=0), last, rtol=0, atol=1e-3 * np.abs(above).sum(axis=0))
    )
    if called or adds_up:
        raise InputError(f"{table.source}, row {table.rows[-1]}: this is a total or summary, not a sample. Delete it")
