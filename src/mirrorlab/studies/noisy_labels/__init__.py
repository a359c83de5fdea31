"""With a share of the labels corrupted: regularizer mirror descent beside plain SMD and weight decay.

`tasks` has the data and the two models, and `training` trains and compares the methods.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from mirrorlab.errors import require
from mirrorlab.findings import Candidates, Claim, Findings, Kind, Measured, Run, lead_claim
from mirrorlab.linear import solve
from mirrorlab.outcome import DIVERGED, FINISHED
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.studies.noisy_labels.tasks import (
    LINEAR_SAMPLES,
    Split,
    Task,
    TrainingSettings,
    linear_task,
    network_task,
)
from mirrorlab.studies.noisy_labels.training import DECAYED, PLAIN, Comparison, compare, train

_SOURCE = "Azizan, Lale and Hassibi, arXiv 2202.10788"


@dataclass
class Settings:
    shares: list[Annotated[float, Field(ge=0, lt=1)]]
    linear_loss_weights: Candidates
    linear_epochs: PositiveInt
    loss_weights: Candidates
    decays: Candidates
    samples: Annotated[int, Field(ge=1, le=1200)]
    hidden: Annotated[int, Field(ge=1, le=10_000)]
    epochs: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat
    momentum: Annotated[float, Field(ge=0, lt=1)]

    def __post_init__(self) -> None:
        require(0 < len(set(self.shares)) == len(self.shares), "shares", self.shares, "a list of different numbers")


@dataclass(frozen=True)
class Unsigned:
    """How far from ridge regression RMD ends when it is given √(2L) in place of the residuals."""

    loss_weight: float
    momentum: float
    plain: Measured
    with_momentum: Measured


@dataclass(frozen=True)
class Data:
    comparisons: list[Comparison]
    ridge_distance: Measured
    unsigned: Unsigned


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    for name, psi in potentials.items():
        require(psi.separable, "each potential of noisy_labels", name, "a sum over the weights")
    linear, weights = linear_task(settings.shares, seeds, settings.linear_epochs), settings.linear_loss_weights
    decays = [1 / (weight * LINEAR_SAMPLES) for weight in weights]
    comparisons, regularized = compare(linear, "l2", PNorm(2), settings.shares, decays, weights)
    distances = [
        ridge_distance(linear.train, w, weight)
        for trained, weight in zip(regularized, weights, strict=True)
        for w in (trained.weights[0], _solved(linear.train, weight))
    ]
    recipe = TrainingSettings(settings.epochs, settings.batch_size, settings.lr, settings.momentum)
    network = network_task(settings.shares, seeds, settings.samples, settings.hidden, recipe)
    for name, psi in potentials.items():
        comparisons += compare(network, name, psi, settings.shares, settings.decays, settings.loss_weights)[0]
    data = Data(comparisons, np.max(distances), _without_signs(linear, median_low(weights)))
    runs = [_run(comparison, name) for comparison in comparisons for name in comparison.methods]
    return Findings(runs, _claims(data), data)


def _solved(split: Split, loss_weight: float) -> Tensor:
    """The linear solver's own RMD, in the shape of a task's weights."""
    return torch.stack([solve(X, y, PNorm(2), regularization=loss_weight).w[None] for X, y in zip(*split, strict=True)])


def ridge_distance(split: Split, w: Tensor, loss_weight: float) -> float:
    """The largest relative distance, over the trials, from w to the closed form of ridge regression at α = 1/λ."""
    X, y = split
    gram = X @ X.mT + torch.eye(y.shape[1], dtype=X.dtype) / loss_weight
    ridge = torch.linalg.solve(gram, y)[:, None] @ X
    return float(((w - ridge).norm(dim=2) / ridge.norm(dim=2)).max())


def _without_signs(task: Task, loss_weight: float) -> Unsigned:
    def losses(weights: list[Tensor], split: Split) -> Tensor:
        # The published method has no signs. The clamp changes no value, but keeps our RMD from recovering them.
        return (task.misfit(weights, split).square() / 2).clamp_min(0)

    def distance(momentum: float) -> float:
        unsigned = task._replace(misfit=losses, signed=False, recipe=task.recipe._replace(momentum=momentum))
        [w] = train(unsigned, PNorm(2), loss_weight=loss_weight).weights
        return ridge_distance(task.train, w, loss_weight)

    return Unsigned(loss_weight, task.recipe.momentum, distance(0.0), distance(task.recipe.momentum))


def _run(comparison: Comparison, name: str) -> Run:
    method, model, potential, share = comparison.methods[name], comparison.model, comparison.potential, comparison.share
    title = f"{model} {potential} {share:.0%} {name}"
    params = {"model": model, "potential": potential, "share": share, "method": name}
    if method.train.mean is None or method.test.mean is None:
        return Run(title, params, {}, DIVERGED, "a seed's errors were not finite")
    errors = {"train_error": method.train.mean, "test_error": method.test.mean}
    return Run(title, params, errors, FINISHED, f"it ran for {comparison.epochs[-1]} epochs")


def _claims(data: Data) -> list[Claim]:
    exact = "On a linear model with signed residuals, RMD ends at ridge regression (relative distance)"
    close = "Given only the losses, as published, RMD ends close to ridge regression (relative distance)"
    claims = [
        Claim(exact, data.ridge_distance, 1e-6, kind=Kind.THEOREM, source=_SOURCE),
        Claim(close, data.unsigned.plain, 0.1, kind=Kind.THEOREM, source=_SOURCE),
    ]
    noisy = [comparison for comparison in data.comparisons if comparison.model == "network" and comparison.share]
    for baseline in (PLAIN, DECAYED):
        text = f"With noisy labels, a network generalizes better under RMD than under {baseline}"
        leads = {
            f"points at {c.share:.0%} corrupted, under {c.potential}": c.methods[baseline].behind_rmd for c in noisy
        }
        remark = "Our network is a small one on digits, and the paper's are deep."
        claims.append(lead_claim(text, leads, Kind.EMPIRICAL, _SOURCE, remark))
    return claims
