"""SGD against Adagrad, Adam, Newton and L-BFGS on overparameterized least squares, at equal training loss."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.optim import LBFGS, SGD, Adagrad, Adam

from mirrorlab.errors import require
from mirrorlab.findings import GISELSSON, Candidates, Claim, Findings, Kind, Measured, Run, lead_claim
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Potential
from mirrorlab.stats import paired_gap

# Which geometry generalizes depends on the weights behind the labels, so the same rows get labels of two kinds.
TRUTHS = ("even weights", "even effects")
# Test errors within this share count as equal. StackedRuns with one limit still differ a little at a finite loss, and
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
class Trial:
    """One seed, at the rate with the least validation error. It has no measurements if no rate reached the target."""

    status: str
    rate: Measured = math.nan
    steps: Measured = math.nan
    training_loss: Measured = math.nan
    norm: Measured = math.nan  # over that of the least-norm fit
    off_row_space: Measured = math.nan
    test_error: Measured = math.nan  # the expected squared error on a new row, over that of predicting zero


@dataclass(frozen=True)
class Method:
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

    def ties_with(self, other: "Method") -> bool:
        return np.abs(np.subtract(self.test_errors, other.test_errors)).max() <= SAME * np.mean(other.test_errors)


@dataclass(frozen=True)
class Data:
    cells: list[Method]  # SGD's come first


class Problems(NamedTuple):
    """The data of all the seeds, which the first axis counts."""

    A: Tensor
    held_out: Tensor
    planted: Tensor  # (seed, truth, feature)
    b: Tensor  # (seed, truth, row)
    scales: Tensor  # of the features, the same for every seed


class StackedRuns:
    """An optimizer's runs from zero, indexed by (seed, rate, truth). Each stops where its loss equals the target."""

    def __init__(self, A: Tensor, b: Tensor, rates: int, target: float) -> None:
        self.A, self.b = A, b[:, None]
        self.goal = target * self.b.square().sum(-1)
        self.w = A.new_zeros(len(A), rates, b.shape[1], A.shape[-1])
        self.residual = self._residual(self.w)
        self.stopped_w = self.w.clone()
        self.steps = torch.zeros(self.w.shape[:-1], dtype=torch.int64)  # 0 until the run reaches the target
        self.diverged = torch.zeros_like(self.steps, dtype=torch.bool)

    def _residual(self, w: Tensor) -> Tensor:
        return (w.flatten(1, 2) @ self.A.mT).unflatten(1, w.shape[1:3]) - self.b

    def follow(self, iterates: Iterator[Tensor]) -> None:
        """Take these iterates until every run has reached the target, inside a step that is cut short, or diverged."""
        for step, w in enumerate(iterates, 1):
            residual = self._residual(w)
            loss = residual.square().sum(-1)
            arrived = (loss <= self.goal) & (self.steps == 0)
            if arrived.any():
                # The loss is quadratic along the step. Measuring back from its end avoids cancellation.
                back = self.residual - residual
                curve, slope, slack = back.square().sum(-1), (back * residual).sum(-1), self.goal - loss
                share = ((slope.square() + curve * slack).sqrt() - slope) / curve
                self.stopped_w[arrived] = w.lerp(self.w, share[..., None])[arrived]
                self.steps[arrived] = step
            self.w, self.residual, self.diverged = w, residual, ~loss.isfinite()
            if ((self.steps > 0) | self.diverged).all():
                return


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    problems, methods = draw(settings, seeds), []
    for name, rates, iterates in (
        ("SGD", settings.sgd_rates, partial(_stochastic, SGD, settings.batch_size)),
        ("Adagrad", settings.adagrad_rates, partial(_stochastic, Adagrad, settings.batch_size)),
        ("Adam", settings.adam_rates, partial(_stochastic, Adam, settings.batch_size)),
        ("Newton", [1.0], _newton),
        ("L-BFGS", [1.0], _lbfgs),
    ):
        runs = StackedRuns(problems.A, problems.b, len(rates), settings.target_loss)
        runs.follow(islice(iterates(runs, rates), settings.steps))
        for index, truth in enumerate(TRUTHS):
            trials = [_trial(problems, runs, rates, seed, index) for seed in range(len(seeds))]
            methods.append(Method(name, truth, trials))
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


def _stochastic(
    kind: type[SGD | Adagrad | Adam], batch_size: int, runs: StackedRuns, rates: list[float]
) -> Iterator[Tensor]:
    """These optimizers treat each weight alone, so one instance can run every seed, rate and truth."""
    weights = [w.clone() for w in runs.w.unbind(1)]
    optimizer = kind([{"params": [w], "lr": rate} for w, rate in zip(weights, rates, strict=True)])
    # The rows are drawn independently, so the seeds lose nothing by sharing one order of batches.
    order = torch.Generator().manual_seed(0)
    while True:
        rows = torch.randperm(runs.A.shape[1], generator=order)[:batch_size]
        gradients = runs.residual.index_select(-1, rows).flatten(1, 2) @ runs.A.index_select(1, rows) / batch_size
        for w, gradient in zip(weights, gradients.view_as(runs.w).unbind(1), strict=True):
            w.grad = gradient
        optimizer.step()
        yield torch.stack(weights, 1)


def _newton(runs: StackedRuns, rates: list[float]) -> Iterator[Tensor]:
    """The Hessian AᵀA is singular. Its pseudo-inverse times the gradient is A⁺(Aw − b), and one such step fits."""
    yield runs.w - runs.residual @ torch.linalg.pinv(runs.A).mT[:, None]


def _lbfgs(runs: StackedRuns, rates: list[float]) -> Iterator[Tensor]:
    """L-BFGS mixes all of its weights, so each run has an optimizer of its own."""

    def iterates(A: Tensor, b: Tensor) -> Iterator[Tensor]:
        w = A.new_zeros(A.shape[1])
        optimizer = LBFGS(
            [w], max_iter=1, max_eval=25, tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            residual = A @ w - b
            w.grad = residual @ A
            return residual @ residual / 2

        while True:
            optimizer.step(loss)
            yield w

    each = [iterates(A, b) for A, [labels] in zip(runs.A, runs.b, strict=True) for b in labels]
    for weights in zip(*each, strict=True):
        yield torch.stack(weights).view_as(runs.w)


def _trial(problems: Problems, runs: StackedRuns, rates: list[float], seed: int, truth: int) -> Trial:
    candidates, steps = runs.stopped_w[seed, :, truth], runs.steps[seed, :, truth]
    if not steps.any():
        return Trial(DIVERGED if runs.diverged[seed, :, truth].all() else STOPPED_SHORT)
    A, b, planted, scales = problems.A[seed], problems.b[seed, truth], problems.planted[seed, truth], problems.scales
    validation = ((candidates - planted) @ problems.held_out[seed].T).norm(dim=1)
    best = int(validation.where(steps > 0, math.inf).argmin())
    w, inverse = candidates[best], torch.linalg.pinv(A)
    return Trial(
        FITTED,
        rates[best],
        int(steps[best]),
        training_loss=float((A @ w - b).norm() / b.norm()) ** 2,
        norm=float(w.norm() / (inverse @ b).norm()),
        off_row_space=float((w - inverse @ (A @ w)).norm() / w.norm()),
        test_error=float((scales * (w - planted)).norm() / (scales * planted).norm()) ** 2,
    )


def _summary(method: Method) -> Run:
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


def _claims(methods: list[Method], target: float) -> list[Claim]:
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


def _worse_than_sgd(methods: list[Method], sgds: list[Method]) -> Claim:
    """The slides say "can", so it is enough that one kind of labels shows it."""
    leads = {
        method.truth: paired_gap(method.test_errors, np.multiply(sgd.test_errors, 1 + SAME), len(TRUTHS))
        for method, sgd in zip(methods, sgds, strict=True)
    }
    truth = max(leads, key=lambda truth: leads[truth].interval or (-math.inf, -math.inf))
    text = f"On least squares, {methods[0].optimizer} can generalize worse than SGD"
    lead = {f"in test error on {truth}, after {SAME:.0%} of SGD's is set aside as a tie": leads[truth]}
    claim = lead_claim(text, lead, Kind.EMPIRICAL, GISELSSON)
    if all(map(Method.ties_with, methods, sgds)):
        claim.evidence = f"Its test error is within {SAME:.0%} of SGD's in every seed."
    return claim
