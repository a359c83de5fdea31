"""Do adaptive optimizers give networks that generalize worse than SGD's?"""

import statistics
from itertools import cycle

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import number, span
from mirrorlab.report.drawing import BLACK, BROWN, GREY, colour
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import verdict
from mirrorlab.stats import ALPHA, interval
from mirrorlab.studies.networks.figures import training_plate
from mirrorlab.studies.networks.generalization import FEWEST_SEEDS
from mirrorlab.studies.networks.results import Results

SGD = "l2"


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
            "pairs": len(gaps),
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
    gap = f"{number(entry['gap'], '+.2f')} points"
    if entry["pairs"] < FEWEST_SEEDS:
        return f"{_title(name)}'s {held} accuracy is {gap} from SGD's, on too few seeds to judge."
    return f"{_title(name)}'s {held} accuracy is {verdict(entry['gap_interval'])} SGD's ({gap})."


def _curves(results: Results) -> Plate:
    series = [(_title(SGD), results.runs(SGD), colour(SGD))] if results.runs(SGD) else []
    colours = cycle((BLACK, GREY, BROWN))
    series += [(_title(name), runs, next(colours)) for name, runs in results.rivals.items()]
    return training_plate("optimizer_curves", results, series)
