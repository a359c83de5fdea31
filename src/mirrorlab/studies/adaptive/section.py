"""SGD against adaptive and second-order methods at equal training loss."""

from collections.abc import Callable
from statistics import fmean, median_low

import numpy as np

from mirrorlab.findings import StudyResult
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.drawing import BLACK, BROWN, grid, legend
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import mean_cell
from mirrorlab.stats import paired_gap, pool
from mirrorlab.studies.adaptive import SAME, TRUTHS, Data, OptimizerTrials, Settings
from mirrorlab.studies.adaptive.trials import Trial

_MEASURES: dict[str, Callable[[Trial], float]] = {
    "‖x‖ / least norm": lambda trial: trial.norm,
    "distance from row space / ‖x‖": lambda trial: trial.off_row_space,
    "test error": lambda trial: trial.test_error,
}
_WHEN = {"even weights": "When large features matter most", "even effects": "When all features matter equally"}
_STYLES = ((-0.14, BLACK, "o"), (0.14, BROWN, "s"))


def section(result: StudyResult[Settings, Data]) -> Section:
    settings = result.config.settings
    groups = [[method for method in result.data.cells if method.truth == truth] for truth in TRUTHS]
    protocol = (
        "Giselsson's slides suggest that methods which rescale the gradient can generalize worse than SGD. Here each "
        f"method fits Ax = b from zero, with {settings.samples} rows and {settings.weights} Gaussian features "
        f"whose scales span a factor of {settings.scale_ratio:g}. It is stopped where its training loss is exactly "
        f"{settings.target_loss:g} of the first. The labels come from planted weights of two kinds. Even weights "
        "share one scale, which suits the least-norm fit. With even effects, small features have large weights, so "
        "that all matter equally. Newton uses the pseudo-inverse of the singular Hessian. The others are PyTorch's."
    )
    return Section(
        "Do adaptive optimizers give worse linear models?",
        " ".join(_finding(*group) for group in groups),
        [protocol, _plate(groups), _table(groups)],
    )


def _finding(sgd: OptimizerTrials, *others: OptimizerTrials) -> str:
    if sgd.status != FITTED:
        return f"{_WHEN[sgd.truth]}, SGD {sgd.status}, so there is nothing to compare with."
    base, relations = fmean(sgd.test_errors), dict[str, list[str]]()
    for method in others:
        name, errors = f"{method.optimizer}'s", method.test_errors
        if method.status != FITTED:
            relations.setdefault("not compared with", []).append(f"{name} ({method.status})")
        elif method.ties_with(sgd):
            relations.setdefault(f"within {SAME:.0%} of", []).append(name)
        else:
            relations.setdefault(paired_gap(sgd.test_errors, errors).relation, []).append(f"{name} {fmean(errors):.2f}")
    clauses = ", and ".join(f"{relation} {listed(names)}" for relation, names in relations.items())
    return f"{_WHEN[sgd.truth]}, SGD's test error of {base:.2f} is {clauses}."


def _plate(groups: list[list[OptimizerTrials]]) -> Plate:
    figure, [panels] = grid(1, len(_MEASURES), 3.2, sharey=True)
    for panel, (label, measure) in zip(panels, _MEASURES.items(), strict=True):
        for (offset, color, marker), group in zip(_STYLES, groups, strict=True):
            pooled = {row + offset: pool(map(measure, method.trials)) for row, method in enumerate(group)}
            means = np.array([estimate.mean for estimate in pooled.values()], float)
            panel.plot(means, list(pooled), marker, color=color, markersize=5, label=group[0].truth)
            for row, estimate in pooled.items():
                if estimate.interval:
                    panel.plot(estimate.interval, [row, row], color=color)
        panel.set_xlabel(label)
    names = [method.optimizer for method in groups[0]]
    panels[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    legend(figure)
    caption = (
        f"Means and 95% intervals over the seeds ({len(groups[0][0].trials)}). Test error is the expected squared "
        "error on a new row, over that of predicting zero. A method that missed the target in any seed is not drawn."
    )
    return Plate("adaptive_comparison", figure, caption)


def _table(groups: list[list[OptimizerTrials]]) -> Table:
    header = ["Labels", "Method", "Rate", "Steps", "‖x‖ / least norm", "Off row space", "Test error", "Minus SGD's"]
    note = (
        "Each seed uses the rate with the least validation error among those that reach the target loss. Rates and "
        "steps are medians. A norm can be just below the least, as a run stops at the target loss. "
        "Brackets are 95% intervals, and differences are paired by seed."
    )
    return Table("adaptive", header, [_row(method, group[0]) for group in groups for method in group], note)


def _row(method: OptimizerTrials, sgd: OptimizerTrials) -> list[Cell]:
    if method.status != FITTED:
        return [method.truth, method.optimizer, method.status, *[""] * 5]
    trials, gap = method.trials, paired_gap(method.test_errors, sgd.test_errors)
    return [
        method.truth,
        method.optimizer,
        Number(median_low(trial.rate for trial in trials), "g"),
        int(median_low(trial.steps for trial in trials)),
        Number(fmean(trial.norm for trial in trials), "#.3g"),
        Number(fmean(trial.off_row_space for trial in trials), "#.2g"),
        mean_cell(method.test_errors, ".2f"),
        "" if method is sgd else Mean.of(gap, "+.2f"),
    ]
