"""Do adaptive optimizers give networks that generalize worse than SGD's?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from mirrorlab.deep.result import Result
from mirrorlab.findings import GISELSSON, Claim, Kind, Verdict
from mirrorlab.report.cells import Cell, Mean, Number
from mirrorlab.report.drawing import BLACK, BROWN, GREY, colour
from mirrorlab.report.parts import Section, Table
from mirrorlab.stats import Estimate, Relation
from mirrorlab.studies.networks.accuracy import curves_plate
from mirrorlab.studies.networks.results import (
    NetworkResults,
    accuracy_gap,
    fitted,
    mean_accuracy,
    mean_metric,
    percent_zeros,
)

SGD = "l2"


@dataclass(frozen=True)
class OptimizerSummary:
    """Means over the runs that fit, and the gap in accuracy to SGD over the seeds on which both fit."""

    lr: float
    runs: int
    fitted: int
    epochs: float | None
    accuracy: float | None
    pairs: int
    gap: float | None
    gap_interval: tuple[float, float] | None


def compare_optimizers(results: NetworkResults) -> dict[str, OptimizerSummary]:
    gaps, summaries = _gaps(results), {}
    for name, runs in _everyone(results).items():
        good, gap = fitted(runs), gaps.get(name, Estimate(None, None))
        means = mean_metric(good, "epochs").mean, mean_accuracy(good).mean
        lr = runs[0].config.train.lr
        summaries[name] = OptimizerSummary(lr, len(runs), len(good), *means, gap.count, gap.mean, gap.interval)
    return summaries


def claims(results: NetworkResults) -> list[Claim]:
    """It holds if some optimizer is clearly behind SGD, and fails if all are clearly ahead."""
    relations = {gap.relation for gap in _gaps(results).values()}
    if Relation.LOWER in relations:
        verdict = Verdict.HOLDS
    else:
        verdict = Verdict.FAILS if relations == {Relation.HIGHER} else Verdict.NOT_TESTED
    text = "Networks that adaptive optimizers train can generalize worse than SGD's"
    evidence = _finding(results) or "No other optimizer was run."
    return [Claim(text, kind=Kind.EMPIRICAL, source=GISELSSON, evidence=evidence, verdict=verdict)]


def section(results: NetworkResults) -> Section:
    header = [
        "Optimizer",
        "Rate",
        "Runs",
        "Fitted",
        "Epochs",
        f"{results.held_out.capitalize()} (%)",
        "Gap to SGD",
        "Zeros (%)",
    ]
    rows: list[list[Cell]] = [
        [
            _title(name),
            Number(entry.lr, "g"),
            entry.runs,
            entry.fitted,
            Number(entry.epochs, ".1f"),
            Number(entry.accuracy, ".2f"),
            Mean(entry.gap, entry.gap_interval, "+.2f"),
            Number(percent_zeros(fitted(_everyone(results)[name])).mean, ".2f"),
        ]
        for name, entry in compare_optimizers(results).items()
    ]
    note = (
        "The same network, starts, batches and stopping rule, so training accuracy is matched. Means are over the runs "
        "that fit. Gaps are in points, and their paired t intervals hold together with 95% confidence."
    )
    colours = cycle((BLACK, GREY, BROWN))
    series = [
        (_title(name), runs, colour(SGD) if name == SGD else next(colours)) for name, runs in _everyone(results).items()
    ]
    parts = (Table("optimizers", header, rows, note), curves_plate("optimizer_curves", results, series))
    return Section("Do adaptive optimizers give worse networks?", _finding(results), parts)


def _everyone(results: NetworkResults) -> dict[str, Sequence[Result]]:
    return {name: runs for name, runs in {SGD: results.runs(SGD), **results.baselines}.items() if runs}


def _gaps(results: NetworkResults) -> dict[str, Estimate]:
    sgd, baselines = results.runs(SGD), results.baselines
    return {name: accuracy_gap(runs, sgd, len(baselines)) for name, runs in baselines.items()}


def _title(name: str) -> str:
    return f"SGD ({SGD})" if name == SGD else name.capitalize()


def _finding(results: NetworkResults) -> str:
    sentences = []
    for name, gap in _gaps(results).items():
        subject, points = f"{_title(name)}'s {results.held_out} accuracy", f"{Number(gap.mean, '+.2f')} points"
        if gap.mean is None:
            sentences.append(f"{_title(name)} is not compared, as that needs a seed at which it and {SGD} both fit.")
        elif gap.interval is None:
            sentences.append(f"{subject} is {points} from SGD's, on too few seeds to judge.")
        else:
            sentences.append(f"{subject} is {gap.relation} SGD's ({points}).")
    return " ".join(sentences)
