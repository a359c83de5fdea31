"""What does the potential do to a network's weights? Their histograms, and how well they take pruning."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from mirrorlab.deep.result import Pruned
from mirrorlab.findings import SAHOO, Claim, Kind
from mirrorlab.report.cells import Cell, Number, listed
from mirrorlab.report.drawing import BLACK, colour, grid, mark_empty, name_columns, plain
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.networks.results import PUBLISHED_EXPONENTS, PUBLISHED_IMAGES, NetworkResults, Runs

_BINS_JOINED = 5
_FEWEST_WEIGHTS = 1000  # in a bin, or the ratio of two counts is mostly noise


class _Counts(NamedTuple):
    """The histograms of one kind of layer, added up over seeds."""

    start: np.ndarray
    final: np.ndarray
    edges: np.ndarray


def claims(results: NetworkResults) -> list[Claim]:
    text = f"On {PUBLISHED_IMAGES}, the larger q is, the fewer of ResNet-18's weights end near zero"
    ratios = {name: _small_weights(runs) for name in PUBLISHED_EXPONENTS if (runs := results.runs(name).fitted)}
    if results.off_protocol or len(ratios) < len(PUBLISHED_EXPONENTS):
        evidence = results.off_protocol or "It needs a fitted run of each of the four potentials."
        return [Claim(text, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence)]
    least_fall = min(before - after for before, after in pairwise(ratios.values()))
    evidence = f"The count of small weights, over that at the start, is {_by_potential(ratios)}."
    return [Claim(text, least_fall, 0, at_least=True, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence)]


def section(results: NetworkResults) -> Section:
    title, histograms = "What does the potential do to a network's weights?", weights_plate(results)
    curves = {name: rows for name in results.names if (rows := results.runs(name).pruning)}
    if not curves:
        return Section(title, "No network was pruned.", [histograms])
    shares = listed(f"{_removable(rows):g}% under {name}" for name, rows in curves.items())
    finding = f"For at most a point of accuracy, this share of convolution weights can be removed: {shares}."
    return Section(title, finding, [_pruning_plate(results, curves), _pruning_table(results, curves), histograms], 1)


def _removable(rows: list[Pruned]) -> float:
    """The last share before the accuracy first falls by more than a point."""
    falls = (before for before, after in pairwise(rows) if after.accuracy < rows[0].accuracy - 1)
    return next(falls, rows[-1]).percent


def _pruning_plate(results: NetworkResults, curves: dict[str, list[Pruned]]) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.2)
    for name, rows in curves.items():
        percents, accuracies = [row.percent for row in rows], [row.accuracy for row in rows]
        panel.plot(percents, accuracies, marker="o", color=colour(name), label=results.label(name))
    panel.set(xlabel="convolution weights set to zero (%)", ylabel=f"{results.held_out} accuracy (%)")
    panel.set_title(plain(results.heading), fontsize=11)
    panel.legend(frameon=False)
    caption = (
        "Accuracy after the smallest convolution weights of the whole network are set to zero, with no retraining "
        "(mean over seeds). A curve that stays flat for longer relies on fewer weights."
    )
    return Plate("network_pruning", figure, caption)


def _pruning_table(results: NetworkResults, curves: dict[str, list[Pruned]]) -> Table:
    header = ["Potential", *(f"At {row.percent:g}%" for row in next(iter(curves.values())))]
    rows: list[list[Cell]] = [[name, *(Number(row.accuracy, ".1f") for row in curve)] for name, curve in curves.items()]
    note = f"The mean {results.held_out} accuracy (%) at each share pruned. {results.heading}."
    return Table("pruning", header, rows, note)


def weights_plate(results: NetworkResults) -> Plate:
    rows = (
        ("convolution", "convolutions (%)", _start_and_end),
        ("convolution", "final / start", _change),
        ("batchnorm", "BatchNorm (%)", _start_and_end),
    )
    figure, panels = grid(len(rows), len(results.names), 6.2, sharex="row", sharey="row")
    figure.suptitle(plain(results.heading), fontsize=11)
    trained = {name: runs for name in results.names if (runs := results.runs(name).finite)}
    for row, (kind, title, draw) in zip(panels, rows, strict=True):
        row[0].set(ylabel=title, xscale="log")
        row[0].minorticks_off()
        visible = []
        for panel, name in zip(row, results.names, strict=True):
            if name in trained:
                visible += draw(panel, _counts(trained[name], kind), colour(name))
            else:
                mark_empty(panel, "diverged" if results.runs(name) else "not run")
        row[0].set_xlim(min(visible, default=1) / 10, max(visible, default=1) * 10)
    name_columns(panels, map(results.label, results.names), "|w|")
    caption = (
        f"The sizes of the networks' weights on {results.study.images}, over all seeds. The outline is the start, "
        "and final / start divides the convolutions' filled shape by it."
    )
    if ratios := {name: ratio for name, runs in trained.items() if (ratio := _small_weights(runs))}:
        caption += f" For the smallest tenth of the starting sizes, that ratio is {_by_potential(ratios)}."
    return Plate("network_weights", figure, caption)


def _counts(runs: Runs, kind: str) -> _Counts:
    histograms = [run.histograms for run in runs if run.histograms]
    start = np.sum([each.start[kind].counts for each in histograms], axis=0)
    final = np.sum([each.final[kind].counts for each in histograms], axis=0)
    low, high = histograms[0].start[kind].log10_range
    return _Counts(start, final, np.logspace(low, high, len(start) + 1))


def _start_and_end(panel: Axes, counts: _Counts, color: str) -> list[float]:
    """Draw both, and return the edges of the bins that are high enough to see."""
    start, final = (100 * each / max(each.sum(), 1) for each in (counts.start, counts.final))
    panel.stairs(final, counts.edges, fill=True, color=color)
    panel.stairs(start, counts.edges, color=BLACK, linewidth=0.8)
    return counts.edges[:-1][np.maximum(start, final) > 0.1].tolist()


def _change(panel: Axes, counts: _Counts, color: str) -> list[float]:
    """Each bin's final count over its first, which shows what is too slight to see in the histograms."""
    # Wider bins hide the steps that each layer's uniform start leaves in the histogram.
    firsts = np.arange(0, len(counts.start), _BINS_JOINED)
    start, final = np.add.reduceat(counts.start, firsts), np.add.reduceat(counts.final, firsts)
    edges, full = counts.edges[[*firsts, -1]], start >= _FEWEST_WEIGHTS
    panel.axhline(1, color=BLACK, linewidth=0.8)
    panel.plot(np.sqrt(edges[:-1] * edges[1:])[full], final[full] / start[full], ".-", color=color)
    return edges[:-1][full].tolist()


def _small_weights(runs: Runs) -> float:
    """How many convolution weights end among the sizes of the start's smallest tenth, for each that began there."""
    counts = _counts(runs, "convolution")
    start, final = counts.start.cumsum(), counts.final.cumsum()
    edge = np.searchsorted(start, start[-1] / 10)
    return final[edge] / start[edge] if start[edge] else 0


def _by_potential(ratios: dict[str, float]) -> str:
    return listed(f"{ratio:.2f} under {name}" for name, ratio in ratios.items())
