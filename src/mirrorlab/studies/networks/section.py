"""The sections on the studies of Sahoo (2020): ResNet-18, and the linear sweep."""

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import listed
from mirrorlab.report.parts import Section
from mirrorlab.studies.linear_sweep import figures as linear_figures
from mirrorlab.studies.networks import figures as network_figures
from mirrorlab.studies.networks import tables
from mirrorlab.studies.networks.results import Results


def introduction(results: Results, summary: Record) -> str:
    return (
        "A model with more weights than data can fit its training set perfectly in many ways. Stochastic mirror "
        "descent (SMD) is gradient descent with a choice of potential ψ, and that choice decides which fit training "
        "finds. The usual ψ is Σ|w|^q / q, where q = 2 gives plain SGD. This report tries "
        f"{listed(map(results.label, results.names))}, on linear models and on {results.model} with "
        f"{summary['data']} (study={summary['study']}{', with scaled potentials' * summary['scaled']}). "
        "“Published” refers to Sahoo (2020)."
    )


def network_sections(results: Results, summary: Record) -> list[Section]:
    return [make(results, summary) for make in (_accuracy, _generalization, _sparsity, _nearest)]


def _accuracy(results: Results, summary: Record) -> Section:
    key, networks = f"{summary['held_out']}_accuracy", summary["networks"]
    means = [f"{entry['mean'][key]:.2f}% under {name}" for name, entry in networks.items() if entry["mean"]]
    finding = (
        f"{sum(entry['fitted'] for entry in networks.values())} of {len(results.networks)} runs fit their training "
        f"set. Mean {summary['held_out']} accuracy is {listed(means) if means else 'unknown, as all diverged'}."
    )
    note = (
        "Means over the seeds that did not diverge. Running accuracy is counted during the last epoch, on augmented "
        "images if there are any. Clean accuracy is measured afterwards, in evaluation mode. A run is fitted once its "
        f"{results.recipe['fit_on']} accuracy passes {results.recipe['target_accuracy']}%. Seconds leave out compiling."
    )
    setting = (
        f"The network is {results.model}, with {summary['parameters']:,} parameters. "
        f"Seeds: {listed(map(str, results.study['seeds']))}."
    )
    if summary["scaled"]:
        setting += " It uses the scaled potential s²ψ(w/s), with one s for each tensor, which is not the published one."
    table = tables.accuracy_table(results, summary)._replace(note=note)
    parts = (setting, table, network_figures.curves_plate(results))
    return Section(f"How well do networks learn {summary['data']}?", finding, parts)


def _generalization(results: Results, summary: Record) -> Section:
    caveat = "" if results.as_published else " Only an unchanged study=paper can judge the claim of Sahoo (2020)."
    note = (
        "A pair is two fitted runs with the same start, batches and stopping rule, so their training accuracy is "
        "matched. The paired t intervals hold together with 95% confidence (Bonferroni). A true gap of the smallest "
        "detectable size would be found 4 times in 5."
    )
    table = tables.differences_table(summary)._replace(note=note)
    return Section(
        "Does linf generalize best?", summary["generalization"]["verdict"] + caveat, [table] * bool(table.rows)
    )


def _sparsity(results: Results, summary: Record) -> Section:
    kept = []
    for name, entry in summary["networks"].items():
        if rows := entry["pruning"]:
            lost = [index for index, row in enumerate(rows) if row["accuracy"] < rows[0]["accuracy"] - 1]
            kept.append(f"{rows[lost[0] - 1 if lost else -1]['percent']:g}% under {name}")
    finding = "No network was pruned."
    if kept:
        finding = f"For at most a point of accuracy, this share of convolution weights can be removed: {listed(kept)}."
    plates = [network_figures.weights_plate(results), network_figures.pruning_plate(results)]
    return Section("What does the potential do to a network's weights?", finding, plates)


def _nearest(results: Results, summary: Record) -> Section:
    claim = (
        "Azizan, Lale and Hassibi claim that, measured by ψ's divergence D(final, start), the run that used that ψ "
        "and that start is the nearest. In each row, a star marks that run. Only fitted runs are compared."
    )
    across = {"potentials": "Trained with {}", "starts": "Trained from start {}"}
    both = [
        tables.distance_table(f"distances_across_{kind}", summary["nearest"][f"across_{kind}"], column, kind)
        for kind, column in across.items()
    ]
    return Section("Does a network stay as near its start as it can?", summary["nearest"]["verdict"], [claim, *both])


def linear_section(results: Results) -> Section:
    samples = results.compared_samples
    cells = [cell for sweep in results.linear.values() for cell in sweep["cells"]]
    short = [name for name in results.names if results.cell(name, samples)["status"] != FITTED]
    finding = (
        f"On {samples} samples, the share of weights that end near zero is {linear_figures.near_zero(results)}."
        + f" At their fixed rates, {listed(short)} did not reach an exact fit." * bool(short)
    )
    note = (
        f"The final ‖Xw − y‖² for n synthetic samples. {sum(cell['status'] == FITTED for cell in cells)} of "
        f"{len(cells)} runs reach an exact fit, and a † marks one that stopped short."
    )
    table = tables.linear_table(results)._replace(note=note)
    first, *others = linear_figures.linear_plates(results)
    return Section("What does the potential do to a linear model's weights?", finding, [first, table, *others])


def provenance(results: Results, summary: Record) -> Section:
    def distinct(key: str) -> str:
        return ", ".join(dict.fromkeys(run[key] for run in results.networks))

    rates = [f"{name} {entry['train']['lr']:g}" for name, entry in summary["networks"].items() if entry["train"]]
    recipe = [f"{key}={value}".lower() for key, value in results.recipe.items() if key != "lr"]
    paragraphs = [
        f"The networks' rates: {', '.join(rates)}. Training: {', '.join(recipe)}.",
        f"Device: {distinct('device')}. Precision of the forward and backward passes: {distinct('precision')}. "
        f"Code: {distinct('code_version')}. Data hash: {summary['data_hash']}.",
        "Beside this page, figures/ has every figure as PNG, PDF and SVG, and tables/ every table as CSV and LaTeX.",
        "Sources: S. Sahoo, Convergence and Implicit Regularization of Stochastic Mirror Descent in Overparameterized "
        "Models (2020). P. Giselsson, lecture slides on implicit regularization. Azizan and Hassibi, arXiv 1806.00952. "
        "Azizan, Lale and Hassibi, arXiv 1906.03830 and 2202.10788. Sun, Ahn, Thrampoulidis and Azizan, "
        "arXiv 2205.12808.",
    ]
    return Section("Provenance", "", paragraphs)
