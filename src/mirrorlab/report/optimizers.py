"""Do adaptive optimizers give networks that generalize worse than SGD's?"""

import statistics

from mirrorlab.files import Record
from mirrorlab.intervals import ALPHA, interval
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.report.cells import number, span
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.results import Results
from mirrorlab.report.spread import verdict

SGD = "l2"
_STYLES = (("0.1", "s"), ("0.55", "^"), ("0.3", "D"))


def compare_optimizers(results: Results) -> Record:
    """Each optimizer's means, and its gap to SGD over the seeds at which both fit."""
    everyone = {SGD: results.runs(SGD), **results.rivals}
    sgd = {run["seed"]: results.accuracy(run) for run in everyone[SGD] if run["status"] == FITTED}
    summary = {}
    for name, runs in everyone.items():
        if not runs:
            continue
        fitted = [run for run in runs if run["status"] == FITTED]
        gaps = [results.accuracy(run) - sgd[run["seed"]] for run in fitted if run["seed"] in sgd and name != SGD]
        summary[name] = {
            "lr": runs[0]["config"]["train"]["lr"],
            "runs": len(runs),
            "fitted": len(fitted),
            "epochs": statistics.fmean(run["metrics"]["epochs"] for run in fitted) if fitted else None,
            "accuracy": statistics.fmean(map(results.accuracy, fitted)) if fitted else None,
            "gap": statistics.fmean(gaps) if gaps else None,
            "gap_interval": interval(gaps, ALPHA / max(len(results.rivals), 1), results.one_image),
        }
    return summary


def optimizers_section(results: Results, summary: Record) -> Section:
    held, entries = results.held_out, summary["optimizers"]
    header = ["Optimizer", "Rate", "Fitted", "Epochs", f"{held.capitalize()} (%)", "Gap to SGD (points)", "Interval"]
    rows = [
        [
            _title(name),
            f"{entry['lr']:g}",
            f"{entry['fitted']} of {entry['runs']}",
            number(entry["epochs"], ".1f"),
            number(entry["accuracy"], ".2f"),
            number(entry["gap"], "+.2f"),
            span(entry["gap_interval"], "+.2f"),
        ]
        for name, entry in entries.items()
    ]
    note = (
        "The same network, starts, batches and stopping rule, so training accuracy is matched. Means are over the runs "
        "that fit. The paired t intervals hold together with 95% confidence."
    )
    finding = " ".join(_outcome(name, entries[name], held) for name in results.rivals)
    parts = (Table("optimizers", header, rows, note), _curves(results))
    return Section("Do adaptive optimizers give worse networks?", finding, parts)


def _title(name: str) -> str:
    return f"SGD ({SGD})" if name == SGD else name.capitalize()


def _outcome(name: str, entry: Record, held: str) -> str:
    if entry["gap"] is None:
        return f"{_title(name)} is not compared, as that needs a seed at which it and {SGD} both fit."
    relation = verdict(entry["gap_interval"])
    return f"{_title(name)}'s {held} accuracy is {relation} SGD's ({entry['gap']:+.2f} points)."


def _curves(results: Results) -> Plate:
    figure, [[left, right]] = grid(1, 2, 3.4)
    styles = {SGD: (colour(SGD), "o")} | {name: _STYLES[i % len(_STYLES)] for i, name in enumerate(results.rivals)}
    for name, runs in {SGD: results.runs(SGD), **results.rivals}.items():
        color, marker = styles[name]
        for index, run in enumerate(run for run in runs if run["status"] != DIVERGED):
            style = {"color": color, "linewidth": 1, "linestyle": "-" if run["status"] == FITTED else "--"}
            style |= {"marker": marker if len(run["curve"]) < 30 else "", "markersize": 4}
            for panel, key in ((left, "loss"), (right, f"{results.held_out}_accuracy")):
                rows = [row for row in run["curve"] if key in row]
                values = [row[key] if panel is left else max(100 - row[key], results.one_image / 2) for row in rows]
                panel.plot([row["epoch"] for row in rows], values, label=None if index else _title(name), **style)
    for panel, title in ((left, "training loss"), (right, f"{results.held_out} error (%)")):
        panel.set(xlabel="epoch", ylabel=title, yscale="log" if panel.lines else "linear")
    if left.lines:
        left.legend(frameon=False)
    caption = f"Training on {results.study['images']} by optimizer, one line for each seed. Dashed runs did not fit."
    return Plate("optimizer_curves", figure, caption)
