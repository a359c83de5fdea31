"""Learning curves and |w| histograms of the linear sweep, by potential and by ratio."""

from matplotlib.axes import Axes

from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.report.cells import Number, listed
from mirrorlab.report.drawing import FAILURE, colour, grid, histogram, legend, mark_empty, name_columns, shade
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.linear_sweep import SweepRun
from mirrorlab.studies.linear_sweep.results import LinearResults

_LOSS_FLOOR = 1e-32  # an exact fit has a loss of 0, which a log axis can't show
_LOSS = "‖Xw − y‖²"


def section(results: LinearResults) -> Section:
    finding = f"On {_samples(results)} samples, the share of weights that end near zero is {results.near_zero_text()}."
    if short := [name for name, cell in results.compared.items() if cell.status != FITTED]:
        finding += f" At their fixed rates, {listed(short)} did not reach an exact fit."
    makers = (_weights_by_potential, _losses, _curves_by_potential, _curves_by_ratio, _weights_by_ratio)
    parts = [make(results) for make in makers]
    return Section("What does the potential do to a linear model's weights?", finding, parts, 1, results.changes)


def _losses(results: LinearResults) -> Table:
    def loss(cell: SweepRun) -> Number | str:
        if cell.status == DIVERGED:
            return DIVERGED
        return Number(cell.metrics["final_loss"], ".1e", flag="" if cell.status == FITTED else cell.status)

    rows: list[list[Number | str]] = [[results.label(name), *map(loss, results.cells(name))] for name in results.sweeps]
    header = ["Potential", *(f"n = {cell.samples}" for cell in _columns(results))]
    return Table("linear_losses", header, rows, f"The final {_LOSS} for n synthetic samples.")


def _weights_by_potential(results: LinearResults) -> Plate:
    figure, panels = grid(1, len(results.sweeps), 2.6)
    for panel, (name, cell) in zip(panels.flat, results.compared.items(), strict=True):
        _histogram(panel, cell, colour(name))
    name_columns(panels, map(results.label, results.sweeps), "|w|", pad=14)
    panels[0, 0].set_ylabel("weights")
    caption = (
        f"The sizes of the final weights, from the same data and start (n = {_samples(results)}). Near zero means "
        "below a tenth of the root mean square. A run that stopped short is not at the fit that theory predicts."
    )
    return Plate("linear_weights_by_potential", figure, caption)


def _curves_by_potential(results: LinearResults) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    for name, cell in results.compared.items():
        _curve(panel, cell, colour(name), results.label(name) + ("" if cell.status == FITTED else f", {cell.status}"))
    panel.set(xlabel="iteration", ylabel=_LOSS)
    panel.legend(frameon=False)
    caption = (
        f"Learning curves by potential, at n = {_samples(results)}. Only a solid curve has reached an exact fit. "
        "For q > 2 the step in w grows without bound near w = 0, which slows convergence."
    )
    return Plate("linear_curves_by_potential", figure, caption)


def _curves_by_ratio(results: LinearResults) -> Plate:
    figure, panels = grid(1, len(results.sweeps), 3.6, sharey=True)
    columns = _columns(results)
    shades = [shade(index, len(columns)) for index in range(len(columns))]
    for panel, name in zip(panels.flat, results.sweeps, strict=True):
        for cell, color in zip(results.cells(name), shades, strict=True):
            _curve(panel, cell, color)
        if lost := [_ratio(cell) for cell in results.cells(name) if cell.status == DIVERGED]:
            mark_empty(panel, "\n".join(["diverged:", *lost]))
    legend(figure, {_ratio(cell): {"color": color} for cell, color in zip(columns, shades, strict=True)})
    name_columns(panels, map(results.label, results.sweeps), "iteration")
    panels[0, 0].set_ylabel(_LOSS)
    caption = "Learning curves by ratio ν = weights / samples. Only a solid curve has reached an exact fit."
    return Plate("linear_curves_by_ratio", figure, caption)


def _weights_by_ratio(results: LinearResults) -> Plate:
    columns = _columns(results)
    figure, panels = grid(len(results.sweeps), len(columns), 0.6 + 1.5 * len(results.sweeps))
    for row, name in zip(panels, results.sweeps, strict=True):
        row[0].set_ylabel(results.label(name))
        for panel, cell in zip(row, results.cells(name), strict=True):
            _histogram(panel, cell, colour(name))
    name_columns(panels, map(_ratio, columns), "|w|", pad=14)
    caption = (
        "Final |w| by potential (rows) and ratio (columns). Each panel has its own axes: compare the shapes down a "
        "column, and the sizes along a row, where a smaller ν means more equations to satisfy."
    )
    return Plate("linear_weights_by_ratio", figure, caption)


def _curve(panel: Axes, cell: SweepRun, color: str, label: str = "") -> None:
    points = cell.curve[1:]  # a log axis has no iteration 0
    steps, losses = [point.iteration for point in points], [max(point.loss, _LOSS_FLOOR) for point in points]
    panel.loglog(steps, losses, "-" if cell.status == FITTED else "--", label=label, color=color)


def _histogram(panel: Axes, cell: SweepRun, color: str) -> None:
    histogram(panel, cell.weights or None, color)
    panel.locator_params(nbins=3)
    if cell.status == STOPPED_SHORT:
        panel.text(1, 1, cell.status, transform=panel.transAxes, ha="right", va="bottom", fontsize=9, color=FAILURE)


def _columns(results: LinearResults) -> list[SweepRun]:
    """One cell for each number of samples, which every potential shares."""
    return results.cells(next(iter(results.sweeps)))


def _samples(results: LinearResults) -> int:
    return next(iter(results.compared.values())).samples


def _ratio(cell: SweepRun) -> str:
    return f"ν = {cell.ratio:g}"
