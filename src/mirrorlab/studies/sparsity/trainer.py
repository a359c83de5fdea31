"""Trains one method at one sparsity, and chooses its settings on the first seed."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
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
from mirrorlab.findings import Measured
from mirrorlab.outcome import DIVERGED
from mirrorlab.potentials import ElasticNet, PNorm
from mirrorlab.stats import Estimate, pool
from mirrorlab.studies.sparsity.pruning import Pruning, prune

Method = Literal["SparseSMD", "gradual", "one_shot", "elastic_net"]


class Candidate(BaseModel, frozen=True, extra="forbid"):
    """Settings to try."""

    lr: PositiveFloat
    weight_decay: Annotated[float, Field(ge=0, le=1)]
    ramp: Annotated[float, Field(ge=0, le=1)]
    l1: float | None = None  # the elastic net's λ, which the study fills in


class Form(BaseModel, extra="forbid"):
    """One size of the study: its network, images and budget."""

    model: str
    data: DataSettings
    train: Recipe
    sparsities: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(min_length=1)]
    candidates: Annotated[list[Candidate], Field(min_length=1)]
    l1_range: tuple[PositiveFloat, PositiveFloat]


class Score(NamedTuple):
    """In per cent, and NaN for a run that diverged."""

    accuracy: float
    zeros: float


@dataclass(frozen=True)
class Tuned:
    """One method at one sparsity, with the settings that did best on the first seed."""

    sparsity: float
    chosen: Candidate
    accuracies: list[Measured]  # by seed
    zeros: list[Measured]

    @property
    def accuracy(self) -> Estimate:
        return pool(self.accuracies)


class Trainer:
    """Tunes and scores the methods, with the pipeline's own training loop."""

    def __init__(self, form: Form, root: str | None, device: str) -> None:
        self.form, self.verbose = form, form.data.name != "digits"
        images = load_images(replace(form.data, root=root))
        self.images = images = images.with_validation(form.train.validation)
        self.hardware = replace(Hardware.choose(device), capture=False)  # a graph would skip the pruning
        self.held_set = torch.tensor(images.held_images), torch.tensor(images.held_labels, device=self.hardware.device)
        self._elastic_net = cache(partial(self._train, "elastic_net", 0.0))  # each run serves every sparsity

    def tuned(self, method: Method, sparsity: float, seeds: Sequence[int]) -> Tuned:
        tried = {each: self._score(method, sparsity, each, seeds[0]) for each in self._candidates(method)}
        best = max(tried, key=lambda each: np.nan_to_num(tried[each].accuracy))
        scores = [tried[best], *(self._score(method, sparsity, best, seed) for seed in seeds[1:])]
        return Tuned(sparsity, best, [score.accuracy for score in scores], [score.zeros for score in scores])

    def _candidates(self, method: Method) -> list[Candidate]:
        """The elastic net can't be told a sparsity. It spends the budget of all of them on one search for λ."""
        candidates = self.form.candidates
        if method != "elastic_net":
            return candidates
        penalties = np.geomspace(*self.form.l1_range, len(candidates) * len(self.form.sparsities))
        return [candidates[0].model_copy(update={"l1": float(l1)}) for l1 in penalties]

    def _score(self, method: Method, sparsity: float, candidate: Candidate, seed: int) -> Score:
        elastic = method == "elastic_net"
        model = self._elastic_net(candidate, seed) if elastic else self._train(method, sparsity, candidate, seed)
        if model is None:
            return Score(math.nan, math.nan)
        if elastic and share_of_zeros(model).share < sparsity:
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
