"""The committed record of the CIFAR-10 runs: published/cifar10.csv, and the README's section."""

import csv
import re
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from mirrorlab.app.overview.results import Results
from mirrorlab.app.overview.summary import summarize
from mirrorlab.app.paths import HOME
from mirrorlab.deep.result import Result
from mirrorlab.errors import InputError, validated
from mirrorlab.files import write_model, write_text
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.export import name_changes, save_figure
from mirrorlab.report.parts import Table
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.stats import pool
from mirrorlab.studies.networks.questions import accuracy, generalization, nearest, weights
from mirrorlab.studies.networks.results import PUBLISHED_IMAGES, Distance, NetworkResults, NetworkStudy, count_outcomes

RECORD = "cifar10.csv"
_README_SECTION = re.compile(r"(?<=<!-- published -->\n).*?(?=<!-- /published -->)", re.DOTALL)


class PublishedResult(Result):
    """A file in published/runs/. It has the run's distances, because the weights are too large to keep in git."""

    distances: list[Distance]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One run in cifar10.csv. What was not recorded is empty."""

    study: str
    potential: str
    seed: int
    epochs: float | None = None
    train_accuracy: float | None = None
    test_accuracy: float | None = None
    seconds: float | None = None
    device: str
    commit: str
    status: str = "not recorded"
    together: int | None = None  # how many runs shared the device


def read_rows(file: Path) -> list[Row]:
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
    return [
        validated(Row, {key: text for key, text in row.items() if text}, str(file)) for row in csv.DictReader(lines)
    ]


def committed_tables(study: NetworkStudy) -> list[Table]:
    """The record that comes with mirrorlab, for a report whose own runs are on other images."""
    tables = [record_table(rows, study)] if (rows := read_rows(HOME / "published" / RECORD)) else []
    return [table._replace(note=f"Not from this run. {table.note}") for table in tables]


def record_table(rows: list[Row], study: NetworkStudy) -> Table:
    """Each potential's mean test accuracy under each recipe, beside the published one."""
    recipes = list(dict.fromkeys(row.study for row in rows))
    body: list[list[Cell]] = [
        [
            name,
            Number(potential.published_accuracy, ".2f"),
            *(_accuracy([row for row in rows if (row.study, row.potential) == (recipe, name)]) for recipe in recipes),
        ]
        for name, potential in study.potentials.items()
    ]
    devices, commits = (listed(dict.fromkeys(each)) for each in zip(*((r.device, r.commit) for r in rows), strict=True))
    note = f"mirrorlab's committed test accuracies (%) on {PUBLISHED_IMAGES} ({devices}, commit {commits})."
    note += " Only study=paper follows the published recipe."
    if shared := sum((row.together or 1) > 1 for row in rows):
        note += f" {shared} of the runs shared the device."
    return Table("cifar10", ["Potential", "Sahoo (2020)", *(f"study={recipe}" for recipe in recipes)], body, note)


def _accuracy(rows: list[Row]) -> Cell:
    statuses = [row.status for row in rows]
    mean = pool(row.test_accuracy for row in rows if row.test_accuracy is not None)
    if mean.mean is None:
        return count_outcomes(statuses)
    if set(statuses) != {FITTED}:
        return Number(mean.mean, ".2f", flag=count_outcomes(statuses))
    return Mean.of(mean, ".2f") if mean.interval else Number(mean.mean, ".2f", flag="one run")


def read_published(folder: Path, study: NetworkStudy) -> NetworkResults | None:
    """The runs of one study that are there so far."""
    runs = [PublishedResult.read(file) for file in sorted((folder / "runs").glob(f"{study.study}-*.json"))]
    return NetworkResults(study, runs, [row for run in runs for row in run.distances]) if runs else None


def write_published(studies: list[NetworkResults], folder: Path, readme: Path) -> None:
    """A row of the record that has no file in runs/ stays until a run of its study, potential and seed replaces it."""
    rows = [*read_rows(folder / RECORD), *(_row(run) for results in studies for run in results.networks)]
    latest = list({(row.study, row.potential, row.seed): row for row in rows}.values())
    write_csv(folder / RECORD, [field.name for field in fields(Row)], map(astuple, latest))

    table = record_table(latest, studies[0].study)
    paragraphs = [table.note, table.markdown(), table.footnote]
    for results in studies:
        write_model(folder / f"{results.study.study}-summary.json", summarize(Results(results)))
        paragraphs += _markdown(results)
    plate, figure = weights.weights_plate(studies[0]), folder / "weights.png"
    name_changes(plate.figure, studies[0].changes)
    save_figure(plate.figure, figure)
    paragraphs += [f"![The networks' weights]({figure.relative_to(readme.parent).as_posix()})", plate.caption]

    text, found = _README_SECTION.subn(
        lambda _: "\n\n".join(filter(None, paragraphs)) + "\n", readme.read_text(encoding="utf-8")
    )
    if not found:
        raise InputError(f"{readme} has lost its <!-- published --> section")
    write_text(readme, text)


def _markdown(results: NetworkResults) -> list[str]:
    devices = listed(dict.fromkeys(f"{run.device} in {run.precision}" for run in results.networks))
    changes = f", with {listed(results.changes)}" if results.changes else ""
    training = accuracy.training_table(results)
    paragraphs = [f"**`study={results.study.study}`** on {results.study.images}{changes}, {devices}:"]
    paragraphs += [training.markdown(), training.note, *results.problems()]
    if results.study.study == "paper":
        paragraphs.append(f"Does linf generalize best? {generalization.answer(results)}")
        paragraphs.append(generalization.differences_table(results).markdown())
        paragraphs.append(f"Is the solution the nearest interpolator? {nearest.tabulate(results).verdict}")
    return paragraphs


def _row(run: Result) -> Row:
    metrics = run.metrics
    train = metrics.clean_train_accuracy if run.config.train.fit_on == "clean" else metrics.running_train_accuracy
    return Row(
        study=run.config.study,
        potential=run.config.potential.name,
        seed=run.seed,
        epochs=round(metrics.epochs, 2),
        train_accuracy=train and round(train, 3),
        test_accuracy=metrics.test_accuracy and round(metrics.test_accuracy, 2),
        seconds=round(metrics.seconds, 1),
        device=run.device,
        commit=run.code_version,
        status=run.status,
        together=run.together,
    )
