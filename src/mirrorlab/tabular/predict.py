"""`mirrorlab predict`: a stored model applied to a new table."""

from collections import Counter

import numpy as np

from mirrorlab.errors import InputError, require
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.tabular.classes import is_missing, meaning
from mirrorlab.tabular.model import Model, error_of
from mirrorlab.tabular.reading.files import read_table
from mirrorlab.tabular.reading.identifiers import row_labels
from mirrorlab.tabular.reading.table import Table, listing
from mirrorlab.tabular.reading.totals import refuse_totals
from mirrorlab.tabular.settings import MODEL, PREDICTIONS, PredictSettings


def predict_table(settings: PredictSettings) -> None:
    """Write a prediction for each row, and print the error on those rows that give the target."""
    source = settings.model / MODEL if settings.model.is_dir() else settings.model
    out = settings.out / PREDICTIONS if settings.out.is_dir() or not settings.out.suffix else settings.out
    require(out.suffix.lower() == ".csv", "out", str(out), "a .csv file or a folder")
    settings.check_outputs([out], [settings.table, source])
    model = Model.load(source)
    table = read_table(settings, model.features)

    features = _feature_columns(table, model.features)
    target = [column for column in [table.find(model.target)] if column is not None and column not in features]
    others = sorted(set(range(len(table.names))) - {*features, *target})
    labels = [other for other in others if table.cells[:, other].any() and row_labels(table.names, table.cells, other)]
    table.check_formulas(features + target)
    numbers, _ = table.numbers(features if model.classes else features + target, model.notation, gaps=target)
    refuse_totals(table, labels, X := numbers[:, : len(features)])
    predicted = model.predict(X)

    header = ["file_row", *(table.names[column] or "row_name" for column in labels), f"predicted_{model.target}"]
    rows = zip(table.rows, table.cells[:, labels].tolist(), predicted.tolist(), strict=True)
    write_csv(out, header, ([row, *names, str(value)] for row, names, value in rows))
    print(*table.notes, f"Wrote {len(predicted):,} predictions of {model.target!r} to {out}", sep="\n")

    if not target:
        return
    if model.classes:
        actual = np.array(_as_classes(table.cells[:, target[0]].tolist(), model.classes))
        given = actual != ""
    else:
        actual, given = numbers[:, -1], ~np.isnan(numbers[:, -1])
    if given.any():
        error = error_of(predicted[given], actual[given])
        print(f"The {model.error_name} is {error:.4g} where the target is given, in {sum(given):,} of {len(X):,} rows.")


def _feature_columns(table: Table, features: list[str]) -> list[int]:
    columns = [column for name in features if (column := table.find(name)) is not None]
    if len(columns) < len(features):
        missing = [name for name in features if table.find(name) is None]
        raise InputError(
            f"{table.source} lacks {len(missing):,} of the model's {len(features):,} features: {listing(missing)}"
        )
    if len(set(columns)) < len(columns):
        shared = table.names[Counter(columns).most_common(1)[0][0]]
        raise InputError(f"{table.source}: column {shared!r} matches two of the model's features. Name each exactly")
    return columns


def _as_classes(texts: list[str], classes: list[str]) -> list[str]:
    """The rows' classes as the model spells them, with "" where none is given."""
    names = {text for text in texts if not is_missing(text)}
    unused = {meaning(name): name for name in classes if name not in names}
    spelled = {name: unused[meaning(name)] for name in names - set(classes) if meaning(name) in unused}
    if unknown := sorted(names - {*classes, *spelled}):
        print(f"The model has no class {listing(unknown)}, so those rows count as errors.")
    return [spelled.get(text, text) if text in names else "" for text in texts]
