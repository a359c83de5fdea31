"""Write the pipeline's summary, its curves for DVC, and its page."""

from pathlib import Path

from mirrorlab.app.overview.summary import headline, summarize
from mirrorlab.files import Record, write_json
from mirrorlab.report.claims import claims_sections, study_section
from mirrorlab.report.page import write_page
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.studies.networks import section as published_sections
from mirrorlab.studies.networks.optimizers import optimizers_section
from mirrorlab.studies.networks.results import Results


def write_outputs(results: Results, folder: Path) -> None:
    summary = summarize(results)
    write_json(folder / "summary.json", summary)
    write_json(folder / "metrics.json", headline(summary))
    _write_curves(results, folder / "plots")

    sections = [
        *([published_sections.linear_section(results)] if results.linear else []),
        *(study_section(name, result) for name, result in results.studies.items()),
        *published_sections.network_sections(results, summary),
        *([optimizers_section(results, summary)] if results.rivals else []),
        *claims_sections(results.studies),
        published_sections.provenance(results, summary),
    ]
    changes = [f"Changed from study={summary['study']}: {', '.join(results.departures)}."] * bool(results.departures)
    title, intro = "Which perfect fit does each potential find?", published_sections.introduction(results, summary)
    write_page(folder / "report.html", title, intro, sections, problems=changes + summary["problems"])


def _write_curves(results: Results, folder: Path) -> None:
    """Long tables, so that dvc.yaml need not name the potentials. Each has the first seed or the compared n."""

    def write(file: str, keys: list[str], curves: dict[str, list[Record]]) -> None:
        rows = [[name, *(row[key] for key in keys)] for name, curve in curves.items() for row in curve]
        write_csv(folder / file, ["potential", *keys], rows)

    networks = {name: run["curve"] for name in results.names for run in results.runs(name)[:1]}
    write("networks.csv", ["epoch", "loss", "running_accuracy"], networks)
    linear = {name: results.cell(name, results.compared_samples)["curve"] for name in results.linear}
    # A log axis can't show 0.
    positive = {name: [row for row in curve if row["iteration"] and row["loss"]] for name, curve in linear.items()}
    write("linear.csv", ["iteration", "loss"], positive)
