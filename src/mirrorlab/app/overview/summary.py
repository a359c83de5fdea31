"""The report's numbers as files: summary.json, and the metrics and curves that DVC shows."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from mirrorlab.app.overview import Results
from mirrorlab.files import write_model
from mirrorlab.report.claims import count_claims, tally
from mirrorlab.report.spreadsheet import write_csv
from mirrorlab.stats import Estimate
from mirrorlab.studies.linear_sweep import SweepRun
from mirrorlab.studies.networks.questions import generalization, nearest, optimizers
from mirrorlab.studies.networks.results import NetworkResults, Runs


def write_summary(results: Results, folder: Path) -> None:
    write_model(folder / "summary.json", summarize(results))
    write_model(folder / "metrics.json", _metrics(results))
    _write_curves(results, folder / "plots")


def summarize(results: Results) -> dict[str, object]:
    """docs/pipeline.md explains each key."""
    networks, claims = results.networks, results.claims
    sweeps = results.linear.sweeps if results.linear else {}
    return {
        "claim_counts": {kind.name.lower(): counts for kind, counts in count_claims(claims).items()},
        "study": networks.study.study,
        **networks.networks[0].model_dump(include={"data", "data_hash", "held_out", "parameters"}),
        "departures": networks.changes,
        "scaled": networks.recipe.scaled,
        "problems": results.problems(),
        "networks": {name: _potential(networks, name) for name in networks.names},
        "generalization": generalization.compare(networks),
        "nearest": nearest.tabulate(networks),
        "optimizers": {name: _optimizer(*found) for name, found in optimizers.compared(networks).items()},
        "claims": [{"study": study, **asdict(claim)} for study, found in claims.items() for claim in found],
        "studies": {
            name: [
                {"name": run.name, "status": run.status, "params": run.params, "metrics": run.metrics}
                for run in result.runs
            ]
            for name, result in results.studies.items()
        },
        "linear": {name: _cells(sweep.cells) for name, sweep in sweeps.items()},
    }


def _potential(results: NetworkResults, name: str) -> dict[str, object]:
    runs = results.runs(name)
    metrics = next((run.metrics.model_dump() for run in runs.finite), {})
    shown = {"seed", "status", "device", "precision", "together", "code_version"}
    return {
        **results.study.potentials[name].model_dump(exclude={"name", "published_accuracy"}),
        "train": runs[0].config.train if runs else None,
        "outcome": runs.outcome,
        "fitted": len(runs.fitted),
        "mean": {key: runs.metric(key).mean for key in metrics},
        "interval": runs.accuracy.interval,
        "published": results.published(name),
        "percent_zeros": runs.percent_zeros.mean,
        "pruning": runs.pruning,
        "runs": [run.model_dump(include=shown) | run.metrics.model_dump() for run in runs],
    }


def _optimizer(runs: Runs, gap: Estimate) -> dict[str, object]:
    counts = {"lr": runs[0].config.train.lr, "runs": len(runs), "fitted": len(runs.fitted)}
    means = {"epochs": runs.metric("epochs").mean, "accuracy": runs.accuracy.mean}
    return {**counts, **means, "pairs": gap.count, "gap": gap.mean, "gap_interval": gap.interval}


def _cells(cells: Sequence[SweepRun]) -> list[dict[str, object]]:
    return [{"samples": c.samples, "ratio": c.ratio, "lr": c.lr, "status": c.status, **c.metrics} for c in cells]


def _metrics(results: Results) -> dict[str, object]:
    """Few enough values for `dvc metrics show` to fit a terminal."""
    networks = results.networks

    def accuracy(name: str) -> float | str:
        mean = (runs := networks.runs(name)).accuracy.mean
        return runs.outcome if mean is None else round(mean, 2)

    return {
        "claims": {kind.name.lower(): tally(counts) for kind, counts in count_claims(results.claims).items()},
        "study": networks.study.study + (" (changed)" if networks.changes else ""),
        "data": networks.study.images,
        "potential": "scaled" if networks.recipe.scaled else "plain",
        "fitted": f"{len(Runs(networks.networks).fitted)} of {len(networks.networks)}",
        f"{networks.held_out}_accuracy": {name: accuracy(name) for name in networks.names},
    }


def _write_curves(results: Results, folder: Path) -> None:
    """Long tables, so that dvc.yaml need not name the potentials. Each has the first seed or the compared n."""
    firsts = {name: run for name in results.networks.names for run in results.networks.runs(name)[:1]}
    epochs = [[name, row.epoch, row.loss, row.running_accuracy] for name, run in firsts.items() for row in run.curve]
    write_csv(folder / "networks.csv", ["potential", "epoch", "loss", "running_accuracy"], epochs)
    cells = results.linear.compared if results.linear else {}
    points = [[name, point.iteration, point.loss] for name, cell in cells.items() for point in cell.curve]
    # A log axis can't show 0.
    write_csv(folder / "linear.csv", ["potential", "iteration", "loss"], filter(all, points))
