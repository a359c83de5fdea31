"""`mirrorlab fit`: fit the samples, compare the fit with the baselines, and write the results."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from mirrorlab.errors import InputError
from mirrorlab.files import replacing, write_model
from mirrorlab.potentials import Potential
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.tabular.cross_validation import CrossValidation, Score
from mirrorlab.tabular.mirror import mirror_descent
from mirrorlab.tabular.model import Model
from mirrorlab.tabular.page import FitResult, verdict, write_report
from mirrorlab.tabular.samples import LEAST_GROUPS, Samples
from mirrorlab.tabular.settings import OUTPUTS, FitSettings


def fit_samples(
    samples: Samples,
    settings: FitSettings,
    validation: CrossValidation,
    potential: Potential,
    name: str,
    baseline_scores: Callable[[], list[Score]],
) -> None:
    """`name` is the potential's, as a reader sees it. If the fit does not converge, nothing is written."""
    file = os.fsencode(settings.table.name).decode(errors="replace")  # a file's name need not be valid text
    sizes = f"{len(samples.features):,} features and {len(samples.y):,} rows of {file}"
    intro = [f"A linear model of {samples.target!r} from {sizes}, with the potential {name}."]
    intro += samples.notes + _advice(validation, settings)
    print(*intro, sep="\n", flush=True)

    method, classes = partial(mirror_descent, potential, settings), validation.data.classes
    fit = validation.fit(method, validation.data)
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
    if validation.folds:
        print(f"Cross-validated {model.error_name}, in {len(validation.folds)} folds:", flush=True)
        scores = [validation.score(name, method), *baseline_scores()]
        for score in scores:
            caution = f"  (did not converge in {score.unfinished} of the folds)" if score.unfinished else ""
            print(f"  {score.method:<{max(len(name), 15)}}  {score.error:.4g}{caution}")
        print(verdict(scores))

    result = FitResult(" ".join(intro), settings, samples, model, fit, scores)
    with ExitStack() as stack:  # no file takes its place until all are written
        coefficients, proof, errors, report, saved = map(stack.enter_context, map(replacing, settings.outputs))
        _write_coefficients(coefficients, model)
        _write_certificates(proof, result)
        _write_scores(errors, scores, model.error_name)
        write_report(report, result)
        model.save(saved)
    print(f"Wrote {', '.join(OUTPUTS)} to {settings.out}")


def _advice(validation: CrossValidation, settings: FitSettings) -> list[str]:
    notes, data = [], validation.data
    if settings.folds and not validation.folds:
        notes.append(f"There is no cross-validation, which takes at least {LEAST_GROUPS} independent rows.")
    if validation.folds and data.group_count < len(data.y):
        notes.append(f"Repeated rows and replicates share a fold, which leaves {data.group_count:,} groups.")
    ranges = np.ptp(data.X, axis=0)
    if not settings.scale and ranges.max() > 1000 * ranges.min(where=ranges > 0, initial=np.inf):
        notes.append("Some features range 1,000 times as widely as others. If their units differ, add scale=true.")
    return notes


def _write_certificates(path: Path, result: FitResult) -> None:
    fits = [
        {**owner, "status": each.status, "reason": each.reason, "iterations": each.iterations}
        | {name: float(value) if np.isfinite(value) else None for name, value in each.measures.items()}
        for owner, each in zip(result.model.row_classes, result.fit.certificates, strict=True)
    ]
    write_model(path, {"potential": result.model.potential, **result.used, "fits": fits})


def _write_coefficients(path: Path, model: Model) -> None:
    rows = (
        [feature, value, *owner.values()]
        for owner, values in zip(model.row_classes, model.coefficients, strict=True)
        for feature, value in zip(model.features, values, strict=True)
    )
    write_csv(path, ["feature", "coefficient", *model.row_classes[0]], rows)


def _write_scores(path: Path, scores: Sequence[Score], measure: str) -> None:
    folds = [f"fold_{fold}" for score in scores[:1] for fold in range(1, len(score.fold_errors) + 1)]
    rows = ([score.method, score.error, score.unfinished, *score.fold_errors] for score in scores)
    write_csv(path, ["method", measure.lower().replace(" ", "_"), "unconverged_folds", *folds], rows)
