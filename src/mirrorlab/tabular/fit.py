"""`mirrorlab fit`: fit the samples, cross-validate, and write the results."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mirrorlab.errors import InputError
from mirrorlab.files import replacing, write_model
from mirrorlab.potentials import Potential
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.tabular.comparison import Comparison, Score, classes_of
from mirrorlab.tabular.folds import Folds, Indices, find_groups, split
from mirrorlab.tabular.model import Model, error_name
from mirrorlab.tabular.page import FitResult, verdict, write_report
from mirrorlab.tabular.samples import LEAST_GROUPS, Samples
from mirrorlab.tabular.settings import OUTPUTS, FitSettings


@dataclass(frozen=True)
class _CertificateFile:
    potential: dict[str, Any]
    alpha: float
    scale: bool
    early_stopping: bool
    seed: int
    fits: list[dict[str, Any]]  # each has the measures of its own kind of fit


def fit_samples(samples: Samples, potential: Potential, name: str, settings: FitSettings) -> None:
    """`name` is the potential's, as a reader sees it. If the fit does not converge, nothing is written."""
    groups = find_groups(samples.X, samples.replicates)
    enough = groups.max() + 1 >= (2 if settings.groups else LEAST_GROUPS)
    folds = split(samples.y, groups, settings.folds, settings.seed) if enough else []
    notes = samples.notes + _advice(samples, groups, folds, settings)
    file = os.fsencode(settings.table.name).decode(errors="replace")  # a file's name need not be valid text
    intro = f"{name} on {file}: {samples.target!r} from {len(samples.features):,} features, in {len(groups):,} rows."
    print(intro, *notes, sep="\n", flush=True)

    comparison = Comparison(samples, groups, potential, settings)
    fit, classes = comparison.fit(), classes_of(samples.y)
    if settings.alpha == "cv":
        print(f"Cross-validation chose alpha={fit.alpha:g}.")
    for place, certificate in enumerate(fit.certificates):
        if not certificate.finished:
            raise InputError(f"the fit with {name} did not converge, so nothing was written: {certificate}")
        print(f"Certificate{f' of {classes[place]!r}' if len(classes) > 2 else ''}: {certificate}", flush=True)
    model = Model(
        target=samples.target,
        features=samples.features,
        classes=classes,
        coefficients=fit.coefficients.tolist(),
        intercepts=fit.intercepts.tolist(),
        potential=potential.describe(),
        notation=samples.notation,
    )

    scores = []
    if folds:
        print(f"Cross-validated {error_name(samples.has_classes)}, in {len(folds)} folds:")
        for score in comparison.cross_validate(name, folds):
            caution = f"  (did not converge in {score.unfinished} of the folds)" if score.unfinished else ""
            print(f"  {score.method:<{max(len(name), 15)}}  {score.error:.4g}{caution}", flush=True)
            scores.append(score)
        print(verdict(scores))

    _write(FitResult(" ".join([intro, *notes]), settings, samples, model, fit, scores))
    print(f"Wrote {', '.join(OUTPUTS)} to {settings.out}")


def _advice(samples: Samples, groups: Indices, folds: Folds, settings: FitSettings) -> list[str]:
    notes = []
    if settings.folds and not folds:
        notes.append(f"There is no cross-validation, which takes at least {LEAST_GROUPS} independent rows.")
    if folds and (count := groups.max() + 1) < len(groups):
        notes.append(f"Repeated rows and replicates share a fold, so the folds are made of {count:,} groups.")
    ranges = np.ptp(samples.X, axis=0)
    if not settings.scale and ranges.max() > 1000 * ranges.min(where=ranges > 0, initial=np.inf):
        notes.append("Some features range 1,000 times as widely as others. If their units differ, add scale=true.")
    return notes


def _write(result: FitResult) -> None:
    settings, model = result.settings, result.model
    owners = [{"class": name} for name in model.classes] if len(model.classes) > 2 else [{}]
    fits = [
        {**owner, "status": each.status, "reason": each.reason, "iterations": each.iterations}
        | {name: float(value) if np.isfinite(value) else None for name, value in each.measures.items()}
        for owner, each in zip(owners, result.fit.certificates, strict=True)
    ]
    certificates = _CertificateFile(
        model.potential, result.fit.alpha, settings.scale, settings.early_stopping, settings.seed, fits
    )
    with ExitStack() as stack:  # no file takes its place until all are written
        coefficients, certificate, scores, report, saved = map(stack.enter_context, map(replacing, settings.outputs))
        _write_coefficients(coefficients, model)
        write_model(certificate, certificates)
        _write_scores(scores, result.scores, error_name(bool(model.classes)))
        write_report(report, result)
        model.save(saved)


def _write_coefficients(path: Path, model: Model) -> None:
    """Beyond two classes, each has its own coefficients, and a third column names it."""
    several = len(model.classes) > 2
    owners = [[name] for name in model.classes] if several else [[]]
    rows = (
        [feature, value, *owner]
        for owner, values in zip(owners, model.coefficients, strict=True)
        for feature, value in zip(model.features, values, strict=True)
    )
    write_csv(path, ["feature", "coefficient"] + ["class"] * several, rows)


def _write_scores(path: Path, scores: Sequence[Score], measure: str) -> None:
    folds = [f"fold_{fold}" for score in scores[:1] for fold in range(1, len(score.fold_errors) + 1)]
    rows = ([score.method, score.error, score.unfinished, *score.fold_errors] for score in scores)
    write_csv(path, ["method", measure.lower().replace(" ", "_"), "unconverged_folds", *folds], rows)
