"""The committed record of the CIFAR-10 runs, in published/cifar10.csv."""

import csv
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.app.paths import HOME
from mirrorlab.errors import validated
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.parts import Table
from mirrorlab.stats import pool
from mirrorlab.studies.networks.results import PUBLISHED_IMAGES, NetworkStudy, count_outcomes

RECORD = "cifar10.csv"


@dataclass(frozen=True, kw_only=True)
class PublishedRow:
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


def read_rows(file: Path) -> list[PublishedRow]:
    lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
    return [
        validated(PublishedRow, {key: text for key, text in row.items() if text}, str(file))
        for row in csv.DictReader(lines)
    ]


def committed_tables(study: NetworkStudy) -> list[Table]:
    """The record that comes with mirrorlab, for a report whose own runs are on other images."""
    tables = [record_table(rows, study)] if (rows := read_rows(HOME / "published" / RECORD)) else []
    return [table._replace(note=f"Not from this run. {table.note}") for table in tables]


def record_table(rows: list[PublishedRow], study: NetworkStudy) -> Table:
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


def _accuracy(rows: list[PublishedRow]) -> Cell:
    statuses = [row.status for row in rows]
    mean = pool(row.test_accuracy for row in rows if row.test_accuracy is not None)
    if mean.mean is None:
        return count_outcomes(statuses)
    if set(statuses) != {FITTED}:
        return Number(mean.mean, ".2f", flag=count_outcomes(statuses))
    return Mean.of(mean, ".2f") if mean.interval else Number(mean.mean, ".2f", flag="one run")
