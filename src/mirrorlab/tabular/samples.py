"""From a table to the features, target and groups that a model is fitted to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import InputError
from mirrorlab.tabular.classes import holds_classes, is_missing, read_classes
from mirrorlab.tabular.reading.files import read_table
from mirrorlab.tabular.reading.identifiers import RowLabels, row_labels
from mirrorlab.tabular.reading.numerals import Notation, Numbers, is_number
from mirrorlab.tabular.reading.table import Table, folded, quoted
from mirrorlab.tabular.reading.totals import refuse_totals
from mirrorlab.tabular.settings import FitSettings

LEAST_GROUPS = 5  # with fewer, a cross-validation says little


@dataclass(frozen=True)
class Samples:
    target: str
    features: list[str]
    X: Numbers
    y: NDArray[Any]  # numbers, or the names of classes
    replicates: list[str] | None  # a name for each row, which replicates share
    notation: Notation
    notes: list[str]


def read_samples(settings: FitSettings) -> Samples:
    """Every column but the target is a feature, unless it is ignored, or labels the rows and is not kept."""
    table = read_table(settings, [settings.target])
    target, kept = table.column(settings.target), _columns(table, settings.keep)
    left_out = _left_out(table, target, kept, settings)
    features = [column for column, name in enumerate(table.names) if name and column not in left_out]
    features.remove(target)
    notes = [*table.notes]
    if left_out:
        shown = (f"{_shown(table, column)} ({reason})" for column, reason in left_out.items())
        notes.append(f"Not used as features: {', '.join(shown)}.")
    if not features:
        advice = f" {notes[-1]} keep=NAME makes a column a feature" if left_out else ""
        raise InputError(f"{table.source} has no features beside the target.{advice}")
    for column in features:
        _check_feature(table, column)

    classify = settings.task == "classify" or (settings.task == "auto" and holds_classes(table, target))
    numbers, notation = table.numbers(features if classify else [*features, target], Notation(table.separator))
    refuse_totals(table, [column for column, reason in left_out.items() if isinstance(reason, RowLabels)], numbers)
    y = read_classes(table, target, settings.task == "classify") if classify else numbers[:, -1]
    notes += _target_notes(table, target, y, settings.task)

    replicates = None
    if (groups := _groups_column(table, left_out, settings.groups)) is not None:
        replicates = [folded(text) for text in table.cells[:, groups]]
        notes.append(f"Rows with the same {table.names[groups]!r} are taken as replicates, and share a fold.")
    names = [table.names[column] for column in features]
    return Samples(table.names[target], names, numbers[:, : len(features)], y, replicates, notation, notes)


def _columns(table: Table, lists: Sequence[str]) -> set[int]:
    """Each item is one name, or else several with commas between them."""
    names = [name for item in lists for name in ([item] if table.find(item) is not None else item.split(","))]
    return {table.column(name) for name in names}


def _shown(table: Table, column: int) -> str:
    return repr(table.names[column]) if table.names[column] else f"the unnamed column {column + 1}"


def _left_out(table: Table, target: int, kept: set[int], settings: FitSettings) -> dict[int, str]:
    """Why each column that is neither the target nor a feature is left out."""
    reasons = dict.fromkeys(_columns(table, settings.ignore), "ignored")
    if settings.groups and (groups := table.column(settings.groups)) not in kept:
        reasons[groups] = "groups"
    if settings.hidden == "skip":
        reasons |= {column: "hidden" for column in table.hidden_columns if column not in kept}
    reasons.pop(target, None)
    table.check_formulas([column for column, name in enumerate(table.names) if name and column not in reasons])

    left_out = {}
    for column, filled in enumerate((table.cells != "").any(axis=0).tolist()):
        name = table.names[column]
        if column == target or not (name or filled):
            continue
        if column in reasons or not filled:
            left_out[column] = reasons.get(column, "empty")
        elif column in kept:
            continue
        elif (labels := row_labels(table.names, table.cells, column)) is RowLabels.DOUBTFUL:
            raise InputError(
                f"{table.source}: column {name!r} may number the rows, or measure them. "
                f'Add "ignore={name}" to leave it out, or "keep={name}" to make it a feature'
            )
        elif labels:
            left_out[column] = labels
        elif column in table.hidden_columns and settings.hidden == "ask":
            raise InputError(
                f"{table.source}: column {name!r} is hidden. Add hidden=skip to leave it out, or hidden=use"
            )
    return left_out


def _check_feature(table: Table, column: int) -> None:
    table.column(table.names[column])  # which refuses a name that two columns have
    texts = table.cells[:, column]
    if not any(is_number(text) or text.lower() in ("true", "false") for text in texts):
        row = next(row for row, text in enumerate(texts) if text)
        advice = f'Code the column as numbers, or leave it out with "ignore={table.names[column]}"'
        raise table.fault(row, column, f"{quoted(texts[row])} is text, and features must be numbers. {advice}")


def _target_notes(table: Table, column: int, y: NDArray[Any], task: str) -> list[str]:
    values, counts = np.unique(y, return_counts=True)
    if len(values) == 1:
        name, value = table.names[column], table.cells[0, column]
        raise InputError(f"{table.source}: column {name!r} is {value!r} in every row: nothing to fit")
    if y.dtype.kind == "U":
        listed = ", ".join(f"{quoted(name)} ({count:,})" for name, count in zip(values.tolist(), counts, strict=True))
        advice = " task=regress fits them as numbers." if task == "auto" and is_number(values[0]) else ""
        return [f"Classes, with their rows: {listed}.{advice}"]
    if task == "auto" and len(values) <= min(10, len(y) / 3) and not (values % 1).any():
        return [f"The target has only {len(values)} values. If they name classes, add task=classify."]
    return []


def _groups_column(table: Table, left_out: dict[int, str], asked: str) -> int | None:
    """The column that marks replicates: the one that is `asked` for, or else a column of labels that repeat."""
    if asked:
        column = table.column(asked)
        for row, text in enumerate(table.cells[:, column]):
            if is_missing(text):
                raise table.fault(row, column, "the row has no group")
        return column
    for column in (column for column, reason in left_out.items() if isinstance(reason, RowLabels)):
        counts = Counter(filter(None, table.cells[:, column]))
        if table.names[column] and len(counts) >= LEAST_GROUPS and max(counts.values()) > 1:
            return column
    return None
