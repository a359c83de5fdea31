"""Rows of totals and means, which a spreadsheet often has below its samples."""

import re

import numpy as np

from mirrorlab.errors import InputError
from mirrorlab.tabular.reading.numerals import Numbers
from mirrorlab.tabular.reading.table import Table

_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|st(d|andard)?\.? ?dev(\.|iation)?)"
    r"( value| ?\(.*\))?:?",
    re.IGNORECASE,
)
# Further up, these are more often a state, a standard or a name.
_LAST_SUMMARY = ("sd", "std", "min", "max", "minimum", "maximum")


def refuse_totals(table: Table, labels: list[int], numbers: Numbers) -> None:
    """A row that sums up the others would be taken for one more sample. `labels` are columns of row names."""
    found = [row for column in labels for row, text in enumerate(table.cells[:, column]) if _SUMMARY.fullmatch(text)]
    if any(table.cells[-1, column].lower().rstrip(":") in _LAST_SUMMARY for column in labels) or _sums_up(numbers):
        found.append(-1)
    if found:
        row = table.rows[found[0]]
        raise InputError(f"{table.source}, row {row}: this is a total or summary, not a sample. Delete or rename it")


def _sums_up(numbers: Numbers) -> bool:
    """True if the last row is the sum or the mean of the others, but for rounding."""
    above, last = numbers[:-1], numbers[-1]
    if len(above) <= 3 or np.count_nonzero(last) <= 1:  # in so small a table it can be chance
        return False
    sums, low, high = above.sum(axis=0), above.min(axis=0), above.max(axis=0)
    errors, room = np.abs(sums - last), 2e-3 * (high - low)
    # Centred columns cancel, so that any row is near their sum, beside the sum of their sizes.
    if (errors <= 1e-3 * np.abs(above).sum(axis=0)).all() and errors.sum() <= 0.1 * np.abs(last).sum():
        return True
    # The centre point of a designed experiment is a sample, and it is also midway between the extremes.
    lopsided = np.count_nonzero(np.abs((low + high) / 2 - last) > 10 * room) >= 3
    return bool(lopsided and (np.abs(sums / len(above) - last) <= np.minimum(room, 0.02 * above.std(axis=0))).all())
