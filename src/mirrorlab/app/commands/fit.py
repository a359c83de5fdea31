"""`mirrorlab fit` and `mirrorlab predict`. Torch, scikit-learn and Matplotlib load only once the table is accepted."""
# ruff: noqa: RUF009 (`option` is a dataclass field)

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mirrorlab.app.exits import RunFailed
from mirrorlab.app.startup import quick_imports
from mirrorlab.app.words import option, parse, usage
from mirrorlab.errors import InputError, require
from mirrorlab.files import replacing, write_json
from mirrorlab.tabular import export
from mirrorlab.tabular.model import Model, error_name, error_of
from mirrorlab.tabular.samples import TASKS, Samples, new_samples, training_samples
from mirrorlab.tabular.table import MARKS, Table, read_table

MODEL, PREDICTIONS = "model.json", "predictions.csv"
OUTPUTS = ("coefficients.csv", "certificate.json", "cross_validation.csv", "report.html", MODEL)
_LEAST_TO_VALIDATE = 5


@dataclass(frozen=True, kw_only=True)
class _Common:
    table: Path = option("a CSV, TSV or Excel file, with a header and one sample to a row")
    sheet: str = option("the workbook's sheet, if several have the columns", "")
    decimal: str = option("point or comma, if the numbers don't show which is the decimal mark", "auto")
    encoding: str = option("of a text file, such as cp1252", "utf-8-sig")
    overwrite: bool = option("replace the results of an earlier command", False)

    def read(self, wanted: Iterable[str]) -> Table:
        require(self.decimal in MARKS, "decimal", self.decimal, "auto, point or comma")
        return read_table(self.table, wanted, self.sheet, self.decimal, self.encoding)

    def check_free(self, outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
        for path in outputs:
            if not (folder := next(parent for parent in path.absolute().parents if parent.exists())).is_dir():
                raise InputError(f"{folder} is a file, not a folder. Choose another out=")
            if path.is_dir() or (path.exists() and any(file.exists() and path.samefile(file) for file in inputs)):
                raise InputError(f"{path} is {'a folder' if path.is_dir() else 'an input'}. Choose another out=")
            if path.exists() and not self.overwrite:
                raise InputError(f"{path} exists. Choose another out=, or add overwrite=true")


@dataclass(frozen=True, kw_only=True)
class FitSettings(_Common):
    """Fit a linear model to a table, and compare it with ridge and lasso.

    mirrorlab fit table=spectra.csv target=octane potential=l1 out=fit"""

    target: str = option("the column to predict")
    potential: str = option(
        "l1, l2, l3, linf, hypentropy, ...; tune it as in potential.q=4 or potential.beta=0.01", "l2"
    )
    out: Path = option("the folder for the results", Path("fit"))
    task: str = option("regress or classify; auto classifies a target of text or of two values", "auto")
    ignore: tuple[str, ...] = option("columns that are not features, with commas between them", ())
    keep: tuple[str, ...] = option("columns that are features, although they look like row numbers", ())
    scale: bool = option("divide each feature by its standard deviation", False)
    early_stopping: bool = option("stop where the error on held-out rows is least, short of an exact fit", False)
    folds: int = option("of the cross-validation; 0 skips it", 5)
    seed: int = option("of the folds", 0)

    def __post_init__(self) -> None:
        require(self.task in TASKS, "task", self.task, "auto, regress or classify")
        require(self.folds != 1, "folds", self.folds, "0, or at least 2")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(_Common):
    """Apply a fitted model to a table by column name. If the table has the target too, print the error.

    mirrorlab predict model=fit table=new.csv out=predictions.csv"""

    model: Path = option(f"the folder that `mirrorlab fit` wrote, or its {MODEL}")
    out: Path = option("a .csv file, or a folder for one", Path(PREDICTIONS))


def fit(arguments: list[str]) -> None:
    if _helped(FitSettings, arguments):
        return
    tuning = [word for word in arguments if word.startswith("potential.")]
    settings = parse(FitSettings, [word for word in arguments if word not in tuning])
    outputs = [settings.out / name for name in OUTPUTS]
    settings.check_free(outputs, [settings.table])
    samples = training_samples(
        settings.read([settings.target]), settings.target, settings.task, settings.ignore, settings.keep
    )

    with quick_imports():
        from mirrorlab.app.config.potentials import compose_potential
        from mirrorlab.labels import label
        from mirrorlab.tabular.comparison import Comparison
        from mirrorlab.tabular.page import FitResult, write_report

    potential = compose_potential(settings.potential, tuning)
    name, (rows, features) = label(potential.plain()), samples.X.shape
    folds = min(settings.folds, rows) if rows >= _LEAST_TO_VALIDATE else 0
    notes = samples.notes + _advice(samples, settings, folds)
    file = os.fsencode(settings.table.name).decode(errors="replace")  # a file's name need not be valid text
    intro = f"{name} on {file}: {samples.target!r} from {features:,} features, in {rows:,} rows."
    print(intro, *notes, sep="\n", flush=True)

    comparison = Comparison(samples, potential.build(), settings.scale, settings.early_stopping, settings.seed)
    model, certificates = comparison.fit()
    owners = [{"class": owner} for owner in model.classes] if len(certificates) > 1 else [{}]
    for owner, certificate in zip(owners, certificates, strict=True):
        if not certificate.finished:
            raise RunFailed(f"the fit with {name} did not converge, so nothing was written: {certificate}")
        print("Certificate", *(f" of {name!r}" for name in owner.values()), f": {certificate}", sep="", flush=True)
    scores = []
    if folds:
        print(f"Cross-validated {error_name(samples.classes)}, in {folds} folds:")
        for score in comparison.cross_validate(name, folds):
            caution = f"  (did not converge in {score.unfinished} of the folds)" if score.unfinished else ""
            print(f"  {score.method:<{max(len(name), 15)}}  {score.error:.4g}{caution}", flush=True)
            scores.append(score)

    records = [owner | certificate.record() for owner, certificate in zip(owners, certificates, strict=True)]
    used = {key: getattr(settings, key) for key in ("scale", "early_stopping", "seed")}
    with ExitStack() as stack:  # no file takes its place until all are written
        coefficients, proof, errors, report, saved = (stack.enter_context(replacing(path)) for path in outputs)
        export.write_coefficients(coefficients, model)
        write_json(proof, {"potential": model.potential, **used, "fits": records})
        export.write_scores(errors, scores, error_name(samples.classes))
        write_report(report, intro, FitResult(potential.name, samples, model, records, scores, used, notes))
        model.save(saved)
    print(f"Wrote {', '.join(OUTPUTS)} to {settings.out}")


def predict(arguments: list[str]) -> None:
    if _helped(PredictSettings, arguments):
        return
    settings = parse(PredictSettings, arguments)
    source = settings.model / MODEL if settings.model.is_dir() else settings.model
    out = settings.out / PREDICTIONS if settings.out.is_dir() or not settings.out.suffix else settings.out
    require(out.suffix.lower() == ".csv", "out", str(out), "a .csv file or a folder")
    settings.check_free([out], [settings.table, source])
    model = Model.load(source)
    table = settings.read(model.features)
    new = new_samples(table, model.features, model.target, bool(model.classes))
    predicted = model.predict(new.X)
    export.write_predictions(out, table, new, model.target, predicted)
    print(*table.notes, f"Wrote {len(predicted):,} predictions of {model.target!r} to {out}", sep="\n")
    if known := int(new.known.sum()):
        error = error_of(predicted[new.known], new.y[new.known])
        rows = f"{known:,} of {len(predicted):,} rows"
        print(f"The {error_name(bool(model.classes))} is {error:.4g} where the target is given, in {rows}.")


def _helped(kind: type, arguments: list[str]) -> bool:
    if asked := bool({"-h", "--help"} & set(arguments)):
        print(usage(kind))
    return asked


def _advice(samples: Samples, settings: FitSettings, folds: int) -> list[str]:
    notes = []
    if settings.folds and not folds:
        notes.append(f"There is no cross-validation, which takes at least {_LEAST_TO_VALIDATE} rows.")
    ranges = np.ptp(samples.X, axis=0)
    if not settings.scale and ranges.max() > 1000 * ranges.min(where=ranges > 0, initial=np.inf):
        notes.append("Some features range 1,000 times as widely as others. If their units differ, add scale=true.")
    return notes
