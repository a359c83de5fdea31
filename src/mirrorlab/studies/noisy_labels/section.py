"""Regularizer mirror descent beside plain SMD and weight decay."""

from statistics import median_low

import numpy as np

from mirrorlab.findings import StudyResult
from mirrorlab.report.cells import Cell, Mean, Number, listed, number
from mirrorlab.report.drawing import BLACK, BROWN, GREY, grid, legend, mark_empty
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.stats import Relation
from mirrorlab.studies.noisy_labels import Data, Settings
from mirrorlab.studies.noisy_labels.training import DECAYED, PLAIN, REGULARIZED, Comparison

_COLOURS = {PLAIN: GREY, DECAYED: BROWN, REGULARIZED: BLACK}
# RMD's place, by how the other method's error stands to its own.
_PLACES = {Relation.HIGHER: "ahead of", Relation.LOWER: "behind", Relation.UNCLEAR: Relation.UNCLEAR}


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, data = result.config.settings, result.data
    linear, networks = ([c for c in data.comparisons if c.model == model] for model in ("linear", "network"))
    unsigned = data.unsigned
    finding = ridge = f"On a linear model RMD ends within {number(data.ridge_distance)} of ridge regression."
    parts: list[str | Plate | Table] = [
        "A share of the training and validation labels is corrupted, and the test labels are clean. Regularizer "
        "mirror descent (RMD) minimizes D(w, w₀) + λ Σ Lᵢ(w) in place of fitting every label. For each of "
        f"{len(result.config.seeds)} seeds, the validation error alone chooses λ, the decay and the epoch to "
        "stop at. Brackets are 95% intervals over seeds, and the last column pairs them.",
        _table("noisy_labels_linear", linear, ".2f", "Mean squared error of a linear model. The zero model has 1."),
        f"{ridge} Those runs use signed residuals. Without signs, as published, at λ = {unsigned.loss_weight:g} it "
        f"ends up to {number(unsigned.plain, '.1%')} from ridge regression, and up to "
        f"{number(unsigned.with_momentum, '.0%')} with a momentum of {unsigned.momentum:g}.",
    ]
    if networks:
        finding = _network_finding(networks)
        note = f"Error in % of a network of {settings.hidden} hidden units, trained on {settings.samples} digits."
        parts += [_table("noisy_labels_network", networks, ".1f", note), _curves(networks)]
    return Section("What if some labels are wrong?", finding, parts)


def _name(comparison: Comparison) -> str:
    return f"{comparison.potential}, {comparison.share:.0%} corrupted"


def _network_finding(networks: list[Comparison]) -> str:
    noisiest = max(networks, key=lambda comparison: comparison.share)
    methods, places = noisiest.methods, dict[str, list[str]]()
    for name in (name for name in methods if name != REGULARIZED):
        place = _PLACES[methods[name].behind_rmd.relation]
        places.setdefault(place, []).append(f"{name} ({number(methods[name].test.mean, '.1f')}%)")
    standing = "; ".join(f"{place} {listed(names)}" for place, names in places.items())
    error = number(methods[REGULARIZED].test.mean, ".1f")
    return (
        f"With {noisiest.share:.0%} of the labels corrupted, a network ({noisiest.potential}) has a test error "
        f"of {error}% under RMD, a mirror descent that need not fit every label. That is {standing}."
    )


def _table(name: str, comparisons: list[Comparison], spec: str, note: str) -> Table:
    rows: list[list[Cell]] = [
        [
            _name(comparison),
            method,
            "" if method == PLAIN else Number(median_low(found.chosen), ".4g"),
            Number(found.train.mean, spec),
            Mean.of(found.test, spec),
            "" if method == REGULARIZED else Mean.of(found.behind_rmd, f"+{spec}"),
        ]
        for comparison in comparisons
        for method, found in comparison.methods.items()
    ]
    header = ["Setting", "Method", "Choice", "Train error", "Test error", "Minus RMD's"]
    return Table(name, header, rows, f"{note} The choice is the median of the epoch to stop at, the decay or λ.")


def _curves(networks: list[Comparison]) -> Plate:
    columns = min(len(networks), 3)
    rows = -(-len(networks) // columns)
    figure, panels = grid(rows, columns, 0.4 + 3 * rows, sharey=True)
    for panel, comparison in zip(panels.flat, networks, strict=False):
        for method, colour in _COLOURS.items():
            curve = comparison.methods[method].curve
            panel.semilogx(comparison.epochs, curve, color=colour, label=method)
            if np.isnan(curve[-1]):
                mark_empty(panel, "a run diverged")
        panel.set(title=_name(comparison), xlabel="epoch")
    for panel in panels.flat[len(networks) :]:
        panel.set_visible(False)
    for panel in panels[:, 0]:
        panel.set(ylabel="test error (%)", ylim=(0, None))
    legend(figure)
    caption = "The network's mean test error during training. A curve that turns upward is learning the wrong labels."
    return Plate("noisy_labels_curves", figure, caption)
