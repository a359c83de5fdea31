"""Regularizer mirror descent beside plain SMD and weight decay."""

from statistics import median_low

import numpy as np

from mirrorlab.files import Record
from mirrorlab.report.cells import MISSING, listed, number
from mirrorlab.report.drawing import BLACK, BROWN, GREY, grid, mark_empty
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import HIGHER, LOWER, UNCLEAR, estimate_text, verdict

_COLOURS = {"SMD": GREY, "weight decay": BROWN, "RMD": BLACK}
_PLACES = {HIGHER: "ahead of", LOWER: "behind", UNCLEAR: UNCLEAR}  # RMD's, by how the other's error stands to it
_SETTINGS = {"SMD stopped early": "epoch {}", "weight decay": "decay {:.3g}", "RMD": "λ = {:g}"}


def section(result: Record) -> Section:
    settings, data = result["config"]["settings"], result["data"]
    linear, networks = ([c for c in data["comparisons"] if c["model"] == model] for model in ("linear", "network"))
    unsigned = data["unsigned"]
    finding = ridge = f"On a linear model RMD ends within {number(data['ridge_distance'])} of ridge regression."
    parts: list[str | Plate | Table] = [
        "A share of the training and validation labels is corrupted, and the test labels are clean. Regularizer "
        "mirror descent (RMD) minimizes D(w, w₀) + λ Σ Lᵢ(w) in place of fitting every label. For each of "
        f"{len(result['config']['seeds'])} seeds, the validation error alone chooses λ, the decay and the epoch to "
        "stop at. Brackets are 95% intervals over seeds, and the last column pairs them.",
        _table("noisy_labels_linear", linear, ".3f", "Mean squared error of a linear model. The zero model has 1."),
        f"{ridge} Those runs use signed residuals. Given only the losses, at λ = {unsigned['loss_weight']:g}, RMD "
        f"ends up to {number(unsigned['plain'], '.1%')} from ridge regression, and up to "
        f"{number(unsigned['with_momentum'], '.0%')} with a momentum of {unsigned['momentum']:g}.",
    ]
    if networks:
        finding = _network_finding(networks)
        note = f"Error in % of a network of {settings['hidden']} hidden units, trained on {settings['samples']} digits."
        parts += [_table("noisy_labels_network", networks, ".1f", note), _curves(networks)]
    return Section("What if some labels are wrong?", finding, parts)


def _name(comparison: Record) -> str:
    return f"{comparison['potential']}, {comparison['share']:.0%} corrupted"


def _network_finding(networks: list[Record]) -> str:
    noisiest = max(networks, key=lambda comparison: comparison["share"])
    methods, verdicts = noisiest["methods"], dict[str, list[str]]()
    for name in (name for name in methods if name != "RMD"):
        place = _PLACES[verdict(methods[name]["behind_rmd"]["interval"])]
        verdicts.setdefault(place, []).append(f"{name} ({number(methods[name]['test']['mean'], '.1f')}%)")
    standing = "; ".join(f"{place} {listed(names)}" for place, names in verdicts.items())
    error = number(methods["RMD"]["test"]["mean"], ".1f")
    return (
        f"With {noisiest['share']:.0%} of the labels corrupted, a network ({noisiest['potential']}) has a test error "
        f"of {error}% under RMD, a mirror descent that need not fit every label. That is {standing}."
    )


def _table(name: str, comparisons: list[Record], spec: str, note: str) -> Table:
    rows = [
        [
            _name(comparison),
            method,
            _SETTINGS.get(method, MISSING).format(median_low(found["chosen"])),
            number(found["train"]["mean"], spec),
            estimate_text(found["test"], spec),
            MISSING if method == "RMD" else estimate_text(found["behind_rmd"], f"+{spec}"),
        ]
        for comparison in comparisons
        for method, found in comparison["methods"].items()
    ]
    return Table(name, ["Setting", "Method", "Median choice", "Train error", "Test error", "Minus RMD's"], rows, note)


def _curves(networks: list[Record]) -> Plate:
    columns = min(len(networks), 3)
    rows = -(-len(networks) // columns)
    figure, panels = grid(rows, columns, 0.4 + 3 * rows, sharey=True)
    for panel, comparison in zip(panels.flat, networks, strict=False):
        for method, colour in _COLOURS.items():
            curve = np.array(comparison["methods"][method]["curve"], dtype=float)
            panel.semilogx(comparison["epochs"], curve, color=colour, label=method)
            if np.isnan(curve[-1]):
                mark_empty(panel, "a run diverged")
        panel.set(title=_name(comparison), xlabel="epoch")
    for panel in panels.flat[len(networks) :]:
        panel.set_visible(False)
    for panel in panels[:, 0]:
        panel.set(ylabel="test error (%)", ylim=(0, None))
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    caption = "The network's mean test error during training. A curve that turns upward is learning the wrong labels."
    return Plate("noisy_labels_curves", figure, caption)
