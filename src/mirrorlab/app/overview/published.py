"""The committed record of the CIFAR-10 runs: one table, and the README's section made from it."""

import re
from pathlib import Path

from mirrorlab.app.overview.summary import summarize
from mirrorlab.errors import InputError
from mirrorlab.files import Record, read_json, write_json, write_text
from mirrorlab.outcome import DIVERGED
from mirrorlab.report.export import save_figure
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.studies.networks import tables
from mirrorlab.studies.networks.figures import weights_plate
from mirrorlab.studies.networks.results import Results

COLUMNS = ["study", "potential", "seed", "epochs", "train_accuracy", "test_accuracy", "seconds", "device", "commit"]
_SECTION = re.compile(r"(?<=<!-- published -->\n).*?(?=<!-- /published -->)", re.DOTALL)


def read_published(folder: Path, study: Record) -> Results | None:
    """The runs of one study that are there so far."""
    runs = [read_json(file) for file in sorted((folder / "runs").glob(f"{study['study']}-*.json"))]
    return Results(study, runs, [row for run in runs for row in run["distances"]]) if runs else None


def write_published(studies: list[Results], folder: Path, readme: Path) -> None:
    rows = [_row(run) for results in studies for run in results.networks]
    write_csv(folder / "cifar10.csv", COLUMNS, [[row.get(key) for key in COLUMNS] for row in rows])
    parts = []
    for results in studies:
        name, summary = results.study["study"], summarize(results)
        write_json(folder / f"{name}-summary.json", summary)
        parts += [_heading(results), tables.accuracy_table(results, summary).markdown(), *summary["problems"]]
        if name == "paper":
            parts.append(f"Does linf generalize best? {summary['generalization']['verdict']}")
            parts.append(tables.differences_table(summary).markdown())
            parts.append(f"Is the solution the nearest interpolator? {summary['nearest']['verdict']}")
    plate = weights_plate(studies[0])
    figure = folder / "weights.png"
    save_figure(plate.figure, figure)
    parts += [f"![The networks' weights]({figure.relative_to(readme.parent).as_posix()})", plate.caption]

    text, found = _SECTION.subn(lambda _: "\n\n".join(parts) + "\n", readme.read_text(encoding="utf-8"))
    if not found:
        raise InputError(f"{readme} has lost its <!-- published --> section")
    write_text(readme, text)


def _heading(results: Results) -> str:
    devices = ", ".join(sorted({f"{run['device']} in {run['precision']}" for run in results.networks}))
    changes = "".join(f" train.{change}" for change in results.departures)
    return f"**`study={results.study['study']}{changes}`** on {results.study['images']}, {devices}:"


def _row(run: Record) -> Record:
    config, metrics = run["config"], run["metrics"]
    row = {
        "study": config["study"],
        "potential": config["potential"]["name"],
        "seed": run["seed"],
        "epochs": f"{metrics['epochs']:g}",
        "seconds": f"{metrics['seconds']:.1f}",
        "device": run["device"],
        "commit": run["code_version"],
    }
    if run["status"] != DIVERGED:
        row["train_accuracy"] = f"{metrics[config['train']['fit_on'] + '_train_accuracy']:.3f}"
        row["test_accuracy"] = f"{metrics['test_accuracy']:.2f}"
    return row
