"""How well do the networks learn, and do they reach the published accuracies?"""

from mirrorlab.findings import SAHOO, Claim, Kind
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.parts import Section, Table
from mirrorlab.studies.networks.parts import curves_plate, means_table
from mirrorlab.studies.networks.results import PUBLISHED_IMAGES, NetworkResults, Runs

_TOLERANCE = 1.0  # points between a mean over seeds and the one published run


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
        mean = runs.accuracy.mean
        gap = abs(mean - published) if mean is not None and runs.fitted == runs else None
        evidence = f"The mean is {Number(mean, '.2f')}% ({runs.outcome})."
        found.append(Claim(text, gap, _TOLERANCE, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence))
    return found


def section(results: NetworkResults) -> Section:
    means = {name: results.runs(name).accuracy.mean for name in results.names}
    known = [f"{mean:.2f}% under {name}" for name, mean in means.items() if mean is not None]
    finding = (
        f"{len(Runs(results.networks).fitted)} of {len(results.networks)} runs fit their training set. "
        f"Mean {results.held_out} accuracy is {listed(known) if known else 'unknown, as all diverged'}."
    )
    setting = f"The network is {results.model}, with {results.networks[0].parameters:,} parameters. "
    setting += f"Seeds: {listed(map(str, results.study.seeds))}."
    if results.recipe.scaled:
        setting += " It uses the scaled potential s²ψ(w/s), with one s for each tensor, which is not the published one."
    parts = (setting, training_table(results), curves_plate("network_curves", results.by_label, results.heading))
    return Section(f"How well do networks learn {results.study.images}?", finding, parts)


def accuracy_table(results: NetworkResults) -> Table:
    """The study's main result."""
    groups = results.by_label
    columns: dict[str, list[Cell]] = {
        "Potential": list(groups),
        "Runs": [runs.outcome for runs in groups.values()],
        f"{results.held_out.capitalize()} accuracy (%)": [Mean.of(runs.accuracy, ".2f") for runs in groups.values()],
    }
    if not results.off_protocol:
        columns["Published (%)"] = [Number(results.published(name), ".2f") for name in results.names]
    note = f"{results.heading}. Means over the seeds that did not diverge, with 95% intervals."
    return Table.from_columns("accuracy", columns, note)


def training_table(results: NetworkResults) -> Table:
    table, recipe = means_table("training", "Potential", results.by_label), results.recipe
    fitted = f"A run is fitted once its {recipe.fit_on} training accuracy passes {recipe.target_accuracy}%."
    return table._replace(note=f"{fitted} {table.note}")
