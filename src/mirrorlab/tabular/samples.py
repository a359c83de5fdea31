"""From a table to features and a target, for fitting a model or for applying one."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import InputError
from mirrorlab.tabular.identifiers import DOUBTFUL, may_name_rows, why_labels
from mirrorlab.tabular.numerals import Numbers, is_number, mostly_numbers, to_numbers
from mirrorlab.tabular.table import Table, listing

TASKS = ("auto", "regress", "classify")
MAX_CLASSES = 100
_SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|st(d|andard)?\.? ?dev(\.|iation)?)"
    r"( value| ?\(.*\))?:?",
    re.IGNORECASE,
)
# Further up, these are more often a state, a standard or a name.
_LAST_SUMMARY = ("sd", "std", "min", "max", "minimum", "maximum")
_MISSING = {"", "na", "n/a", "nan", "null", "?", "#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!"}


@dataclass(frozen=True)
class Samples:
    target: str
    features: list[str]
    X: Numbers
    y: NDArray[Any]  # numbers, or the names of classes
    notes: list[str]

    @property
    def classes(self) -> bool:
        return self.y.dtype.kind == "U"


@dataclass(frozen=True)
class NewSamples:
    X: Numbers
    y: NDArray[Any]
    known: NDArray[np.bool_]  # the rows whose target is given
    labels: list[int]  # the columns that name the rows


def training_samples(
    table: Table, target: str, task: str = "auto", ignore: Sequence[str] = (), keep: Sequence[str] = ()
) -> Samples:
    """Every column but the target is a feature, unless it is in `ignore`, or names the rows and is not in `keep`."""
    aim = table.column(target)
    features, labels, notes = _features(table, aim, _columns(table, ignore), _columns(table, keep))
    texts = table.cells[:, aim].tolist()
    numeric = task == "regress" or (task == "auto" and mostly_numbers(_given(texts)))
    numbers = table.numbers([*features, aim] if numeric else features)
    _refuse_totals(table, labels, numbers)
    y: NDArray[Any] = numbers[:, -1] if numeric else _class_names(table, aim)
    values = np.unique(y)
    if len(values) == 1:
        raise InputError(f"{table.source}: column {table.names[aim]!r} is {texts[0]!r} in every row: nothing to fit")
    if task == "auto" and numeric and len(values) == 2 and len(y) > 3:
        y = _class_names(table, aim)
        notes.append("The target has two values, so they are taken as classes. task=regress fits them as numbers.")
    elif task == "auto" and numeric and len(values) <= min(10, len(y) / 3) and not (values % 1).any():
        notes.append(f"The target has only {len(values)} values. If they name classes, add task=classify.")
    samples = Samples(table.names[aim], [table.names[c] for c in features], numbers[:, : len(features)], y, notes)
    if samples.classes:
        _check_classes(table, aim, y.tolist(), trusted=task == "classify")
    return samples


def new_samples(table: Table, features: Sequence[str], target: str, classes: bool) -> NewSamples:
    """The target may be absent, or given for some rows only."""
    found = [table.find(name) for name in features]
    if missing := [name for name, column in zip(features, found, strict=True) if column is None]:
        raise InputError(
            f"{table.source} lacks {len(missing):,} of the model's {len(features):,} features: {listing(missing)}"
        )
    columns = [column for column in found if column is not None]
    if len(set(columns)) < len(columns):
        shared = table.names[Counter(columns).most_common(1)[0][0]]
        raise InputError(f"{table.source}: column {shared!r} matches two of the model's features. Name each exactly")
    aim = table.find(target)
    aim = None if aim in columns else aim
    others = sorted(set(range(len(table.names))) - {*columns, aim})
    labels = [column for column in others if table.cells[:, column].any() and _why_labels(table, column)]
    numbers = table.numbers(columns) if aim is None or classes else table.numbers([*columns, aim], gaps=[aim])
    X = numbers[:, : len(columns)]
    _refuse_totals(table, labels, X)
    if aim is None:
        return NewSamples(X, np.full(len(X), np.nan), np.zeros(len(X), dtype=bool), labels)
    if not classes:
        return NewSamples(X, numbers[:, -1], ~np.isnan(numbers[:, -1]), labels)
    known = np.array([text.lower() not in _MISSING for text in table.cells[:, aim].tolist()])
    return NewSamples(X, _spelled_alike(table, aim), known, labels)


def _given(texts: list[str]) -> list[str]:
    return [text for text in texts if text.lower() not in _MISSING]


def _columns(table: Table, lists: Sequence[str]) -> set[int]:
    """Each item is one name, or else several with commas between them."""
    names = [name for item in lists for name in ([item] if table.find(item) is not None else item.split(","))]
    return {table.column(name) for name in names}


def _features(table: Table, aim: int, ignored: set[int], kept: set[int]) -> tuple[list[int], list[int], list[str]]:
    """The columns of features, those of row names, and a note of all that is left out."""
    features, labels, left_out = [], [], []
    filled, first = (table.cells != "").any(axis=0).tolist(), table.cells[0].tolist()
    for column, name in enumerate(table.names):
        if column == aim or not (name or filled[column]):
            continue
        shown = repr(name) if name else f"the unnamed column {column + 1}"
        if column in ignored or not filled[column]:
            left_out.append(f"{shown} ({'ignored' if column in ignored else 'empty'})")
        elif column not in kept and (reason := _why_labels(table, column)):
            if reason == DOUBTFUL:
                raise InputError(
                    f"{table.source}: column {name!r} may number the rows, or measure them. "
                    f'Add "ignore={name}" to leave it out, or "keep={name}" to make it a feature'
                )
            labels.append(column)
            left_out.append(f"{shown} ({reason})")
        else:
            features.append(table.column(name))  # which refuses a name that two columns have
            if not is_number(first[column]):
                _refuse_text(table, column)
    notes = [f"Not used as features: {', '.join(left_out)}."] if left_out else []
    if not features:
        advice = f" {notes[0]} keep=NAME makes a column a feature" if labels else ""
        raise InputError(f"{table.source} has no features beside the target.{advice}")
    return features, labels, table.notes + notes


def _why_labels(table: Table, column: int) -> str | None:
    return why_labels(table.names[column], table.cells[:, column], leading=not any(islice(table.names, column)))


def _refuse_totals(table: Table, labels: list[int], numbers: Numbers) -> None:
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


def _refuse_text(table: Table, column: int) -> None:
    texts = table.cells[:, column].tolist()
    if not any(is_number(text) or text.lower() in ("true", "false") for text in texts):
        row = next(row for row, text in enumerate(texts) if text)
        advice = f'Code the column as numbers, or leave it out with "ignore={table.names[column]}"'
        raise table.fault(row, column, f"{listing([texts[row]])} is text, and features must be numbers. {advice}")


def _spelled_alike(table: Table, column: int) -> NDArray[np.str_]:
    """A class that is a number has one name, whether it is written 1, 1.0 or 1,0."""
    texts = table.cells[:, column].tolist()
    commas = any("," in text for text in texts)
    numbers = to_numbers(table.cells[:, [column]], table.mark or ("," if commas else "."))[:, 0].tolist()
    return np.array([text if np.isnan(x) else f"{x + 0:.15g}" for text, x in zip(texts, numbers, strict=True)])


def _class_names(table: Table, column: int) -> NDArray[np.str_]:
    for row, text in enumerate(table.cells[:, column].tolist()):
        if text.lower() in _MISSING:
            raise table.fault(row, column, f"{text!r} marks a missing value" if text else "the cell is empty")
    return _spelled_alike(table, column)


def _check_classes(table: Table, column: int, names: list[str], trusted: bool) -> None:
    counts = Counter(names)
    if len(counts) > 2 and not trusted and not may_name_rows(names):
        problem = f"{listing(names[:1])} is not a number. Remove the units, or add task=classify if these are classes"
        raise table.fault(0, column, problem)
    spellings: dict[str, str] = {}
    for name, count in counts.most_common():
        usual = spellings.setdefault(name.casefold(), name)
        if usual != name and not trusted:
            problem = f"{name!r} is {usual!r} in other rows. Spell them alike, or add task=classify to keep them apart"
            raise table.fault(names.index(name), column, problem)
        if count == 1:
            problem = f"{listing([name])} is the only one of its class, and a class needs two rows"
            advice = "task=regress fits the column as numbers" if is_number(name) else "A quantity must be a number"
            raise table.fault(names.index(name), column, f"{problem}. {advice}")
    if len(counts) > MAX_CLASSES:
        raise InputError(f"{table.source}: the target has {len(counts):,} classes, and the limit is {MAX_CLASSES}")
