"""How well do the networks learn, and do they reach the published accuracies?"""

from collections.abc import Sequence

from matplotlib.lines import Line2D

from mirrorlab.deep.result import Epoch, Result
from mirrorlab.findings import SAHOO, Claim, Kind
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.drawing import colour, grid, mark_empty, plain
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.networks.results import (
    PUBLISHED_IMAGES,
    NetworkResults,
    finite,
    fitted,
    mean_accuracy,
    mean_metric,
    outcome,
    percent_zeros,
)

_TOLERANCE = 1.0  # points between a mean over seeds and the one published run
_LEAST_ERROR = 0.01  # per cent, since a log axis can't show 0


def claims(results: NetworkResults) -> list[Claim]:
    found = []
    for name, potential in results.study.potentials.items():
        if (published := potential.published_accuracy) is None:
            continue
        text = f"Under {name}, ResNet-18 fits {PUBLISHED_IMAGES} with a test accuracy of {published}%"
        runs = results.runs(name)
        if results.off_protocol or not runs:
            found.append(Claim(text, kind=Kind.EMPIRICAL, source=SAHOO, evidence=results.off_protocol or "Not run."))
            continue
        mean = mean_accuracy(runs).mean
        gap = abs(mean - published) if mean is not None and fitted(runs) == runs else None
        evidence = f"The mean is {Number(mean, '.2f')}% ({outcome(run.status for run in runs)})."
        found.append(Claim(text, gap, _TOLERANCE, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence))
    return found


def section(results: NetworkResults) -> Section:
    means = {name: mean_accuracy(results.runs(name)).mean for name in results.names}
    known = [f"{mean:.2f}% under {name}" for name, mean in means.items() if mean is not None]
    finding = (
        f"{len(fitted(results.networks))} of {len(results.networks)} runs fit their training set. "
        f"Mean {results.held_out} accuracy is {listed(known) if known else 'unknown, as all diverged'}."
    )
    setting = f"The network is {results.model}, with {results.networks[0].parameters:,} parameters. "
    setting += f"Seeds: {listed(map(str, results.study.seeds))}."
    if results.recipe.scaled:
        setting += " It uses the scaled potential s²ψ(w/s), with one s for each tensor, which is not the published one."
    series = [(results.label(name), results.runs(name), colour(name)) for name in results.names]
    parts = (setting, training_table(results), curves_plate("network_curves", results, series))
    return Section(f"How well do networks learn {results.study.images}?", finding, parts)


def accuracy_table(results: NetworkResults) -> Table:
    """The study's main result."""
    header = ["Potential", "Runs", f"{results.held_out.capitalize()} accuracy (%)"]
    rows: list[list[Cell]] = []
    for name in results.names:
        runs = results.runs(name)
        accuracy = Mean.of(mean_accuracy(runs), ".2f")
        rows.append([results.label(name), outcome(run.status for run in runs), accuracy])
    if not results.off_protocol:
        header.append("Published (%)")
        rows = [[*row, Number(results.published(name), ".2f")] for row, name in zip(rows, results.names, strict=True)]
    note = f"{results.heading}. Means over the seeds that did not diverge, with 95% intervals."
    return Table("accuracy", header, rows, note)


def training_table(results: NetworkResults) -> Table:
    header = ["Potential", "Epochs", "Train, running (%)", "Train, clean (%)", "Zeros (%)", "Seconds"]
    specs = {"epochs": ".1f", "running_train_accuracy": ".2f", "clean_train_accuracy": ".2f"}
    rows: list[list[Cell]] = []
    for name in results.names:
        runs = results.runs(name)
        means = [Number(mean_metric(runs, key).mean, spec) for key, spec in specs.items()]
        rows.append([results.label(name), *means, Number(percent_zeros(runs).mean, ".2f"), seconds_cell(runs)])
    note = (
        "Means over the seeds that did not diverge. Running accuracy is counted during the last epoch, on augmented "
        "images if there are any. Clean accuracy is measured afterwards, in evaluation mode. A run is fitted once its "
        f"{results.recipe.fit_on} accuracy passes {results.recipe.target_accuracy}%. {seconds_note(results.networks)}"
    )
    return Table("training", header, rows, note)


def seconds_cell(runs: Sequence[Result]) -> Mean:
    """One run's time says as much about the machine's load as about the run, so it is left out."""
    seconds = mean_metric(runs, "seconds")
    return Mean(seconds.mean if seconds.interval else None, seconds.interval, ".1f")


def seconds_note(runs: Sequence[Result]) -> str:
    note = "Seconds leave out compiling, and are shown with a 95% interval or not at all."
    shared = [run.together for run in finite(runs) if run.together > 1]
    return f"{note} {len(shared)} of the runs shared the device, up to {max(shared)} at once." if shared else note


def curves_plate(name: str, results: NetworkResults, series: Sequence[tuple[str, Sequence[Result], str]]) -> Plate:
    """Each series is a label, its runs and a colour. Errors are on log axes, where the last few per cent show."""
    figure, [panels] = grid(1, 3, 3.5)
    for _, runs, color in series:
        for run in runs:
            for place, panel in enumerate(panels):
                points = {row.epoch: y for row in run.curve if (y := _loss_and_errors(row)[place]) is not None}
                line = ("." if len(points) < 30 else "") + ("-" if run.status == FITTED else "--")
                panel.plot(list(points), list(points.values()), line, linewidth=1, color=color)
    titles = ("training loss", "training error (%)", f"{results.held_out} error (%)")
    for panel, title in zip(panels, titles, strict=True):
        panel.set(xlabel="epoch", ylabel=title)
        panel.locator_params(axis="x", integer=True)
        if any(y > 0 for line in panel.lines for _, y in line.get_xydata()):
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter("{x:g}")
        else:
            mark_empty(panel)
    keys = [Line2D([], [], color=color, label=label) for label, _, color in series]
    figure.legend(handles=keys, title=plain(results.heading), loc="outside upper center", ncols=4, frameon=False)
    caption = (
        f"Training on {results.study.images}, one line for each seed. Solid runs all met the same training target, "
        f"so a gap in {results.held_out} error comes from which fit they found, or from chance. Dashed runs did not "
        f"fit. An error of zero is drawn at {_LEAST_ERROR}%."
    )
    return Plate(name, figure, caption)


def _loss_and_errors(row: Epoch) -> list[float | None]:
    accuracies = (row.running_accuracy, row.held_out_accuracy)
    return [row.loss, *(None if accuracy is None else max(100 - accuracy, _LEAST_ERROR) for accuracy in accuracies)]
