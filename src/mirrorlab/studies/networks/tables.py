"""The report's tables as text, for the page and for Markdown."""

from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.report.cells import number, span
from mirrorlab.report.parts import Table
from mirrorlab.studies.networks.generalization import CLAIMED_BEST
from mirrorlab.studies.networks.results import Results


def accuracy_table(results: Results, summary: Record) -> Table:
    held = summary["held_out"]
    header = ["Potential", "Runs", "Epochs", "Train, running (%)", "Train, clean (%)"]
    header += [f"{held.capitalize()} (%)", "95% interval", "Seconds"]
    published = any(entry["published"] for entry in summary["networks"].values())
    rows = []
    for name, entry in summary["networks"].items():
        mean = entry["mean"].get
        accuracies = [number(mean(f"{key}_accuracy"), ".2f") for key in ("running_train", "clean_train", held)]
        bounds = entry["interval"] and [max(entry["interval"][0], 0), min(entry["interval"][1], 100)]
        row = [results.network_label(name), entry["outcome"], number(mean("epochs"), ".1f"), *accuracies]
        row += [span(bounds), number(mean("seconds"), ".1f")]
        rows.append(row + [number(entry["published"], ".2f")] * published)
    return Table("accuracy", header + ["Published (%)"] * published, rows)


def differences_table(summary: Record) -> Table:
    header = ["Difference", "Paired seeds", "Mean (points)", "Interval", "Smallest detectable", "Finding"]
    rows = [
        [
            f"{CLAIMED_BEST} − {row['against']}",
            str(row["pairs"]),
            number(row["mean"], "+.2f"),
            span(row["interval"], "+.2f"),
            number(row["detectable"], ".2f"),
            row["finding"],
        ]
        for row in summary["generalization"]["differences"]
    ]
    return Table("differences", header, rows)


def distance_table(name: str, rows: list[Record], column: str, rivals: str) -> Table:
    """`column` has a {} for the potential or start that a column's run used. A star marks the row's own run."""
    findings = {True: "yes", False: "no", None: "not tested"}
    body = [
        [
            row["under"],
            str(row["start"]),
            *("* " * (key == row["own"]) + number(value, ".3e") for key, value in row["distances"].items()),
            findings[row["holds"]],
        ]
        for row in rows
    ]
    header = ["ψ", "Start", *(column.format(key) for key in rows[0]["distances"]), "Own run nearest?"]
    return Table(name, header, body, f"Distances from the row's start, against runs with other {rivals}.")


def linear_table(results: Results) -> Table:
    def text(cell: Record) -> str:
        if cell["status"] == DIVERGED:
            return DIVERGED
        return f"{'† ' * (cell['status'] != FITTED)}{cell['metrics']['final_loss']:.1e}"

    counts = results.sample_counts
    rows = [[results.label(name), *(text(results.cell(name, n)) for n in counts)] for name in results.names]
    return Table("linear_losses", ["Potential", *(f"n = {n}" for n in counts)], rows)
