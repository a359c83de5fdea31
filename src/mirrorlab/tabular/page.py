"""The report of `mirrorlab fit`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mirrorlab.report.cells import MISSING, Cell, Mean, Number, listed
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.page import write_page
from mirrorlab.report.parts import Part, Plate, Section, Table
from mirrorlab.stats import Relation, paired_gap
from mirrorlab.tabular.cross_validation import Fit, Score
from mirrorlab.tabular.model import Model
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

    @property
    def used(self) -> dict[str, object]:
        """The settings that decided the fit, with the alpha that cross-validation chose."""
        return {"alpha": self.fit.alpha, **self.settings.model_dump(include={"scale", "early_stopping", "seed"})}


def write_report(path: Path, result: FitResult) -> None:
    sections = [_errors(result)] if result.scores else []
    sections += [_coefficients(result), _certificate(result)]
    write_page(path, f"Predicting {result.model.target}", result.intro, sections, export=False)


def verdict(scores: Sequence[Score]) -> str:
    """Whether the first method beat ridge and lasso, in words. A gap counts if its 95% interval excludes zero."""
    own, *baselines, featureless = scores
    if own.unfinished:
        return f"{own.method} did not converge in {own.unfinished} of the folds, so it can't be ranked."
    outcomes: dict[str, list[str]] = {}
    for other in baselines:
        match paired_gap(own.fold_errors, other.fold_errors).relation:
            case Relation.LOWER if own.error < other.error:
                outcome = "beat {}"
            case Relation.HIGHER if own.error > other.error:
                outcome = "lost to {}"
            case _ if own.error < other.error:
                outcome = "was ahead of {}, but by no more than the folds vary"
            case _:
                outcome = "was behind {}, but by no more than the folds vary" if own.error > other.error else "tied {}"
        name = other.method + " (which did not always converge)" * bool(other.unfinished)
        outcomes.setdefault(outcome, []).append(name)
    clauses = (outcome.format(listed(names)) for outcome, names in outcomes.items())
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
    classify, settings = bool(result.model.classes), result.settings
    rows: list[list[Cell]] = [[own.method, _error(own), MISSING]]
    for other in others:
        rows.append([other.method, _error(other), Mean.of(paired_gap(other.fold_errors, own.fold_errors), "+.2g")])
    measure = "Share of rows classified wrongly" if classify else "Root mean squared error"
    note = (
        f"The samples are split into {len(own.fold_errors)} folds, and each fold is predicted by a model that was "
        f"fitted and tuned without it. The last method predicts the {others[-1].method} and uses no feature. "
        f"A gap above zero favours {own.method}. Its interval is rough, since the folds share their training rows."
    )
    table = Table("cross_validation", ["Method", measure, "Gap over the folds (95% interval)"], rows, note)
    finding = verdict(result.scores)
    if not (settings.alpha or settings.early_stopping) and own.error > min(other.error for other in others):
        finding += " This fit has no penalty, so it follows the noise too. With alpha=cv it may predict better."
    held_out = _confusion(result, own) if classify else [_predictions(result, own)]
    return Section("How well does it predict?", finding, [table, *held_out])


def _error(score: Score) -> Number:
    return Number(score.error, ".4g", flag="did not converge in every fold" * bool(score.unfinished))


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
    effects = values * result.samples.X.std(axis=0)
    order = np.argsort(-np.abs(effects), axis=None, kind="stable")
    running = np.abs(effects).ravel()[order].cumsum()
    most = int(np.searchsorted(running, 0.9 * running[-1])) + 1
    finding = "A feature's effect is its coefficient times its standard deviation. "
    finding += f"The largest {most:,} of {values.size:,} make up 90% of the total." if running[-1] else "All are zero."
    if len(model.classes) <= 2:
        finding += f" The intercept is {model.intercepts[0]:.6g}."
    if len(model.classes) == 2:
        finding += f" A positive effect points to {model.classes[1]!r}, and a negative one to {model.classes[0]!r}."

    owners = model.row_classes
    rows: list[list[Cell]] = [
        [model.features[j], *owners[i].values(), Number(effects[i, j], ".4g"), Number(values[i, j], ".6g")]
        for i, j in zip(*np.unravel_index(order[:_MOST_RANKED], values.shape), strict=True)
    ]
    header = ["Feature", *map(str.capitalize, owners[0]), "Effect", "Coefficient"]
    note = "The features of largest effect. coefficients.csv has every coefficient, in the units of your table."
    parts: list[Part] = [_effects(result, effects), Table("largest", header, rows, note)]
    return Section("Which features matter?", finding, parts)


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
    classes, (first, *others) = result.model.classes, result.fit.certificates
    used = ", ".join(f"{key}={str(value).lower()}" for key, value in result.used.items())
    chosen = " Cross-validation chose alpha." * (result.settings.alpha == "cv")
    parts: list[Part] = [_CLASSIFIER_TERMS if classes else _REGRESSOR_TERMS, f"Settings: {used}.{chosen}"]
    finding = f"{first.status.capitalize()}: {first.reason}."
    if others:
        rows = [[name, each.status, each.reason] for name, each in zip(classes, [first, *others], strict=True)]
        parts.insert(0, Table("certificate", ["Class", "Status", "Evidence"], rows, "How each fit ended."))
        finding = f"Each class is fitted against the rest. Status: {listed(sorted({row[1] for row in rows}))}."
    return Section("Did the fit converge?", finding, parts)
