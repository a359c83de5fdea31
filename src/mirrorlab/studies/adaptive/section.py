"""SGD against adaptive and second-order methods at equal training loss."""

import statistics

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.cells import listed
from mirrorlab.report.drawing import BLACK, BROWN, grid
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import differences, mean_text, paired_verdict
from mirrorlab.stats import interval

_MEASURES = {"norm": "‖x‖ / least norm", "off_row_space": "distance from row space / ‖x‖", "test_error": "test error"}
_WHEN = {"even weights": "When large features matter most", "even effects": "When all features matter equally"}
_STYLES = ((BLACK, "o"), (BROWN, "s"))
# Runs that share a limit still differ a little at a finite loss, and enough seeds would make that significant.
_SAME = 0.01


def section(result: Record) -> Section:
    settings, cells = result["config"]["settings"], result["data"]["cells"]
    truths = {cell["truth"]: [other for other in cells if other["truth"] == cell["truth"]] for cell in cells}
    finding = " ".join(_outcome(truth, group) for truth, group in truths.items())
    protocol = (
        "Giselsson's slides suggest that methods which rescale the gradient can generalize worse than SGD. Here each "
        f"method fits Ax = b from zero, with {settings['samples']} rows and {settings['weights']} Gaussian features "
        f"whose scales span a factor of {settings['scale_ratio']:g}. It is stopped where its training loss is exactly "
        f"{settings['target_loss']:g} of the first. The labels come from planted weights of two kinds. Even weights "
        "share one scale, which suits the least-norm fit. With even effects, small features have large weights, so "
        "that all matter equally. Newton uses the pseudo-inverse of the singular Hessian. The others are PyTorch's."
    )
    return Section(
        "Do adaptive optimizers give worse linear models?", finding, (protocol, _plate(truths), _table(truths))
    )


def _values(cell: Record, key: str) -> list[float]:
    return [trial[key] for trial in cell["trials"]]


def _changes(cell: Record, sgd: Record) -> list[float]:
    return differences(_values(cell, "test_error"), _values(sgd, "test_error"))


def _outcome(truth: str, cells: list[Record]) -> str:
    sgd, *others = cells
    if sgd["status"] != FITTED:
        return f"{_WHEN[truth]}, SGD {sgd['status']}, so there is nothing to compare with."
    base = statistics.fmean(_values(sgd, "test_error"))
    groups: dict[str, list[str]] = {}
    for cell in others:
        name = cell["optimizer"]
        if cell["status"] != FITTED:
            groups.setdefault("not compared with", []).append(f"{name}'s ({cell['status']})")
        elif max(map(abs, _changes(cell, sgd))) <= _SAME * base:
            groups.setdefault(f"within {_SAME:.0%} of", []).append(f"{name}'s")
        else:
            relation = paired_verdict(_values(sgd, "test_error"), _values(cell, "test_error"))
            groups.setdefault(relation, []).append(f"{name}'s {statistics.fmean(_values(cell, 'test_error')):.2f}")
    clauses = ", and ".join(f"{relation} {listed(names)}" for relation, names in groups.items())
    return f"{_WHEN[truth]}, SGD's test error of {base:.2f} is {clauses}."


def _plate(truths: dict[str, list[Record]]) -> Plate:
    figure, [panels] = grid(1, len(_MEASURES), 3.2, sharey=True)
    for panel, (key, label) in zip(panels, _MEASURES.items(), strict=True):
        for offset, (color, marker), (truth, cells) in zip((-0.14, 0.14), _STYLES, truths.items(), strict=True):
            fitted = {row + offset: _values(cell, key) for row, cell in enumerate(cells) if cell["status"] == FITTED}
            means = [statistics.fmean(values) for values in fitted.values()]
            panel.plot(means, list(fitted), marker, color=color, markersize=5, label=truth)
            for row, values in fitted.items():
                if ends := interval(values):
                    panel.plot(ends, [row, row], color=color)
        panel.set_xlabel(label)
    names = [cell["optimizer"] for cell in cells]
    panels[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    caption = (
        f"Means and 95% intervals over the seeds ({len(cells[0]['trials'])}). Test error is the expected squared error "
        "on a new row, over that of predicting zero. A method that missed the target loss in any seed is not drawn."
    )
    return Plate("adaptive_comparison", figure, caption)


def _table(truths: dict[str, list[Record]]) -> Table:
    header = ["Labels", "Method", "Rate", "Steps", "‖x‖ / least norm", "Off row space", "Test error", "Minus SGD's"]
    rows = []
    for truth, cells in truths.items():
        for cell in cells:
            row = [truth, cell["optimizer"]]
            if cell["status"] == FITTED:
                row += [f"{statistics.median_low(_values(cell, key)):g}" for key in ("rate", "steps")]
                row += [f"{statistics.fmean(_values(cell, key)):#.3g}" for key in ("norm", "off_row_space")]
                row.append(mean_text(_values(cell, "test_error"), ".3f"))
                if cell is not cells[0] and cells[0]["status"] == FITTED:
                    row.append(mean_text(_changes(cell, cells[0]), "+.3f"))
            else:
                row.append(cell["status"])
            rows.append(row + [""] * (len(header) - len(row)))
    note = (
        "Each seed uses the rate with the least validation error among those that reach the target loss. Rates and "
        "steps are medians. Brackets are 95% intervals, and differences are paired by seed."
    )
    return Table("adaptive", header, rows, note)
