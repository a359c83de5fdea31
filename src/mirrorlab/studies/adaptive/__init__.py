"""SGD against Adagrad, Adam, Newton and L-BFGS on overparameterized least squares, at equal training loss.

`trials` runs the optimizers and measures where they stop.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch.optim import SGD, Adagrad, Adam

from mirrorlab.errors import require
from mirrorlab.findings import GISELSSON, Candidates, Claim, Findings, Kind, Run, Verdict, lead_claim
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Potential
from mirrorlab.stats import paired_gap
from mirrorlab.studies.adaptive.trials import Problems, StackedRuns, Trial, best_trial, lbfgs, newton, stochastic

# Which geometry generalizes depends on the weights behind the labels, so the same rows get labels of two kinds.
TRUTHS = ("even weights", "even effects")
# Test errors within this share count as equal. Runs with one limit still differ a little at a finite loss, and
# enough seeds would make that significant.
SAME = 0.01
_MOST_ENTRIES = 10**7


@dataclass
class Settings:
    weights: PositiveInt
    samples: PositiveInt
    validation_samples: PositiveInt
    scale_ratio: Annotated[float, Field(ge=1, le=1e6)]
    target_loss: Annotated[float, Field(ge=1e-16, lt=1)]
    batch_size: PositiveInt
    steps: PositiveInt
    sgd_rates: Candidates
    adagrad_rates: Candidates
    adam_rates: Candidates

    def __post_init__(self) -> None:
        require(self.samples < self.weights, "samples", self.samples, "below weights")
        require(self.batch_size <= self.samples, "batch_size", self.batch_size, "at most samples")
        entries = self.weights * (self.samples + self.validation_samples)
        require(entries <= _MOST_ENTRIES, "weights × all samples", entries, f"at most {_MOST_ENTRIES:,}")


@dataclass(frozen=True)
class OptimizerTrials:
    """One optimizer on one kind of labels."""

    optimizer: str
    truth: str
    trials: list[Trial]

    @property
    def status(self) -> str:
        """That of the worst seed."""
        return min((trial.status for trial in self.trials), key=(DIVERGED, STOPPED_SHORT, FITTED).index)

    @property
    def test_errors(self) -> list[float]:
        return [trial.test_error for trial in self.trials]

    def ties_with(self, other: "OptimizerTrials") -> bool:
        gap = np.abs(np.subtract(self.test_errors, other.test_errors)).max()
        return bool(gap <= SAME * np.mean(other.test_errors))


@dataclass(frozen=True)
class Data:
    cells: list[OptimizerTrials]  # SGD's come first


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    problems, methods = draw(settings, seeds), []
    for name, rates, iterates in (
        ("SGD", settings.sgd_rates, partial(stochastic, SGD, settings.batch_size)),
        ("Adagrad", settings.adagrad_rates, partial(stochastic, Adagrad, settings.batch_size)),
        ("Adam", settings.adam_rates, partial(stochastic, Adam, settings.batch_size)),
        ("Newton", [1.0], newton),
        ("L-BFGS", [1.0], lbfgs),
    ):
        runs = StackedRuns(problems.A, problems.b, rates, settings.target_loss)
        runs.follow(islice(iterates(runs), settings.steps))
        for index, truth in enumerate(TRUTHS):
            trials = [best_trial(problems, runs, seed, index) for seed in range(len(seeds))]
            methods.append(OptimizerTrials(name, truth, trials))
    return Findings([_summary(method) for method in methods], _claims(methods, settings.target_loss), Data(methods))


def draw(settings: Settings, seeds: Sequence[int]) -> Problems:
    """Gaussian features of uneven scale. With even effects, a weight is as much larger as its feature is smaller."""
    scales = torch.from_numpy(np.geomspace(1, settings.scale_ratio, settings.weights))
    scales /= scales.norm()  # rows then have a length of about 1, whatever the size
    shape = (1 + settings.samples + settings.validation_samples, settings.weights)
    normal = torch.from_numpy(np.stack([np.random.default_rng(seed).standard_normal(shape) for seed in seeds]))
    planted = normal[:, :1] * torch.stack([torch.ones_like(scales), 1 / (scales * math.sqrt(settings.weights))])
    A, held_out = (normal[:, 1:] * scales).tensor_split([settings.samples], dim=1)
    return Problems(A.contiguous(), held_out, planted, planted @ A.mT, scales)


def _summary(method: OptimizerTrials) -> Run:
    trials = [vars(trial) for trial in method.trials]
    means = {key: float(np.mean([trial[key] for trial in trials])) for key in trials[0] if key != "status"}
    fitted = sum(trial.status == FITTED for trial in method.trials)
    return Run(
        f"{method.optimizer}, {method.truth}",
        {"optimizer": method.optimizer, "truth": method.truth},
        means if method.status == FITTED else {},
        method.status,
        f"{fitted} of {len(trials)} seeds reached the target loss",
    )


def _claims(methods: list[OptimizerTrials], target: float) -> list[Claim]:
    """A trial that did not reach the target has NaN for its measurements, which fails the claims that need it."""
    of = {method.optimizer: [other for other in methods if other.optimizer == method.optimizer] for method in methods}
    text = "Every optimizer is compared at the same training loss (relative difference from the target)"
    misses = [abs(trial.training_loss / target - 1) for method in methods for trial in method.trials]
    claims = [Claim(text, np.max(misses), 1e-4, kind=Kind.CODE)]
    for name in ("SGD", "Newton", "L-BFGS"):
        text = f"From zero, {name} stays in the row space of A, and so tends to the least-norm fit (relative distance)"
        distance = np.max([trial.off_row_space for method in of[name] for trial in method.trials])
        claims.append(Claim(text, distance, 1e-8, kind=Kind.THEOREM, source="linear algebra"))
    return [*claims, *(_worse_than_sgd(of[name], of["SGD"]) for name in ("Adagrad", "Adam", "Newton", "L-BFGS"))]


def _worse_than_sgd(methods: list[OptimizerTrials], sgds: list[OptimizerTrials]) -> Claim:
    """The slides say "can", so it is enough that one kind of labels shows it."""
    leads = {
        method.truth: paired_gap(method.test_errors, np.multiply(sgd.test_errors, 1 + SAME), len(TRUTHS))
        for method, sgd in zip(methods, sgds, strict=True)
    }
    truth = max(leads, key=lambda truth: leads[truth].interval or (-math.inf, -math.inf))
    text = f"On least squares, {methods[0].optimizer} can generalize worse than SGD"
    lead = {f"in test error on {truth}, after {SAME:.0%} of SGD's is set aside as a tie": leads[truth]}
    claim = lead_claim(text, lead, Kind.EMPIRICAL, GISELSSON)
    if all(map(OptimizerTrials.ties_with, methods, sgds)):
        evidence = f"Its test error is within {SAME:.0%} of SGD's in every seed, as both end at the least-norm fit."
        return replace(claim, verdict=Verdict.FAILS, evidence=evidence)
    return claim
