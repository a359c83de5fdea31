"""Learning curves and |w| histograms of the linear studies, by potential and by ratio."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.report.drawing import colour, grid, mark_empty, shade
from mirrorlab.report.parts import Plate
from mirrorlab.report.results import Results

_LOSS_FLOOR = 1e-32  # an exact fit has a loss of 0, which a log axis can't show
_LOSS = "‖Xw − y‖²"


def linear_plates(results: Results) -> list[Plate]:
    makers = (_curves_by_potential, _weights_by_potential, _curves_by_ratio, _weights_by_ratio)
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
        panel.text(
            1,
            1,
            cell["status"],
            transform=panel.transAxes,
            ha="right",
            va="bottom",
            fontsize=7,
            color="firebrick",
        )


def _ratio(cell: Record) -> str:
    return f"ν = {cell['ratio']:g}"


def _curves_by_potential(results: Results) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    cells = {name: results.cell(name, results.compared_samples) for name in results.names}
    for name, cell in cells.items():
        _curve(panel, cell, results.label(name), colour(name))
    panel.set(xlabel="iteration", ylabel=_LOSS)
    panel.legend(frameon=False)
    fitted = [name for name, cell in cells.items() if cell["status"] == FITTED]
    caption = (
        f"Learning curves by potential, at n = {results.compared_samples}. A solid curve has reached an "
        f"exact fit (here: {', '.join(fitted) or 'none'}). A dashed one has not: for q > 2 the step in w grows "
        "without bound near w = 0, which slows convergence."
    )
    return Plate("linear_curves_by_potential", figure, caption)


def _weights_by_potential(results: Results) -> Plate:
    figure, [panels] = grid(1, len(results.names), 2.6)
    shares = []
    for panel, name in zip(panels, results.names, strict=True):
        cell = results.cell(name, results.compared_samples)
        _histogram(panel, cell, colour(name))
        panel.set_title(results.label(name), fontsize=10, pad=12)
        panel.set_xlabel("|w|")
        if cell["status"] != DIVERGED:
            sizes = np.abs(cell["weights"])
            shares.append(f"{name} {np.mean(sizes < 0.1 * np.sqrt(np.mean(sizes**2))):.0%}")
    panels[0].set_ylabel("weights")
    caption = (
        f"Final |w| by potential, from the same data and start (n = {results.compared_samples}). Look for a pile at "
        "zero under small q, and for the mass to move outward as q grows. Share of weights below a tenth of their root "
        f"mean square: {', '.join(shares) or 'none to show'}. A run that stopped short is not at the theorem's limit."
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
    caption = (
        "Learning curves by ratio ν = weights / samples. Look for convergence to worsen as ν falls to 1, where the "
        "system is square and badly conditioned. Dashed curves did not reach an exact fit."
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
        top.set_title(_ratio(results.cell(results.names[0], samples)), fontsize=10, pad=12)
        bottom.set_xlabel("|w|")
    caption = (
        "Final |w| by potential (rows) and ratio (columns). Each panel has its own axes: read along a row to see the "
        "weights spread out as ν falls and there are more equations to satisfy."
    )
    return Plate("linear_weights_by_ratio", figure, caption)
