"""Accuracy against sparsity, for each method."""

import math

import numpy as np

from mirrorlab.findings import StudyResult
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.drawing import BLACK, BROWN, GREY, colour, grid, legend
from mirrorlab.report.parts import Part, Plate, Section, Table
from mirrorlab.stats import pool
from mirrorlab.studies.sparsity import Data, Settings
from mirrorlab.studies.sparsity.trainer import Method, Tuned

_STYLES: dict[Method, tuple[str, str, str]] = {
    "SparseSMD": ("SparseSMD", BLACK, "o"),
    "gradual": ("gradual pruning", BROWN, "s"),
    "one_shot": ("one-shot pruning", GREY, "^"),
    "elastic_net": ("elastic net", colour("elastic_net"), "D"),
}


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, data = result.config.settings, result.data
    form, highest = settings.forms[settings.form], max(settings.forms[settings.form].sparsities)
    scores = [
        f"{Number(point.accuracy.mean, '.1f')}% by {_name(method)}"
        for method, curve in data.curves.items()
        for point in curve
        if point.sparsity == highest
    ]
    finding = (
        f"On {data.images} at {_percent(highest)}% zeros, the validation accuracy is {listed(scores)}. "
        f"The dense network has {Number(data.dense.accuracy.mean, '.1f')}%."
    )
    method = (
        f"Every run trains the model {form.model.rpartition('.')[2]} for {form.train.epochs} epochs. At each sparsity, "
        f"a method tries {len(form.candidates)} settings on the first seed, and the other seeds use the best. "
        "The elastic net spends as many runs on its λ, and where it falls short of a sparsity, its smallest weights "
        "are then removed. The validation images choose the settings and give the scores. No test image is used."
    )
    parts: list[Part] = [method, _curves(data), _accuracies(data), _choices(data)]
    return Section("How much accuracy does sparsity cost?", finding, parts)


def _name(method: Method) -> str:
    return _STYLES[method][0]


def _percent(sparsity: float) -> str:
    return f"{100 * sparsity:g}"


def _accuracies(data: Data) -> Table:
    columns = {_name(method): [Mean.of(p.accuracy, ".2f") for p in curve] for method, curve in data.curves.items()}
    if {"SparseSMD", "gradual"} <= data.curves.keys():
        columns["Lead over gradual"] = [Mean.of(lead, "+.2f") for lead in data.leads("gradual")]
    zeros = [Number(100 * point.sparsity, "g") for point in next(iter(data.curves.values()))]
    note = (
        "Validation accuracy (%), as means over the seeds with 95% intervals. "
        f"The dense network has {Mean.of(data.dense.accuracy, '.2f')}."
    )
    return Table.from_columns("sparsity", {"Zeros (%)": zeros, **columns}, note)


def _choices(data: Data) -> Table:
    def row(name: str, point: Tuned) -> list[Cell]:
        chosen = [Number(value, ".3g") for value in point.chosen.model_dump().values()]
        return [name, Number(100 * point.sparsity, "g"), Number(pool(point.zeros).mean, ".2f"), *chosen]

    rows = [row(_name(method), point) for method, curve in data.curves.items() for point in curve]
    header = ["Method", "Zeros named (%)", "Zeros reached (%)", "Rate", "Weight decay", "Ramp", "λ"]
    note = "The settings that were chosen. The ramp is the share of the run after which the sparsity is reached."
    return Table("sparsity_settings", header, [row("dense", data.dense), *rows], note)


def _curves(data: Data) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    for method, unsorted in data.curves.items():
        curve, (name, color, marker) = sorted(unsorted, key=lambda point: point.sparsity), _STYLES[method]
        kept = [1 - point.sparsity for point in curve]
        panel.plot(kept, np.array([p.accuracy.mean for p in curve], float), marker=marker, color=color, label=name)
        panel.plot(kept, [point.accuracies for point in curve], ".", color=color, alpha=0.4, markersize=4)
    panel.axhline(data.dense.accuracy.mean or math.nan, color=GREY, linestyle=":", label="dense")
    panel.set_xlim(1.3 * max(kept), min(kept) / 1.3)
    panel.set(xscale="log", xlabel="zeros in the weight matrices (%)", ylabel="validation accuracy (%)")
    panel.set_xticks(kept, [_percent(point.sparsity) for point in curve])
    panel.minorticks_off()
    legend(figure)
    return Plate("sparsity_accuracy", figure, f"Accuracy on {data.images} against sparsity. A small dot is one seed.")
