"""A fitted model's results as CSV files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.tabular.model import Model, Score
from mirrorlab.tabular.samples import NewSamples
from mirrorlab.tabular.table import Table


def write_coefficients(path: Path, model: Model) -> None:
    """Beyond two classes, each has its own coefficients, and a third column names it."""
    several = len(model.classes) > 2
    owners = [[name] for name in model.classes] if several else [[]]
    rows = (
        [feature, value, *owner]
        for owner, values in zip(owners, model.coefficients.tolist(), strict=True)
        for feature, value in zip(model.features, values, strict=True)
    )
    write_csv(path, ["feature", "coefficient"] + ["class"] * several, rows)


def write_scores(path: Path, scores: Sequence[Score], measure: str) -> None:
    folds = [f"fold_{fold}" for score in scores[:1] for fold in range(1, len(score.fold_errors) + 1)]
    rows = ([score.method, score.error, score.unfinished, *score.fold_errors] for score in scores)
    write_csv(path, ["method", measure.lower().replace(" ", "_"), "unconverged_folds", *folds], rows)


def write_predictions(path: Path, table: Table, new: NewSamples, target: str, predicted: NDArray[Any]) -> None:
    """Each prediction beside its row's number in the file, and the row's names."""
    labels = table.cells[:, new.labels].tolist()
    rows = ([row, *names, str(value)] for row, names, value in zip(table.rows, labels, predicted.tolist(), strict=True))
    write_csv(path, ["file_row", *(table.names[c] or "row_name" for c in new.labels), f"predicted_{target}"], rows)
