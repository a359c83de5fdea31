"""The study's numbers as plain data. The tables are made from this, so the two can't disagree."""

import statistics

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.claims import all_claims
from mirrorlab.stats import interval
from mirrorlab.studies.networks.generalization import compare
from mirrorlab.studies.networks.nearest import tabulate
from mirrorlab.studies.networks.optimizers import compare_optimizers
from mirrorlab.studies.networks.results import Results


def summarize(results: Results) -> Record:
    first = results.networks[0]
    return {
        "study": results.study["study"],
        **{key: first[key] for key in ("data", "data_hash", "held_out", "parameters")},
        "departures": results.departures,
        "scaled": results.recipe["scaled"],
        "problems": results.problems(),
        "networks": {name: _networks(results, name) for name in results.names},
        "generalization": compare(results),
        "nearest": tabulate(results),
        "optimizers": compare_optimizers(results),
        "claims": all_claims(results.studies),
        "studies": {
            name: [{key: run[key] for key in ("name", "status", "params", "metrics")} for run in result["runs"]]
            for name, result in results.studies.items()
        },
        "linear": {
            name: [{key: c[key] for key in ("samples", "ratio", "lr", "status")} | c["metrics"] for c in sweep["cells"]]
            for name, sweep in results.linear.items()
        },
    }


def _networks(results: Results, name: str) -> Record:
    runs, finite, entry = results.runs(name), results.finite_runs(name), results.study["potentials"][name]
    outcomes = [run["status"] for run in runs]
    metrics = finite[0]["metrics"] if finite else {}
    shown = ("seed", "status", "device", "precision", "together", "code_version")
    return {
        **{key: value for key, value in entry.items() if key not in ("name", "published_accuracy")},
        "train": runs[0]["config"]["train"] if runs else None,
        "outcome": ", ".join(f"{outcomes.count(kind)} {kind}" for kind in sorted(set(outcomes))) or "not run",
        "fitted": outcomes.count(FITTED),
        "mean": {key: statistics.fmean(run["metrics"][key] for run in finite) for key in metrics},
        "interval": interval([results.accuracy(run) for run in finite], least_deviation=results.one_image),
        "published": results.published(name),
        "pruning": results.pruning(name),
        "runs": [{key: run[key] for key in shown} | run["metrics"] for run in runs],
    }


def headline(summary: Record) -> Record:
    """Few enough values for `dvc metrics show` to fit a terminal."""
    key, networks = f"{summary['held_out']}_accuracy", summary["networks"]
    fitted, total = (
        sum(n["fitted"] for n in networks.values()),
        sum(len(n["runs"]) for n in networks.values()),
    )
    return {
        "study": summary["study"] + " (changed)" * bool(summary["departures"]),
        "data": summary["data"],
        "potential": "scaled" if summary["scaled"] else "plain",
        "fitted": f"{fitted} of {total}",
        "claims_hold": f"{sum(claim['holds'] for claim in summary['claims'])} of {len(summary['claims'])}",
        key: {name: round(n["mean"][key], 2) if n["mean"] else n["outcome"] for name, n in networks.items()},
    }
