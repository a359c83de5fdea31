"""The report of `mirrorlab fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mirrorlab.files import Record
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.page import write_page
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import differences, mean_text
from mirrorlab.tabular.model import Model, Score, error_name
from mirrorlab.tabular.samples import Samples

_LARGEST = 15
_MOST_SHOWN = 2000  # points in a figure
_MOST_CLASSES_SHOWN = 12


class FitResult(NamedTuple):
    potential: str
    samples: Samples
    model: Model
    certificates: Sequence[Record]
    scores: Sequence[Score]  # the fit's own comes first
    settings: Record
    notes: Sequence[str]


def write_report(path: Path, intro: str, result: FitResult) -> None:
    sections = [_errors(result)] if result.scores else []
    sections += [_coefficients(result), _certificate(result)]
    write_page(path, f"Predicting {result.model.target}", " ".join([intro, *result.notes]), sections, export=False)


def _errors(result: FitResult) -> Section:
    own, *others = result.scores
    measure, folds = error_name(result.samples.classes), len(own.fold_errors)
    rows = [[own.method, f"{own.error:.4g}", "–", str(own.unfinished)]]
    for other in others:
        gap = mean_text(differences(other.fold_errors, own.fold_errors), "+.3g")
        rows.append([other.method, f"{other.error:.4g}", gap, str(other.unfinished)])
    header = ["Method", measure[0].upper() + measure[1:], "Mean gap over the folds (95% interval)", "Unconverged folds"]
    note = (
        f"Each row of the table is predicted once, by a fit to the other {folds - 1} of {folds} folds. Ridge and lasso "
        f"choose their penalties without the held-out fold. A gap above zero favours {own.method}. "
        "The intervals are rough, since the folds share their training rows."
    )
    finding = f"The cross-validated {measure} is {own.error:.4g} with {own.method}, against "
    finding += ", ".join(f"{other.error:.4g} for {other.method}" for other in others) + "."
    finding += "".join(f" In {s.unfinished} folds, {s.method} did not converge." for s in result.scores if s.unfinished)
    held_out = _confusion(result, own) if result.samples.classes else [_predictions(result, own)]
    return Section("How well does it predict?", finding, [Table("cross_validation", header, rows, note), *held_out])


def _predictions(result: FitResult, own: Score) -> Plate:
    figure, ((panel,),) = grid(1, 1, height=3.6)
    step = -(-len(own.predicted) // _MOST_SHOWN)
    actual = result.samples.y[::step]
    panel.plot(*[[actual.min(), actual.max()]] * 2, color="0.6", linewidth=1)
    panel.plot(actual, own.predicted[::step], "o", color=colour(result.potential), markersize=4, alpha=0.7)
    panel.set(xlabel="Target in the table", ylabel="Predicted while held out")
    shown = f" One row in {step} is shown." if step > 1 else ""
    return Plate("predictions", figure, f"Predictions of {own.method}. On the grey line they are exact.{shown}")


def _confusion(result: FitResult, own: Score) -> list[Table]:
    classes, y = result.model.classes, result.samples.y
    if len(classes) > _MOST_CLASSES_SHOWN:
        return []
    rows = [[name, *(str(np.sum(own.predicted[y == name] == guess)) for guess in classes)] for name in classes]
    header = ["Class", *(f"Taken for {name}" for name in classes)]
    return [Table("confusion", header, rows, f"Held-out rows, as {own.method} classified them.")]


def _coefficients(result: FitResult) -> Section:
    model = result.model
    values, several = model.coefficients, len(model.classes) > 2
    order = np.argsort(-np.abs(values), axis=None, kind="stable")
    running = np.abs(values).ravel()[order].cumsum()
    most = int(np.searchsorted(running, 0.9 * running[-1])) + 1
    finding = f"The largest {most:,} of the {values.size:,} coefficients make up 90% of their absolute sum."
    finding = finding if running[-1] else "Every coefficient is zero."
    if not several:
        finding += f" The intercept is {model.intercepts[0]:.6g}."
    if len(model.classes) == 2:
        finding += f" A score above zero means {model.classes[1]!r}, and any other {model.classes[0]!r}."

    figure, ((panel,),) = grid(1, 1, height=2.8)
    places = np.arange(1, values.shape[1] + 1)
    low, high = values.min(axis=0, initial=0), values.max(axis=0, initial=0)
    tallest = np.argsort(low - high)[:_MOST_SHOWN]
    width = min(8, max(1, 200 / len(places)))
    panel.vlines(places[tallest], low[tallest], high[tallest], color=colour(result.potential), linewidth=width)
    panel.axhline(0, color="0.6", linewidth=0.6)
    panel.locator_params(axis="x", integer=True)
    panel.set(xlabel="Feature, in the table's order", ylabel="Coefficient")
    caption = "Each feature's range over the classes" if several else "The coefficients"
    caption += ", in the table's own units." + f" The largest {_MOST_SHOWN:,} are drawn." * (len(places) > _MOST_SHOWN)

    rows = [
        [model.features[column], f"{values[row, column]:.6g}", *model.classes[row : row + several]]
        for row, column in zip(*np.unravel_index(order[:_LARGEST], values.shape), strict=True)
    ]
    header = ["Feature", "Coefficient"] + ["Class"] * several
    largest = Table("largest", header, rows, "The largest in size. coefficients.csv has them all.")
    return Section("Coefficients", finding, [Plate("coefficients", figure, caption), largest])


def _certificate(result: FitResult) -> Section:
    def shown(value: object) -> str:
        return "–" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    first = result.certificates[0]
    keys = [key for key in first if key != "reason"]
    rows = [[shown(certificate.get(key)) for key in keys] for certificate in result.certificates]
    statuses = ", ".join(sorted({certificate["status"] for certificate in result.certificates}))
    finding = f"The {len(rows)} fits, each of one class against the rest, ended as: {statuses}."
    if len(rows) == 1:
        finding = f"{first['status'].capitalize()}: {first['reason']}."
    note = _CLASSIFIER_TERMS if result.model.classes else _REGRESSOR_TERMS
    table = Table("certificate", [key.capitalize().replace("_", " ") for key in keys], rows, note)
    used = ", ".join(f"{key}={str(value).lower()}" for key, value in result.settings.items())
    return Section("Certificate", finding, [table, f"Settings: {used}."])


_REGRESSOR_TERMS = (
    "Feasibility is the residual's norm, relative to that of the centred target: zero for an exact fit. "
    "Optimality is zero if no equally good fit has a smaller potential."
)
_CLASSIFIER_TERMS = (
    "The margin is the least distance of a row from the boundary, and is negative if one is on the wrong side. "
    "The gap bounds how far it is, relatively, below the largest margin. Classes that no boundary separates have none."
)
