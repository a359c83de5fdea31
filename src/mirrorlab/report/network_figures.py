"""Learning curves, |w| histograms and pruning curves of the networks."""

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.drawing import colour, grid, mark_empty
from mirrorlab.report.parts import Plate
from mirrorlab.report.results import Results
from mirrorlab.report.summary import mean_pruning

_KINDS = {"convolution": "convolutions", "batchnorm": "BatchNorm"}


def _heading(results: Results) -> str:
    return f"{results.model} on {results.study['images']}, study={results.study['study']}"


def curves_plate(results: Results) -> Plate:
    figure, [panels] = grid(1, 3, 3.4)
    figure.suptitle(_heading(results), fontsize=11)
    axes = {
        "loss": "training loss",
        "running_accuracy": "running training accuracy (%)",
        f"{results.held_out}_accuracy": f"{results.held_out} accuracy (%)",
    }
    for panel, (key, title) in zip(panels, axes.items(), strict=True):
        panel.set(xlabel="epoch", ylabel=title)
        panel.xaxis.get_major_locator().set_params(integer=True)
        for name in results.names:
            for index, run in enumerate(results.runs(name)):
                rows = [row for row in run["curve"] if key in row]
                panel.plot(
                    [row["epoch"] for row in rows],
                    [row[key] for row in rows],
                    "-" if run["status"] == FITTED else "--",
                    marker="." if len(rows) < 30 else "",
                    linewidth=1,
                    color=colour(name),
                    label=None if index else results.network_label(name),
                )
    if any(run["curve"] for run in results.networks):
        panels[0].set_yscale("log")
    panels[1].legend(frameon=False, fontsize=8)
    caption = (
        f"Training on {results.study['images']}, one line for each seed. Look for every potential to end at the same "
        f"training accuracy, so that any gap in {results.held_out} accuracy comes from which fit it found. "
        "Dashed runs did not fit."
    )
    return Plate("network_curves", figure, caption)


def _shares(histograms: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    counts = np.sum([histogram["counts"] for histogram in histograms], axis=0)
    low, high = histograms[0]["log10_range"]
    return 100 * counts / max(counts.sum(), 1), np.logspace(low, high, len(counts) + 1)


def _start_and_end(panel: Axes, runs: list[Record], kind: str, color: str) -> list[float]:
    """Draw both, and return the edges of the bins that are high enough to see."""
    visible: list[float] = []
    for moment, style in (
        ("final", {"fill": True, "color": color}),
        ("start", {"color": "0.25", "linewidth": 0.8}),
    ):
        shares, edges = _shares([run["histograms"][moment][kind] for run in runs])
        panel.stairs(shares, edges, label=moment, **style)  # type: ignore[arg-type]
        visible += edges[:-1][shares > 0.1].tolist()
    return visible


def weights_plate(results: Results) -> Plate:
    figure, panels = grid(len(_KINDS), len(results.names), 4.6, sharex="row", sharey="row")
    figure.suptitle(_heading(results), fontsize=11)
    for row, (kind, title) in zip(panels, _KINDS.items(), strict=True):
        row[0].set_ylabel(f"{title} (%)")
        visible = []
        for panel, name in zip(row, results.names, strict=True):
            panel.set(xscale="log", xlabel="|w|")
            panel.tick_params(which="minor", labelbottom=False)
            if runs := results.finite_runs(name):
                visible += _start_and_end(panel, runs, kind, colour(name))
            else:
                mark_empty(panel, "diverged" if results.runs(name) else "not run")
        row[0].set_xlim(min(visible, default=1) / 10, max(visible, default=1) * 10)
    for panel, name in zip(panels[0], results.names, strict=True):
        panel.set_title(results.network_label(name), fontsize=10)
        if results.finite_runs(name):
            panel.legend(frameon=False, fontsize=8, loc="upper left")
    caption = (
        f"The networks' |w| on {results.study['images']}, over all seeds, on a log axis. The outline is the start. "
        "Look for small q to spread weights toward zero and for large q to empty the left side. Where the filled "
        "shape matches the outline, training barely changed the sizes."
    )
    return Plate("network_weights", figure, caption)


def pruning_plate(results: Results) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.4)
    figure.suptitle(_heading(results), fontsize=11)
    for name in results.names:
        if rows := mean_pruning(results.finite_runs(name)):
            percents, accuracies = [row["percent"] for row in rows], [row["accuracy"] for row in rows]
            panel.plot(
                percents,
                accuracies,
                marker="o",
                color=colour(name),
                label=results.network_label(name),
            )
    panel.set(xlabel="convolution weights set to zero (%)", ylabel=f"{results.held_out} accuracy (%)")
    if panel.lines:
        panel.legend(frameon=False)
    else:
        mark_empty(panel)
    caption = (
        f"Accuracy on {results.study['images']} after the smallest convolution weights of the whole network are set to "
        "zero, with no retraining (mean over seeds). A curve that stays flat for longer has a sparser solution."
    )
    return Plate("network_pruning", figure, caption)
