"""The table and the learning curves of several groups of runs, each under its label."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle

from mirrorlab.deep.result import Epoch
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import Cell, Mean, Number
from mirrorlab.report.drawing import BLACK, BROWN, colour, grid, legend, mark_empty, plain
from mirrorlab.report.parts import Plate, Table
from mirrorlab.studies.networks.results import Runs

MARKERS = "os^Dv<>PX*"  # they tell apart the groups that share a potential, and so a colour
_OPTIMIZER_COLOURS = {"adam": BLACK, "adagrad": BROWN}  # these use no potential
_LEAST_ERROR = 0.01  # per cent, since a log axis can't show 0


def held_out(groups: Mapping[str, Runs]) -> str:
    return " or ".join(sorted({run.held_out for runs in groups.values() for run in runs}))


def wrapped(label: str) -> str:
    return plain(textwrap.fill(label, 48))


def means_table(name: str, title: str, groups: Mapping[str, Runs], gaps: Sequence[Mean] = ()) -> Table:
    """`title` heads the column of labels."""
    every = groups.values()
    seconds = [runs.metric("seconds") for runs in every]
    columns: dict[str, Sequence[Cell]] = {
        title: list(groups),
        "Runs": [runs.outcome for runs in every],
        f"{held_out(groups).capitalize()} (%)": [Mean.of(runs.accuracy, ".2f") for runs in every],
        **({"Gap to SGD": gaps} if gaps else {}),
        "Train (%)": [Number(runs.metric("clean_train_accuracy").mean, ".2f") for runs in every],
        "Loss": [Number(runs.metric("final_loss").mean) for runs in every],
        "Epochs": [Number(runs.metric("epochs").mean, ".1f") for runs in every],
        "Zeros (%)": [Number(runs.percent_zeros.mean, ".2f") for runs in every],
        # One run's time says as much about the machine's load as about the run, so it is left out.
        "Seconds": [Mean(each.mean if each.interval else None, each.interval, ".1f") for each in seconds],
    }
    note = (
        "Means over the seeds that did not diverge. In brackets are 95% intervals, which need two seeds. Training "
        "accuracy is measured after the last epoch, without augmentation. Seconds leave out compiling."
    )
    if shared := [run.together for runs in every for run in runs.finite if run.together > 1]:
        note += f" {len(shared)} of the runs shared the device, up to {max(shared)} at once."
    return Table.from_columns(name, columns, note)


def curves_plate(name: str, groups: Mapping[str, Runs], heading: str = "") -> Plate:
    """Errors are on log axes, where the last few per cent show."""
    columns = 4 if max(map(len, groups)) < 24 else 2
    figure, [panels] = grid(1, 3, 3.3 + 0.25 * sum(1 + wrapped(label).count("\n") for label in groups) / columns)
    keys = {}
    for (label, runs), marker in zip(groups.items(), cycle(MARKERS)):
        for run in runs:
            color = _OPTIMIZER_COLOURS.get(run.config.optimizer) or colour(run.config.potential.name)
            style = keys[wrapped(label)] = {"color": color, "marker": marker, "markersize": 4, "linewidth": 1}
            line = "-" if run.status == FITTED else "--"
            for place, panel in enumerate(panels):
                points = {row.epoch: y for row in run.curve if (y := _loss_and_errors(row)[place]) is not None}
                panel.plot(list(points), list(points.values()), line, markevery=slice(-1, None), **style)
    titles = ("training loss", "training error (%)", f"{held_out(groups)} error (%)")
    for panel, title in zip(panels, titles, strict=True):
        panel.set(xlabel="epoch", ylabel=title)
        panel.locator_params(axis="x", integer=True)
        if any(y > 0 for line in panel.lines for _, y in line.get_xydata()):
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:g}")
        else:
            mark_empty(panel)
    legend(figure, keys, title=plain(heading), ncols=columns)
    caption = (
        "One line for each seed, with a mark at its last epoch. Solid runs met their training target, and dashed "
        f"ones did not. An error of zero is drawn at {_LEAST_ERROR}%."
    )
    return Plate(name, figure, caption)


def _loss_and_errors(row: Epoch) -> list[float | None]:
    accuracies = (row.running_accuracy, row.held_out_accuracy)
    return [row.loss, *(None if accuracy is None else max(100 - accuracy, _LEAST_ERROR) for accuracy in accuracies)]
