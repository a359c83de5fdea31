"""The report of `mirrorlab fit`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mirrorlab.report.cells import MISSING, Cell, Mean, Number
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.page import write_page
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.stats import Relation, paired_gap
from mirrorlab.tabular.comparison import Fit, Score
from mirrorlab.tabular.model import Model, error_name
from mirrorlab.tabular.reading.numerals import Numbers
from mirrorlab.tabular.samples import Samples
from mirrorlab.tabular.settings import FitSettings

_MOST_RANKED = 15
_MOST_DRAWN = 2000  # points in a figure
_MOST_CLASSES_SHOWN = 12
_NUMBERED_NAME = re.compile(r"(\D*)(\d+(?:[.,]\d+)?)(\D.*)?")  # such as "NIR.900 nm" or "1650,5 cm-1"
_REGRESSOR_TERMS = (
    "Feasibility is the residual's norm, relative to that of the centred target: zero for an exact fit. "
    "Optimality is zero if no equally good fit has a smaller potential."
)
_CLASSIFIER_TERMS = (
    "The margin is the least distance of a row from the boundary, and is negative if one is on the wrong side. "
    "The gap bounds how far it is, relatively, below the largest margin. Classes that no boundary separates have none."
)


@dataclass(frozen=True)
class FitResult:
    intro: str
    settings: FitSettings
    samples: Samples
    model: Model
    fit: Fit
    scores: Sequence[Score]  # the fit's own comes first, and that without features last


def write_report(path: Path, result: FitResult) -> None:
    sections = [_errors(result)] if result.scores else []
    sections += [_coefficients(result), _certificate(result)]
    write_page(path, f"Predicting {result.model.target}", result.intro, sections, export=False)


def verdict(scores: Sequence[Score]) -> str:
    """Whether the first method beat ridge and lasso, in words. A gap counts if its 95% interval excludes zero."""
    own, *baselines, featureless = scores
    if own.unfinished:
        return f"{own.method} did not converge in {own.unfinished} of the folds, so it can't be ranked."
    clauses = []
    for other in baselines:
        match paired_gap(own.fold_errors, other.fold_errors).relation:
            case Relation.LOWER if own.error < other.error:
                clause = f"beat {other.method}"
            case Relation.HIGHER if own.error > other.error:
                clause = f"lost to {other.method}"
            case _ if own.error < other.error:
                clause = f"was ahead of {other.method}, but within the folds' noise"
            case _:
                clause = f"did not beat {other.method}, though the gap is within the folds' noise"
        clauses.append(clause + " (which did not always converge)" * bool(other.unfinished))
    useless = f" It did no better than predicting the {featureless.method}." if own.error >= featureless.error else ""
    return f"{own.method} {'. It '.join(clauses)}.{useless}"


def feature_axis(features: Sequence[str]) -> tuple[Numbers, str]:
    """Where each feature lies, and the axis's label. Names that differ only in a number, such as 900 nm, give both."""
    parts = [match.groups("") for name in features if (match := _NUMBERED_NAME.fullmatch(name))]
    if len(parts) == len(features) > 1 and len({(before, after) for before, _, after in parts}) == 1:
        name, unit = (text.strip(" ._-()[]") for text in parts[0][::2])
        places = np.array([float(number.replace(",", ".")) for _, number, _ in parts])
        return places, (name or "Feature") + f" ({unit})" * bool(unit)
    return np.arange(1.0, len(features) + 1), "Feature, in the table's order"


def _errors(result: FitResult) -> Section:
    own, *others = result.scores
    measure, folds = error_name(result.samples.has_classes), len(own.fold_errors)
    rows: list[list[Cell]] = [[own.method, Number(own.error, ".4g"), MISSING, own.unfinished]]
    for other in others:
        gap = paired_gap(other.fold_errors, own.fold_errors)
        rows.append([other.method, Number(other.error, ".4g"), Mean(gap.mean, gap.interval, "+.3g"), other.unfinished])
    header = ["Method", measure[0].upper() + measure[1:], "Mean gap over the folds (95% interval)", "Unconverged folds"]
    note = (
        f"Each row of the table is predicted once, by a fit to the other {folds - 1} of {folds} folds. Penalties are "
        f"chosen without the held-out fold. A gap above zero favours {own.method}. "
        "The intervals are rough, since the folds share their training rows."
    )
    against = ", ".join(f"{other.error:.4g} for {other.method}" for other in others)
    finding = f"{verdict(result.scores)} The cross-validated {measure} is {own.error:.4g}, against {against}."
    held_out = _confusion(result, own) if result.samples.has_classes else [_predictions(result, own)]
    return Section("How well does it predict?", finding, [Table("cross_validation", header, rows, note), *held_out])


def _predictions(result: FitResult, own: Score) -> Plate:
    figure, ((panel,),) = grid(1, 1, height=3.6)
    step = -(-len(own.predicted) // _MOST_DRAWN)
    actual = result.samples.y[::step]
    panel.plot(*[[actual.min(), actual.max()]] * 2, color="0.6", linewidth=1)
    panel.plot(actual, own.predicted[::step], "o", color=colour(result.settings.potential), markersize=4, alpha=0.7)
    panel.set_xlabel(f"{result.model.target:.60} in the table", parse_math=False)
    panel.set_ylabel("Predicted while held out")
    shown = f" One row in {step} is shown." if step > 1 else ""
    return Plate("predictions", figure, f"Predictions of {own.method}. On the grey line they are exact.{shown}")


def _confusion(result: FitResult, own: Score) -> list[Table]:
    classes, y = result.model.classes, result.samples.y
    if len(classes) > _MOST_CLASSES_SHOWN:
        return []
    rows: list[list[Cell]] = [
        [name, *(int(np.sum(own.predicted[y == name] == guess)) for guess in classes)] for name in classes
    ]
    header = ["Class", *(f"Taken for {name}" for name in classes)]
    return [Table("confusion", header, rows, f"Held-out rows, as {own.method} classified them.")]


def _coefficients(result: FitResult) -> Section:
    """Features are ranked by their effects, which unlike coefficients don't depend on their units."""
    model, values = result.model, result.fit.coefficients
    effects, several = values * result.samples.X.std(axis=0), len(model.classes) > 2
    order = np.argsort(-np.abs(effects), axis=None, kind="stable")
    running = np.abs(effects).ravel()[order].cumsum()
    most = int(np.searchsorted(running, 0.9 * running[-1])) + 1
    finding = f"The largest {most:,} of the {values.size:,} effects make up 90% of their absolute sum."
    finding = finding if running[-1] else "No feature has any effect."
    if not several:
        finding += f" The intercept is {model.intercepts[0]:.6g}."
    if len(model.classes) == 2:
        finding += f" A score above zero means {model.classes[1]!r}, and any other {model.classes[0]!r}."

    rows: list[list[Cell]] = [
        [model.features[column], Number(effects[row, column], ".4g"), Number(values[row, column], ".6g")]
        for row, column in zip(*np.unravel_index(order[:_MOST_RANKED], values.shape), strict=True)
    ]
    for cells, place in zip(rows if several else [], order, strict=False):
        cells.append(model.classes[place // len(model.features)])
    header = ["Feature", "Effect", "Coefficient"] + ["Class"] * several
    note = (
        "The features of largest effect, which is the coefficient times the feature's standard deviation. "
        "coefficients.csv has every coefficient, in the table's own units."
    )
    return Section("Coefficients", finding, [_effects(result, effects), Table("largest", header, rows, note)])


def _effects(result: FitResult, effects: Numbers) -> Plate:
    figure, ((panel,),) = grid(1, 1, height=2.8)
    places, label = feature_axis(result.model.features)
    low, high = effects.min(axis=0, initial=0), effects.max(axis=0, initial=0)
    tallest = np.argsort(low - high)[:_MOST_DRAWN]
    width = min(8, max(1, 200 / len(places)))
    panel.vlines(places[tallest], low[tallest], high[tallest], color=colour(result.settings.potential), linewidth=width)
    panel.axhline(0, color="0.6", linewidth=0.6)
    panel.locator_params(axis="x", integer=True)
    panel.set_xlabel(f"{label:.60}", parse_math=False)
    panel.set_ylabel("Effect")
    caption = "How far the prediction moves when a feature rises by its standard deviation."
    caption += " Each line spans the classes." * (len(effects) > 1)
    caption += f" The largest {_MOST_DRAWN:,} are drawn." * (len(places) > _MOST_DRAWN)
    return Plate("coefficients", figure, caption)


def _certificate(result: FitResult) -> Section:
    certificates, classes = result.fit.certificates, result.model.classes
    measures = list(dict.fromkeys(name for each in certificates for name in each.measures))
    header = ["Status", "Iterations", *(name.capitalize().replace("_", " ") for name in measures)]
    rows: list[list[Cell]] = [
        [each.status, each.iterations, *(Number(each.measures.get(name)) for name in measures)] for each in certificates
    ]
    finding = f"{certificates[0].status.capitalize()}: {certificates[0].reason}."
    if len(certificates) > 1:
        header, rows = ["Class", *header], [[name, *row] for name, row in zip(classes, rows, strict=True)]
        statuses = ", ".join(sorted({each.status for each in certificates}))
        finding = f"The {len(rows)} fits, each of one class against the rest, ended as: {statuses}."
    table = Table("certificate", header, rows, _CLASSIFIER_TERMS if classes else _REGRESSOR_TERMS)
    shown = result.settings.model_dump(include={"scale", "early_stopping", "seed"})
    chosen = " (chosen by cross-validation)" * (result.settings.alpha == "cv")
    used = ", ".join(f"{key}={str(value).lower()}" for key, value in shown.items())
    return Section("Certificate", finding, [table, f"Settings: alpha={result.fit.alpha:g}{chosen}, {used}."])
