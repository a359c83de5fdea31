"""Accuracy against sparsity: SparseSMD beside pruning and the plain elastic net, with equal budgets.

`trainer` tunes and scores each method, `pruning` is the baseline, and `networks` has the small models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from mirrorlab.errors import require
from mirrorlab.findings import Claim, Findings, Kind, Run, lead_claim
from mirrorlab.outcome import DIVERGED, FINISHED
from mirrorlab.potentials import Potential
from mirrorlab.stats import Estimate, paired_gap, pool
from mirrorlab.studies.sparsity.trainer import Form, Method, Trainer, Tuned

_ZEROS_TOLERANCE = 0.1  # points


@dataclass
class Settings:
    form: str
    root: str | None
    device: str
    methods: Annotated[list[Method], Field(min_length=1)]
    forms: dict[str, Form]

    def __post_init__(self) -> None:
        require(self.form in self.forms, "form", self.form, f"one of {', '.join(self.forms)}")
        validation = self.forms[self.form].train.validation
        require(validation > 0, f"forms.{self.form}.train.validation", validation, "above 0, as it chooses settings")


@dataclass(frozen=True)
class Data:
    images: str
    dense: Tuned
    curves: dict[Method, list[Tuned]]

    def leads(self, method: Method) -> list[Estimate]:
        """SparseSMD's accuracy minus the method's, at each sparsity."""
        pairs = zip(self.curves["SparseSMD"], self.curves[method], strict=True)
        return [paired_gap(ours.accuracies, theirs.accuracies) for ours, theirs in pairs]


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    require(not potentials, "the potentials of sparsity", list(potentials), "[], as it takes methods")
    form = settings.forms[settings.form]
    trainer = Trainer(form, settings.root, settings.device)
    dense = trainer.tuned("SparseSMD", 0.0, seeds)
    curves: dict[Method, list[Tuned]] = {method: [] for method in settings.methods}
    for sparsity in form.sparsities:
        for method, curve in curves.items():
            curve.append(trainer.tuned(method, sparsity, seeds))
    data = Data(trainer.images.name, dense, curves)
    runs = [_run("dense", dense), *(_run(method, point) for method, curve in curves.items() for point in curve)]
    return Findings(runs, _claims(data), data)


def _run(method: str, point: Tuned) -> Run:
    params = {"method": method, "sparsity": point.sparsity, **point.chosen.model_dump(exclude_none=True)}
    zeros = pool(point.zeros).mean
    metrics = {"validation_accuracy": point.accuracy.mean, "zeros": None if zeros is None else zeros / 100}
    finished = np.isfinite(point.accuracies)
    reason = f"{finished.sum()} of {len(finished)} seeds finished"
    return Run(f"{method} {point.sparsity:g}", params, metrics, FINISHED if finished.all() else DIVERGED, reason)


def _claims(data: Data) -> list[Claim]:
    if not (ours := data.curves.get("SparseSMD")):
        return []
    miss = np.max([np.abs(np.array(point.zeros) - 100 * point.sparsity) for point in ours])
    text = f"SparseSMD ends within {_ZEROS_TOLERANCE} points of the named share of zeros"
    claims = [Claim(text, miss, _ZEROS_TOLERANCE, kind=Kind.CODE)]
    if "gradual" in data.curves:
        point, lead = max(zip(ours, data.leads("gradual"), strict=True), key=lambda pair: pair[0].sparsity)
        text = "At the highest sparsity, SparseSMD is more accurate than gradual magnitude pruning"
        claims.append(lead_claim(text, {f"points at {100 * point.sparsity:g}% zeros": lead}, Kind.CODE))
    return claims
