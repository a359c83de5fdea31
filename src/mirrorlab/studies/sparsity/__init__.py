"""Accuracy against sparsity: SparseSMD beside pruning and the plain elastic net, with equal budgets."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, Field, PositiveFloat

from mirrorlab.deep.analysis import share_of_zeros
from mirrorlab.deep.classifier import Classifier
from mirrorlab.deep.datasets import DataSettings, load_images
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import require
from mirrorlab.findings import Claim, Findings, Kind, Measured, Run, lead_claim
from mirrorlab.outcome import DIVERGED, FINISHED
from mirrorlab.potentials import ElasticNet, PNorm, Potential
from mirrorlab.stats import Estimate, paired_gap, pool
from mirrorlab.studies.sparsity.pruning import Pruning, prune

Method = Literal["SparseSMD", "gradual", "one_shot", "elastic_net"]
_ZEROS_TOLERANCE = 0.1  # points


class Candidate(BaseModel, frozen=True, extra="forbid"):
    """Settings to try."""

    lr: PositiveFloat
    weight_decay: Annotated[float, Field(ge=0, le=1)]
    ramp: Annotated[float, Field(ge=0, le=1)]
    l1: float | None = None  # the elastic net's λ, which the study fills in


class Form(BaseModel, extra="forbid"):
    model: str
    data: DataSettings
    train: Recipe
    sparsities: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1)]
    candidates: Annotated[list[Candidate], Field(min_length=1)]
    l1_range: tuple[PositiveFloat, PositiveFloat]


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


class Score(NamedTuple):
    """In per cent, and NaN for a run that diverged."""

    accuracy: float
    zeros: float


@dataclass(frozen=True)
class Point:
    """One method at one sparsity, with the settings that did best on the first seed."""

    sparsity: float
    chosen: Candidate
    accuracies: list[Measured]  # by seed
    zeros: list[Measured]

    @property
    def accuracy(self) -> Estimate:
        return pool(self.accuracies)


@dataclass(frozen=True)
class Data:
    images: str
    dense: Point
    curves: dict[Method, list[Point]]

    def leads(self, method: Method) -> list[Estimate]:
        """SparseSMD's accuracy minus the method's, at each sparsity."""
        pairs = zip(self.curves["SparseSMD"], self.curves[method], strict=True)
        return [paired_gap(ours.accuracies, theirs.accuracies) for ours, theirs in pairs]


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    require(not potentials, "the potentials of sparsity", list(potentials), "[], as it takes methods")
    form = settings.forms[settings.form]
    trainer = Trainer(form, settings)
    dense = trainer.tuned("SparseSMD", 0.0, seeds)
    curves: dict[Method, list[Point]] = {method: [] for method in settings.methods}
    for sparsity in form.sparsities:
        for method, curve in curves.items():
            curve.append(trainer.tuned(method, sparsity, seeds))
    data = Data(trainer.images.name, dense, curves)
    runs = [_run("dense", dense), *(_run(method, point) for method, curve in curves.items() for point in curve)]
    return Findings(runs, _claims(data), data)


class Trainer:
    """Tunes and scores the methods, with the pipeline's own training loop."""

    def __init__(self, form: Form, settings: Settings) -> None:
        self.form, self.verbose = form, form.data.name != "digits"
        images = load_images(replace(form.data, root=settings.root))
        self.images = images = images.with_validation(form.train.validation)
        self.hardware = replace(Hardware.choose(settings.device), capture=False)  # a graph would skip the pruning
        self.held_set = torch.tensor(images.held_images), torch.tensor(images.held_labels, device=self.hardware.device)
        self._elastic_nets: dict[tuple[Candidate, int], Classifier | None] = {}  # each serves every sparsity

    def tuned(self, method: Method, sparsity: float, seeds: Sequence[int]) -> Point:
        tried = {each: self._score(method, sparsity, each, seeds[0]) for each in self._candidates(method)}
        best = max(tried, key=lambda each: np.nan_to_num(tried[each].accuracy))
        scores = [tried[best], *(self._score(method, sparsity, best, seed) for seed in seeds[1:])]
        return Point(sparsity, best, [score.accuracy for score in scores], [score.zeros for score in scores])

    def _candidates(self, method: Method) -> list[Candidate]:
        """The elastic net can't be told a sparsity. It spends the budget of all of them on one search for λ."""
        candidates = self.form.candidates
        if method != "elastic_net":
            return candidates
        penalties = np.geomspace(*self.form.l1_range, len(candidates) * len(self.form.sparsities))
        return [candidates[0].model_copy(update={"l1": float(l1)}) for l1 in penalties]

    def _score(self, method: Method, sparsity: float, candidate: Candidate, seed: int) -> Score:
        if method != "elastic_net":
            model = self._train(method, sparsity, candidate, seed)
        elif (candidate, seed) in self._elastic_nets:
            model = self._elastic_nets[candidate, seed]
        else:
            model = self._elastic_nets[candidate, seed] = self._train(method, 0.0, candidate, seed)
        if model is None:
            return Score(math.nan, math.nan)
        if method == "elastic_net" and share_of_zeros(model).share < sparsity:
            model = copy.deepcopy(model)
            prune([w for w in model.parameters() if w.ndim > 1], sparsity)
        score = Score(model.accuracy(*self.held_set), 100 * share_of_zeros(model).share)
        if self.verbose:
            print(f"{method}, {candidate}, seed {seed}: {score.accuracy:.2f}% at {score.zeros:.2f}% zeros", flush=True)
        return score

    def _train(self, method: Method, sparsity: float, candidate: Candidate, seed: int) -> Classifier | None:
        """None if the run diverged."""
        recipe = replace(
            self.form.train,
            **candidate.model_dump(exclude={"l1"}),
            sparsity=sparsity if method == "SparseSMD" else 0.0,
            matrices_only=method == "elastic_net",
            validation=0,  # `images` has it already
        )
        potential = PNorm(2) if candidate.l1 is None else ElasticNet(candidate.l1)
        training = Training(potential, recipe, self.images, seed, self.hardware, model=self.form.model)
        if method in ("gradual", "one_shot"):
            ramp_steps = recipe.ramp_steps(len(training.batches))
            pruning = Pruning(training.model.parameters(), sparsity, ramp_steps, gradual=method == "gradual")
            pruning.attach(training.step.optimizer)
        train([training])
        return None if training.progress.status == DIVERGED else training.model


def _run(method: str, point: Point) -> Run:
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
