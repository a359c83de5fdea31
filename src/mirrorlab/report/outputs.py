"""Write the summary, the figures, the curves for DVC and the one-file page."""

import base64
import csv
import io
from importlib.resources import files
from pathlib import Path

import jinja2

from mirrorlab.files import Record, replacing, write_json, write_text
from mirrorlab.report import tables
from mirrorlab.report.linear_figures import linear_plates
from mirrorlab.report.network_figures import network_plates
from mirrorlab.report.parts import Plate
from mirrorlab.report.results import Results
from mirrorlab.report.summary import headline, summarize


def write_outputs(results: Results, folder: Path) -> list[Path]:
    """Returns the figures' files."""
    summary = summarize(results)
    write_json(folder / "summary.json", summary)
    write_json(folder / "metrics.json", headline(summary))
    _write_curves(results, folder / "plots")

    plates = linear_plates(results) + network_plates(results)
    figures = [save_figure(plate, folder / "figures" / f"{plate.name}.png") for plate in plates]
    shown = {
        plate.name: {"png": base64.b64encode(file.read_bytes()).decode(), "caption": plate.caption}
        for plate, file in zip(plates, figures, strict=True)
    }
    source = files("mirrorlab.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    write_text(
        folder / "report.html",
        template.render(results=results, summary=summary, figures=shown, tables=tables),
    )
    return figures


def save_figure(plate: Plate, path: Path) -> Path:
    with replacing(path) as scratch:
        plate.figure.savefig(scratch, metadata={"Software": None})
    return path


def write_csv(path: Path, columns: list[str], rows: list[Record]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def _write_curves(results: Results, folder: Path) -> None:
    """Long tables, so that dvc.yaml need not name the potentials. Each has the first seed or the compared n."""
    networks = [
        {"potential": name, **row} for name in results.names for run in results.runs(name)[:1] for row in run["curve"]
    ]
    write_csv(folder / "networks.csv", ["potential", "epoch", "loss", "running_accuracy"], networks)
    linear = [
        {"potential": name, **row}
        for name in results.linear
        for row in results.cell(name, results.compared_samples)["curve"]
        if row["iteration"] and row["loss"]  # a log axis can't show 0
    ]
    write_csv(folder / "linear.csv", ["potential", "iteration", "loss"], linear)
