"""The published protocol's histograms beside those of the limit."""

import numpy as np

from mirrorlab.findings import StudyResult
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import Cell, Number
from mirrorlab.report.drawing import colour, grid, histogram
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.limits import ARRIVED, PUBLISHED, SAMPLES, SOLVE, Data, Ending, Settings, misses


def section(result: StudyResult[Settings, Data]) -> Section:
    compared, config = result.data.compared, result.config
    labelled = {config.potentials[name].label(): methods for name, methods in compared.items()}
    rows: list[list[Cell]] = [
        [name, method, Number(end.loss, ".1e"), Number(end.distance, ".1e"), _outcome(end)]
        for name, methods in labelled.items()
        for method, end in methods.items()
    ]
    note = (
        f"The mean loss, and the largest distance ‖w − w*‖ / ‖w*‖ to the exact limit w*, over {len(config.seeds)} "
        f"seeds. A run within {ARRIVED:g} counts as at the limit."
    )
    return Section(
        "Does training reach the fit that theory predicts?",
        f"At the published rates, training {_finding(result.data, PUBLISHED)}. "
        f"With steps chosen by mirrorlab, it {_finding(result.data, SOLVE)}.",
        [
            f"Both methods get the published data and start, at {SAMPLES} samples. The published protocol takes "
            f"{config.settings.iterations:,} steps at set rates, and solve finds its own steps.",
            Table("limits", ["Potential", "Method", "‖Xw − y‖²", "Distance", "Outcome"], rows, note),
            _histograms(result.data, list(labelled)),
        ],
    )


def _outcome(end: Ending) -> str:
    return "at the limit" if end.status == FITTED else end.status


def _finding(data: Data, method: str) -> str:
    if missed := misses(data.compared, method):
        return f"misses that fit for {missed}"
    return f"always comes within {max(methods[method].distance for methods in data.compared.values()):.1e} of it"


def _histograms(data: Data, labels: list[str]) -> Plate:
    figure, panels = grid(len(labels), 2, 0.5 + 1.8 * len(labels), sharex="row", sharey="row")
    for row, title, (name, methods) in zip(panels, labels, data.compared.items(), strict=True):
        largest = max((np.abs(end.weights).max() for end in methods.values() if end.weights is not None), default=1)
        for panel, (method, end) in zip(row, methods.items(), strict=True):
            panel.set_title(f"{title}\n{method}: {_outcome(end)}", fontsize=10)
            histogram(panel, end.weights, colour(name), largest)
        row[0].set_ylabel("weights")
    for panel in panels[-1]:
        panel.set_xlabel("|w|")
    caption = "Final |w| for the first seed, under the published protocol and solve. The panels of a row share axes."
    return Plate("limits_weights", figure, caption)
