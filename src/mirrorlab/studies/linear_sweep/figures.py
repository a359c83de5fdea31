"""Learning curves and |w| histograms of the linear studies, by potential and by ratio."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.report.cells import listed
from mirrorlab.report.drawing import FAILURE, colour, grid, mark_empty, shade
from mirrorlab.report.parts import Plate
from mirrorlab.studies.networks.results import Results

_LOSS_FLOOR = 1e-32  # an exact fit has a loss of 0, which a log axis can't show
_LOSS = "‖Xw − y‖²"


def linear_plates(results: Results) -> list[Plate]:
    makers = (_weights_by_potential, _curves_by_potential, _curves_by_ratio, _weights_by_ratio)
    return [make(results) for make in makers]


def _curve(panel: Axes, cell: Record, label: str, color: Any) -> None:
    rows = cell["curve"][1:]
    steps, losses = [row["iteration"] for row in rows], [max(row["loss"], _LOSS_FLOOR) for row in rows]
    suffix = "" if cell["status"] == FITTED else f", {cell['status']}"
    panel.loglog(steps, losses, "-" if cell["status"] == FITTED else "--", label=label + suffix, color=color)


def _histogram(panel: Axes, cell: Record, color: Any) -> None:
    if cell["status"] == DIVERGED:
        mark_empty(panel)
        return
    sizes = np.abs(cell["weights"])
    counts, edges = np.histogram(sizes, 40, (0, sizes.max() or 1))
    panel.stairs(counts, edges, fill=True, color=color)
    panel.locator_params(nbins=3)
    if cell["status"] != FITTED:
        panel.text(1, 1, cell["status"], transform=panel.transAxes, ha="right", va="bottom", fontsize=9, color=FAILURE)


def near_zero(results: Results) -> str:
    """Each potential's share of weights below a tenth of their root mean square."""
    cells = {name: results.cell(name, results.compared_samples) for name in results.names}
    sizes = {name: np.abs(cell["weights"]) for name, cell in cells.items() if cell["status"] != DIVERGED}
    shares = [f"{np.mean(w < 0.1 * np.sqrt(np.mean(w**2))):.0%} under {name}" for name, w in sizes.items()]
    return listed(shares) if shares else "unknown, as all diverged"


def _ratio(cell: Record) -> str:
    return f"ν = {cell['ratio']:g}"


def _curves_by_potential(results: Results) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    cells = {name: results.cell(name, results.compared_samples) for name in results.names}
    for name, cell in cells.items():
        _curve(panel, cell, results.label(name), colour(name))
    panel.set(xlabel="iteration", ylabel=_LOSS)
    panel.legend(frameon=False)
    caption = (
        f"Learning curves by potential, at n = {results.compared_samples}. A solid curve has reached an exact fit, and "
        "a dashed one has not."
    )
    short = [name for name, cell in cells.items() if cell["status"] != FITTED]
    if any(results.study["potentials"][name].get("q", 0) > 2 for name in short):
        caption += " For q > 2 the step in w grows without bound near w = 0, which slows convergence."
    return Plate("linear_curves_by_potential", figure, caption)


def _weights_by_potential(results: Results) -> Plate:
    figure, [panels] = grid(1, len(results.names), 2.6)
    for panel, name in zip(panels, results.names, strict=True):
        _histogram(panel, results.cell(name, results.compared_samples), colour(name))
        panel.set_title(results.label(name), fontsize=10, pad=14)
        panel.set_xlabel("|w|")
    panels[0].set_ylabel("weights")
    caption = (
        f"The sizes of the final weights, from the same data and start (n = {results.compared_samples}). The share "
        f"near zero (below a tenth of the root mean square) is {near_zero(results)}. A run that stopped short is not "
        "at the fit that theory predicts."
    )
    return Plate("linear_weights_by_potential", figure, caption)


def _curves_by_ratio(results: Results) -> Plate:
    figure, [panels] = grid(1, len(results.names), 3.6, sharey=True)
    counts = results.sample_counts
    for panel, name in zip(panels, results.names, strict=True):
        for index, samples in enumerate(counts):
            cell = results.cell(name, samples)
            _curve(panel, cell, _ratio(cell), shade(index, len(counts)))
        panel.set_title(results.label(name), fontsize=10)
        panel.set_xlabel("iteration")
        if lost := [_ratio(cell) for cell in results.linear[name]["cells"] if cell["status"] == DIVERGED]:
            mark_empty(panel, "\n".join(["diverged:", *lost]))
    ratios = [_ratio(results.cell(results.names[0], samples)) for samples in counts]
    keys = [Line2D([], [], color=shade(index, len(counts))) for index in range(len(counts))]
    figure.legend(keys, ratios, loc="outside upper center", ncols=len(counts), frameon=False)
    panels[0].set_ylabel(_LOSS)
    fits = [sum(results.cell(name, samples)["status"] == FITTED for name in results.names) for samples in counts]
    caption = (
        "Learning curves by ratio ν = weights / samples. Only solid curves reached an exact fit: "
        f"{listed(f'{count} at {ratio}' for count, ratio in zip(fits, ratios, strict=True))}."
    )
    return Plate("linear_curves_by_ratio", figure, caption)


def _weights_by_ratio(results: Results) -> Plate:
    counts = results.sample_counts
    figure, panels = grid(len(results.names), len(counts), 0.6 + 1.5 * len(results.names))
    for row, name in zip(panels, results.names, strict=True):
        row[0].set_ylabel(results.label(name))
        for panel, samples in zip(row, counts, strict=True):
            _histogram(panel, results.cell(name, samples), colour(name))
    for top, bottom, samples in zip(panels[0], panels[-1], counts, strict=True):
        top.set_title(_ratio(results.cell(results.names[0], samples)), fontsize=10, pad=14)
        bottom.set_xlabel("|w|")
    caption = (
        "Final |w| by potential (rows) and ratio (columns). Each panel has its own axes: compare the shapes down a "
        "column, and the sizes along a row, where a smaller ν means more equations to satisfy."
    )
    return Plate("linear_weights_by_ratio", figure, caption)
