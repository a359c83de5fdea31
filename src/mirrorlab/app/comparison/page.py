"""The sections and the summary of `mirrorlab report`."""

from collections import Counter
from collections.abc import Sequence

from mirrorlab.app.comparison.groups import FoundRuns, RunGroup, shown
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import MISSING
from mirrorlab.report.drawing import grid
from mirrorlab.report.parts import Notice, Part, Plate, Section, Table
from mirrorlab.studies.networks.parts import MARKERS, curves_plate, held_out, means_table, wrapped
from mirrorlab.studies.networks.results import Runs

# The files that one report may export and the next may not.
EXPORTS = [f"figures/{name}.{kind}" for name in ("accuracy", "loss") for kind in ("png", "pdf", "svg")]
EXPORTS += [f"tables/{name}.{kind}" for name in ("runs", "problems", "groups", "shared") for kind in ("csv", "tex")]
_MOST_ROWS = 40  # more groups than this can't be told apart in a figure


def sections(found: FoundRuns) -> list[Section]:
    made = []
    if found.groups:
        parts: list[Part] = [Notice("Read this first", cautions(found)), table_of(found.groups)]
        parts += _figures(found.groups)
        # A group's name already has the changes that it does not share.
        shared = set.intersection(*(set(group.runs[0].config.changes) for group in found.groups))
        made = [Section("Accuracy", _finding(found.groups), parts, changes=sorted(shared))]
    if found.problems:
        counts = Counter(problem.status for problem in found.problems)
        rows = [[problem.status, str(problem.path), problem.detail] for problem in found.problems]
        finding = ", ".join(f"{count} {status}" for status, count in counts.items()) + "."
        table = Table("problems", ["Status", "Where", "Why"], rows, "Runs that did not fit, or are not counted.")
        made.append(Section("Failed or left out", finding, [table]))
    return [*made, _settings(found)] if found.groups else made


def cautions(found: FoundRuns) -> list[str]:
    """What the settings alone don't show."""
    return [
        f"{group.name} pools runs of different code: {', '.join(versions)}."
        for group in found.groups
        if len(versions := sorted({run.code_version for run in group.runs})) > 1
    ]


def table_of(groups: Sequence[RunGroup]) -> Table:
    return means_table("runs", "Group", {group.name: group.runs for group in groups})


def _finding(groups: Sequence[RunGroup]) -> str:
    """Only groups that were scored on the same images are ranked."""
    by_data: dict[object, list[RunGroup]] = {}
    scored = [group for group in groups if group.runs.finite]
    for group in sorted(scored, key=lambda group: -(group.runs.accuracy.mean or 0)):
        by_data.setdefault(group.settings["data_hash"], []).append(group)
    sentences = []
    for best, *others in by_data.values():
        verb = "has the highest mean" if others else "has a mean"
        text = f"On {best.settings['data']}, {best.name} {verb} {best.settings['held_out']} accuracy"
        text += f"{',' if others else ' of'} {best.runs.accuracy.mean:.2f}% ({best.runs.outcome})"
        if others:
            own, ends = best.runs.accuracy.interval, [group.runs.accuracy.interval for group in others]
            if own is None or None in ends:
                text += ", but a group with one seed has no interval to compare"
            else:
                near = sum(end[1] >= own[0] for end in ends if end)
                text += f". Its interval overlaps {near or 'none'} of the other {len(others)}"
        sentences.append(f"{text}.")
    return " ".join(sentences) or "Every run diverged."


def _settings(found: FoundRuns) -> Section:
    keys, groups = found.differing, found.groups
    shared = [[key, shown(value)] for key, value in sorted(groups[0].settings.items()) if key not in keys]
    rows = [
        [group.name, " ".join(str(run.seed) for run in group.runs)]
        + [shown(group.settings.get(key, MISSING)) for key in keys]
        for group in groups
    ]
    tables = [
        Table("groups", ["Group", "Seeds", *keys], rows, "The settings in which the groups differ."),
        Table("shared", ["Shared setting", "Value"], shared, "The settings that all groups share."),
    ]
    finding = f"The groups differ in {', '.join(keys)}." if keys else "The runs differ only by seed."
    return Section("Settings", finding, tables, shown=1)


def _figures(groups: Sequence[RunGroup]) -> list[Plate]:
    drawn = {group.name: group.runs.finite for group in groups if group.runs.finite}
    plates = [_accuracies(drawn)] if 0 < len(drawn) <= _MOST_ROWS else []
    return [*plates, curves_plate("loss", drawn)] if 0 < len(drawn) <= len(MARKERS) else plates


def _accuracies(groups: dict[str, Runs]) -> Plate:
    labels = list(map(wrapped, groups))
    lines = 1 + max(label.count("\n") for label in labels)
    figure, [[panel]] = grid(1, 1, 1 + (0.15 + 0.18 * lines) * len(groups))
    for row, runs in enumerate(groups.values()):
        for run in runs:
            panel.plot(run.accuracy, row, "o" if run.status == FITTED else "x", color="grey", markersize=4)
        if ends := runs.accuracy.interval:
            panel.plot(ends, [row, row], color="black", linewidth=1)
        panel.plot(runs.accuracy.mean, row, "|", color="black", markersize=14, markeredgewidth=2)
    panel.set_yticks(range(len(groups)), labels)
    panel.set(xlabel=f"{held_out(groups)} accuracy (%)", ylim=(len(groups) - 0.5, -0.5))
    caption = "Each group's mean and its 95% interval. A dot is a seed that fitted, and a cross one that stopped short."
    return Plate("accuracy", figure, caption)


def summarize(found: FoundRuns) -> dict[str, object]:
    """The content of runs.json."""
    return {"groups": [_summary(group) for group in found.groups], "problems": found.problems}


def _summary(group: RunGroup) -> dict[str, object]:
    keys = ("epochs", "seconds", "final_loss", "clean_train_accuracy")
    means = {"accuracy": group.runs.accuracy} | {key: group.runs.metric(key) for key in keys}
    means["percent_zeros"] = group.runs.percent_zeros
    return {
        "name": group.name,
        "settings": group.settings,
        "runs": [{"seed": run.seed, "status": run.status, "file": file} for file, run in group.files.items()],
        "mean": {key: estimate.mean for key, estimate in means.items()},
        "interval": {key: estimate.interval for key, estimate in means.items()},
    }
