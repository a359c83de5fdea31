"""Learning curves, |w| histograms and pruning curves of the networks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import listed
from mirrorlab.report.drawing import BLACK, colour, grid, mark_empty
from mirrorlab.report.parts import Plate
from mirrorlab.studies.networks.results import Results

_LEAST_ERROR = 0.01  # percent
_BINS_JOINED = 5
_FEWEST_WEIGHTS = 1000  # in a bin, or the ratio of two counts is mostly noise


def _heading(results: Results) -> str:
    return f"{results.model} on {results.study['images']}, study={results.study['study']}"


def training_plate(name: str, results: Results, series: Sequence[tuple[str, list[Record], str]]) -> Plate:
    """Each series is a label, its runs and a colour. Errors are on log axes, where the last few percent show."""
    figure, [panels] = grid(1, 3, 3.5)
    held = results.held_out
    axes = {"loss": "training loss", "running_accuracy": "training error (%)", f"{held}_accuracy": f"{held} error (%)"}
    for panel, (key, title) in zip(panels, axes.items(), strict=True):
        for _, runs, color in series:
            for run in runs:
                rows = [row for row in run["curve"] if row.get(key) is not None]
                values = [row[key] if key == "loss" else max(100 - row[key], _LEAST_ERROR) for row in rows]
                line = ("." if len(rows) < 30 else "") + ("-" if run["status"] == FITTED else "--")
                panel.plot([row["epoch"] for row in rows], values, line, linewidth=1, color=color)
        drawn = any(len(line.get_xydata()) for line in panel.lines)
        panel.set(xlabel="epoch", ylabel=title, yscale="log" if drawn else "linear")
        panel.xaxis.get_major_locator().set_params(integer=True)
        if not drawn:
            mark_empty(panel)
        if key != "loss":
            panel.yaxis.set_major_formatter("{x:g}")
    keys = [Line2D([], [], color=color, label=label) for label, _, color in series]
    figure.legend(handles=keys, title=_heading(results), loc="outside upper center", ncols=4, frameon=False)
    caption = (
        f"Training on {results.study['images']}, one line for each seed. Solid runs all met the same training target, "
        f"so a gap in {held} error comes from which fit they found, or from chance. Dashed runs did not fit. An error "
        f"of zero is drawn at {_LEAST_ERROR}%."
    )
    return Plate(name, figure, caption)


def curves_plate(results: Results) -> Plate:
    series = [(results.network_label(name), results.runs(name), colour(name)) for name in results.names]
    return training_plate("network_curves", results, series)


def _counts(runs: list[Record], moment: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
    histograms = [run["histograms"][moment][kind] for run in runs]
    counts = np.sum([histogram["counts"] for histogram in histograms], axis=0)
    low, high = histograms[0]["log10_range"]
    return counts, np.logspace(low, high, len(counts) + 1)


def _start_and_end(panel: Axes, runs: list[Record], kind: str, color: str) -> list[float]:
    """Draw both, and return the edges of the bins that are high enough to see."""
    visible: list[float] = []
    for moment, style in (("final", {"fill": True, "color": color}), ("start", {"color": BLACK, "linewidth": 0.8})):
        counts, edges = _counts(runs, moment, kind)
        shares = 100 * counts / max(counts.sum(), 1)
        panel.stairs(shares, edges, **style)  # type: ignore[arg-type]
        visible += edges[:-1][shares > 0.1].tolist()
    return visible


def _change(panel: Axes, runs: list[Record], kind: str, color: str) -> list[float]:
    """Each bin's final count over its first, which shows what is too slight to see in the histograms."""
    (start, edges), (final, _) = (_counts(runs, moment, kind) for moment in ("start", "final"))
    # Wider bins hide the steps that each layer's uniform start leaves in the histogram.
    firsts = np.arange(0, len(start), _BINS_JOINED)
    start, final, edges = np.add.reduceat(start, firsts), np.add.reduceat(final, firsts), edges[[*firsts, -1]]
    full = start >= _FEWEST_WEIGHTS
    panel.axhline(1, color=BLACK, linewidth=0.8)
    panel.plot(np.sqrt(edges[:-1] * edges[1:])[full], final[full] / start[full], ".-", color=color)
    return edges[:-1][full].tolist()


def _small_weights(runs: list[Record]) -> float:
    """How many convolution weights end among the sizes of the start's smallest tenth, for each that began there."""
    start, final = (_counts(runs, moment, "convolution")[0].cumsum() for moment in ("start", "final"))
    edge = np.searchsorted(start, start[-1] / 10)
    return final[edge] / start[edge] if start[edge] else 0


def weights_plate(results: Results) -> Plate:
    rows = (
        ("convolution", "convolutions (%)", _start_and_end),
        ("convolution", "final / start", _change),
        ("batchnorm", "BatchNorm (%)", _start_and_end),
    )
    figure, panels = grid(len(rows), len(results.names), 6.2, sharex="row", sharey="row")
    figure.suptitle(_heading(results), fontsize=11)
    finite = {name: runs for name in results.names if (runs := results.finite_runs(name))}
    for row, (kind, title, draw) in zip(panels, rows, strict=True):
        row[0].set_ylabel(title)
        visible = []
        for panel, name in zip(row, results.names, strict=True):
            panel.set(xscale="log", xlabel="|w|")
            panel.tick_params(which="minor", labelbottom=False)
            if name in finite:
                visible += draw(panel, finite[name], kind, colour(name))
            else:
                mark_empty(panel, "diverged" if results.runs(name) else "not run")
        row[0].set_xlim(min(visible, default=1) / 10, max(visible, default=1) * 10)
    for panel, name in zip(panels[0], results.names, strict=True):
        panel.set_title(results.network_label(name), fontsize=10)
    small = [f"{ratio:.2f} under {name}" for name, runs in finite.items() if (ratio := _small_weights(runs))]
    caption = (
        f"The sizes of the networks' weights on {results.study['images']}, over all seeds. The outline is the start, "
        "and final / start divides the convolutions' filled shape by it."
    )
    caption += f" For the smallest tenth of the starting sizes, that ratio is {listed(small)}." * bool(small)
    return Plate("network_weights", figure, caption)


def pruning_plate(results: Results) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.4)
    figure.suptitle(_heading(results), fontsize=11)
    for name in results.names:
        if rows := results.pruning(name):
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
        mark_empty(panel, "no network was pruned")
    caption = (
        f"Accuracy on {results.study['images']} after the smallest convolution weights of the whole network are set to "
        "zero, with no retraining (mean over seeds). A curve that stays flat for longer relies on fewer weights."
    )
    return Plate("network_pruning", figure, caption)
