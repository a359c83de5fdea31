"""The gap to the largest margin."""

import numpy as np
from matplotlib.lines import Line2D

from mirrorlab.files import Record
from mirrorlab.labels import label
from mirrorlab.report.cells import number
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.parts import Plate, Section, Table

_LINES: Record = {"logistic": "-", "exponential": "--"}


def section(result: Record) -> Section:
    config, entries = result["config"], result["data"]["entries"]
    settings, labels = config["settings"], {name: label(plain) for name, plain in config["potentials"].items()}
    kinds = list(dict.fromkeys(entry["steps"] for entry in entries))
    outcomes = [_widest([entry for entry in entries if entry["steps"] == kind]) for kind in kinds]
    rows = [
        [labels[name], *(number(entry["gap"]) for entry in entries if entry["potential"] == name)] for name in labels
    ]
    header = ["Potential", *dict.fromkeys(f"{entry['loss']}, {entry['steps']}" for entry in entries)]
    across = [[labels[name], *(number(gap, ".1%") for gap in row)] for name, row in result["data"]["across"].items()]
    return Section(
        "Does a classifier find the widest margin?",
        f"The margin, which is the gap between the classes, falls short by at most {', and '.join(outcomes)}.",
        [
            f"{settings['samples']} Gaussian samples of {settings['weights']} features are labelled by a linear model. "
            "The ℓq margin of w is min yᵢ xᵢ·w / ‖w‖, in the ℓq norm. Plain steps divide the gradient by the loss, at "
            "a decaying rate. With no rate, classify takes its own steps, which are implicit ones.",
            _curves(entries, kinds, labels),
            Table("margin", header, rows, f"The final gap, the largest over {len(config['seeds'])} seeds."),
            Table(
                "margin_across",
                ["Margin in the norm of", *(f"Trained with {name}" for name in labels)],
                across,
                "Each classifier's gap in every norm, after plain steps on the logistic loss with the first seed.",
            ),
        ],
    )


def _widest(entries: list[Record]) -> str:
    entry = max(entries, key=lambda entry: np.inf if entry["gap"] is None else entry["gap"])
    gap = "an unknown share" if entry["gap"] is None else f"{100 * entry['gap']:.3g}%"
    return f"{gap} with {entry['steps'].replace('its own', 'automatic')} ({entry['potential']})"


def _curves(entries: list[Record], kinds: list[str], labels: dict[str, str]) -> Plate:
    figure, [panels] = grid(1, len(kinds), 3.8, sharey=True)
    for entry in entries:
        steps, gaps = np.array([[row["step"], row["gap"]] for row in entry["curve"]], dtype=float).T
        panels[kinds.index(entry["steps"])].plot(steps, gaps, _LINES[entry["loss"]], color=colour(entry["potential"]))
    for panel, kind in zip(panels, kinds, strict=True):
        panel.set(title=kind, xlabel="iteration", xscale="log")
    positive = any((row["gap"] or 0) > 0 for entry in entries for row in entry["curve"])
    panels[0].set(ylabel="1 − margin / largest margin", yscale="log" if positive else "linear")
    keys = [Line2D([], [], color=colour(name), label=text) for name, text in labels.items()]
    keys += [Line2D([], [], color="black", linestyle=line, label=loss) for loss, line in _LINES.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=6, frameon=False, columnspacing=1)
    caption = "The gap to the exact margin for the first seed. Above 1, some sample is still on the wrong side."
    return Plate("margin_gap", figure, caption)
