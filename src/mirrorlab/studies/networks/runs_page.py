"""The sections of `mirrorlab report`."""

import statistics
import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import cycle

from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import MISSING, number, span
from mirrorlab.report.drawing import BLACK, colour, grid
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.networks.runs import Collection, Group, shown

# The files that one report may export and the next may not.
EXPORTS = [f"figures/{name}.{kind}" for name in ("accuracy", "loss") for kind in ("png", "pdf", "svg")]
EXPORTS += [f"tables/{name}.{kind}" for name in ("runs", "problems", "groups", "shared") for kind in ("csv", "tex")]
_MARKERS = "os^Dv<>PX*"
_MOST_ROWS, _MOST_CURVES = 40, len(_MARKERS)  # more groups than this can't be told apart in a figure


def sections(found: Collection) -> list[Section]:
    made = []
    if found.groups:
        made = [Section("Accuracy", _finding(found.groups), [means_table(found.groups), *_figures(found.groups)])]
    if found.problems:
        counts = Counter(problem.status for problem in found.problems)
        rows = [[problem.status, str(problem.path), problem.detail] for problem in found.problems]
        finding = ", ".join(f"{count} {status}" for status, count in counts.items()) + "."
        made.append(Section("Failed or left out", finding, [Table("problems", ["Status", "Where", "Why"], rows)]))
    return [*made, _settings(found)] if found.groups else made


def cautions(found: Collection) -> list[str]:
    """What the settings alone don't show."""
    return [
        f"{group.name} pools runs of different code: {', '.join(versions)}."
        for group in found.groups
        if len(versions := sorted({str(run.result.get("code_version")) for run in group.runs})) > 1
    ]


def means_table(groups: Sequence[Group]) -> Table:
    def mean(group: Group, metric: str, spec: str) -> str:
        return number(statistics.fmean(group.values(metric)) if group.finite else None, spec)

    header = ["Group", "Seeds", f"{_held_out(groups)} (%)", "95% interval", "Train (%)", "Loss", "Epochs", "Seconds"]
    specs = {"clean_train_accuracy": ".2f", "final_loss": ".3g", "epochs": ".1f", "seconds": ".1f"}
    rows = [
        [group.name, group.outcome, number(group.accuracy, ".2f"), span(group.bounds)]
        + [mean(group, metric, spec) for metric, spec in specs.items()]
        for group in groups
    ]
    note = "Means over seeds, with those that stopped short and without those that diverged. One seed has no interval."
    return Table("runs", header, rows, note)


def _held_out(groups: Sequence[Group]) -> str:
    return " or ".join(sorted({str(group.settings["held_out"]) for group in groups})).capitalize()


def _finding(groups: Sequence[Group]) -> str:
    """Only groups that were scored on the same images are ranked."""
    by_data: dict[object, list[Group]] = {}
    for group in sorted((group for group in groups if group.finite), key=lambda group: -(group.accuracy or 0)):
        by_data.setdefault(group.settings["data_hash"], []).append(group)
    sentences = []
    for best, *others in by_data.values():
        verb = "has the highest mean" if others else "has a mean"
        text = f"On {best.settings['data']}, {best.name} {verb} {best.settings['held_out']} accuracy"
        text += f"{',' if others else ' of'} {best.accuracy:.2f}% ({best.outcome})"
        if others:
            ends = [group.bounds for group in others]
            if best.bounds is None or None in ends:
                text += ", but a group with one seed has no interval to compare"
            else:
                near = sum(end[1] >= best.bounds[0] for end in ends if end)
                text += f". Its interval overlaps {near or 'none'} of the other {len(others)}"
        sentences.append(f"{text}.")
    return " ".join(sentences) or "Every run diverged."


def _settings(found: Collection) -> Section:
    keys, groups = found.differing, found.groups
    shared = [[key, shown(value)] for key, value in sorted(groups[0].settings.items()) if key not in keys]
    rows = [
        [group.name, " ".join(str(run.seed) for run in group.runs)]
        + [shown(group.settings.get(key, MISSING)) for key in keys]
        for group in groups
    ]
    tables = [Table("groups", ["Group", "Seeds", *keys], rows), Table("shared", ["Shared setting", "Value"], shared)]
    finding = f"The groups differ in {', '.join(keys)}." if keys else "The runs differ only by seed."
    return Section("Settings", finding, tables)


def _figures(groups: Sequence[Group]) -> list[Plate]:
    finite = [group for group in groups if group.finite]
    plates = [_accuracies(finite)] if 0 < len(finite) <= _MOST_ROWS else []
    return [*plates, _curves(finite)] if 0 < len(finite) <= _MOST_CURVES else plates


def _label(group: Group) -> str:
    return textwrap.fill(group.name, 48).replace("$", r"\$")  # Matplotlib reads $ as the start of maths


def _accuracies(groups: Sequence[Group]) -> Plate:
    labels = [_label(group) for group in groups]
    lines = 1 + max(label.count("\n") for label in labels)
    figure, [[panel]] = grid(1, 1, 1 + (0.15 + 0.18 * lines) * len(groups))
    for row, group in enumerate(groups):
        for run in group.finite:
            panel.plot(run.accuracy, row, "o" if run.status == FITTED else "x", color="grey", markersize=4)
        panel.plot(group.bounds or [], [row] * len(group.bounds or []), color="black", linewidth=1)
        panel.plot(group.accuracy, row, "|", color="black", markersize=14, markeredgewidth=2)
    panel.set_yticks(range(len(groups)), labels)
    panel.set(xlabel=f"{_held_out(groups)} accuracy (%)", ylim=(len(groups) - 0.5, -0.5))
    caption = "Each group's mean and its 95% interval. A dot is a seed that fitted, and a cross one that stopped short."
    return Plate("accuracy", figure, caption)


def _curves(groups: Sequence[Group]) -> Plate:
    lines = sum(1 + _label(group).count("\n") for group in groups)  # of the legend
    figure, [[panel]] = grid(1, 1, 3.4 + 0.15 * lines)
    for group, marker, line in zip(groups, _MARKERS, cycle(("-", "--", ":")), strict=False):
        config = group.runs[0].result["config"]
        color = colour(config["potential"]["name"]) if config.get("optimizer", "smd") == "smd" else BLACK
        for run in group.finite:
            epochs, losses = ([row[key] for row in run.result["curve"]] for key in ("epoch", "loss"))
            name = _label(group) if run is group.finite[0] else None
            panel.plot(epochs, losses, line, marker=marker, markevery=[-1], color=color, label=name)
    panel.set(xlabel="Epoch", ylabel="Training loss", yscale="log")
    panel.locator_params(axis="x", integer=True)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return Plate("loss", figure, "The training loss of every seed that did not diverge, up to its last epoch.")
