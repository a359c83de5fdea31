"""Results as CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mirrorlab.tabular.model import Model, Score
from mirrorlab.tabular.numerals import is_number
from mirrorlab.tabular.samples import NewSamples
from mirrorlab.tabular.table import Table


def write_coefficients(path: Path, model: Model) -> None:
    """Beyond two classes, each has its own coefficients, and a third column names it."""
    several = len(model.classes) > 2
    owners = [[_as_label(name)] for name in model.classes] if several else [[]]
    rows = (
        [_as_text(feature), value, *owner]
        for owner, values in zip(owners, model.coefficients.tolist(), strict=True)
        for feature, value in zip(model.features, values, strict=True)
    )
    _write(path, ["feature", "coefficient"] + ["class"] * several, rows)


def write_scores(path: Path, scores: Sequence[Score], measure: str) -> None:
    folds = [f"fold_{fold}" for score in scores[:1] for fold in range(1, len(score.fold_errors) + 1)]
    rows = ([_as_text(score.method), score.error, score.unfinished, *score.fold_errors] for score in scores)
    _write(path, ["method", measure.lower().replace(" ", "_"), "unconverged_folds", *folds], rows)


def write_predictions(path: Path, table: Table, new: NewSamples, target: str, predicted: NDArray[Any]) -> None:
    """Each prediction beside its row's number in the file, and the row's names."""
    labels = table.cells[:, new.labels].tolist()
    rows = (
        [row, *map(_as_label, names), _as_label(str(value))]
        for row, names, value in zip(table.rows, labels, predicted.tolist(), strict=True)
    )
    _write(path, ["file_row", *(table.names[c] or "row_name" for c in new.labels), f"predicted_{target}"], rows)


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _as_label(label: str) -> str:
    """A number, such as the class -1, is no formula and stays as it is."""
    return label if is_number(label) else _as_text(label)


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(rows)
