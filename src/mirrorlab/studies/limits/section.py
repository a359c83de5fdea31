"""The published protocol's histograms beside those of the limit."""

import numpy as np

from mirrorlab.files import Record
from mirrorlab.labels import label
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import listed, number
from mirrorlab.report.drawing import colour, grid, mark_empty
from mirrorlab.report.parts import Plate, Section, Table

_METHODS = ("published", "solve")


def section(result: Record) -> Section:
    compared, config = result["data"]["compared"], result["config"]
    labels = {name: label(config["potentials"][name]) for name in compared}
    rows = [
        [labels[name], method, number(end["loss"]), number(end["distance"]), _outcome(end)]
        for name, methods in compared.items()
        for method, end in methods.items()
    ]
    note = (
        f"The mean loss, and the largest distance ‖w − w*‖ / ‖w*‖ to the exact limit w*, over {len(config['seeds'])} "
        f"seeds. A run within {result['data']['arrived']:g} counts as at the limit."
    )
    return Section(
        "Does training reach the fit that theory predicts?",
        " ".join(_finding(compared, method) for method in _METHODS),
        [
            f"Both methods get the published data and start, at {result['data']['samples']} samples. The published "
            f"protocol takes {config['settings']['iterations']:,} steps at set rates, and solve finds its own steps.",
            Table("limits", ["Potential", "Method", "‖Xw − y‖²", "Distance", "Outcome"], rows, note),
            _histograms(compared, labels),
        ],
    )


def _outcome(end: Record) -> str:
    return "at the limit" if end["status"] == FITTED else end["status"]


def _finding(compared: Record, method: str) -> str:
    subject = "At the published rates, training" if method == "published" else "With steps chosen by mirrorlab, it"
    ends = {name: methods[method] for name, methods in compared.items()}
    missed = [
        f"{name} ({end['status'] if end['distance'] is None else format(end['distance'], '.1%') + ' away at worst'})"
        for name, end in ends.items()
        if end["status"] != FITTED
    ]
    if missed:
        return f"{subject} misses that fit for {listed(missed)}."
    return f"{subject} always comes within {number(max(end['distance'] for end in ends.values()))} of it."


def _histograms(compared: Record, labels: dict[str, str]) -> Plate:
    figure, panels = grid(len(compared), 2, 0.5 + 1.8 * len(compared), sharex="row", sharey="row")
    for row, (name, methods) in zip(panels, compared.items(), strict=True):
        sizes = {method: np.abs(end["weights"]) for method, end in methods.items() if end["weights"]}
        edges = np.linspace(0, max((each.max() for each in sizes.values()), default=1), 41)
        for panel, (method, end) in zip(row, methods.items(), strict=True):
            panel.set_title(f"{labels[name]}\n{method}: {_outcome(end)}", fontsize=10)
            if method in sizes:
                panel.stairs(np.histogram(sizes[method], edges)[0], edges, fill=True, color=colour(name))
            else:
                mark_empty(panel)
        row[0].set_ylabel("weights")
    for panel in panels[-1]:
        panel.set_xlabel("|w|")
    caption = "Final |w| for the first seed, under the published protocol and solve. A potential's two share axes."
    return Plate("limits_weights", figure, caption)
