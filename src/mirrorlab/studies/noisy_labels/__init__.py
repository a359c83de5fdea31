"""With a share of the labels corrupted: regularizer mirror descent beside plain SMD and weight decay."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median_low
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import cross_entropy

from mirrorlab.errors import require
from mirrorlab.findings import Array, Candidates, Claim, Findings, Kind, Measured, Run, lead_claim
from mirrorlab.linear import solve
from mirrorlab.optim import SMD
from mirrorlab.optim.rmd import RMD
from mirrorlab.outcome import DIVERGED, FINISHED
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.stats import Estimate, log_spaced, paired_gap, pool

PLAIN, STOPPED_EARLY, DECAYED, REGULARIZED = "SMD", "SMD stopped early", "weight decay", "RMD"
_SOURCE = "Azizan, Lale and Hassibi, arXiv 2202.10788"
_VALIDATION_SAMPLES, _CLASSES = 400, 10
_LINEAR_SAMPLES, _LINEAR_WEIGHTS, _LINEAR_TEST = 100, 200, 1000
_RECORDS = 25
_TRAIN, _VALIDATION, _TEST = range(3)  # along the axis of splits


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
class Method:
    """One method's errors, with each seed at the setting that its validation data chose."""

    chosen: list[float]
    train: Estimate
    test: Estimate
    behind_rmd: Estimate  # its test error minus RMD's
    curve: Array  # the mean test error at each recorded epoch


@dataclass(frozen=True)
class Comparison:
    model: str
    potential: str
    share: float
    epochs: list[int]
    methods: dict[str, Method]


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


class Split(NamedTuple):
    inputs: Tensor
    labels: Tensor


class Task(NamedTuple):
    """One model for each trial (a share and a seed). They are stacked along the first axis, and train as one."""

    model: str
    start: list[Tensor]
    train: Split
    validation: Split
    test: Split
    misfit: Callable[[list[Tensor], Split], Tensor]  # of each sample: its residual if signed, else its loss
    error: Callable[[list[Tensor], Split], Tensor]  # of each trial
    signed: bool
    epochs: int
    batch_size: int
    lr: float
    momentum: float


class Trained(NamedTuple):
    weights: list[Tensor]
    epochs: list[int]
    errors: Tensor  # recorded epoch × (train, validation, test) × trial; infinite once a trial has diverged


def corrupt(labels: Tensor, share: float, random: np.random.Generator) -> Tensor:
    """Give a random `share` of the samples a wrong class, or the target of another sample."""
    count = round(share * len(labels))
    chosen, labels = torch.from_numpy(random.permutation(len(labels))[:count]), labels.clone()
    if labels.is_floating_point():
        labels[chosen] = labels[chosen.roll(1)]
    else:
        labels[chosen] = (labels[chosen] + torch.from_numpy(random.integers(1, _CLASSES, count))) % _CLASSES
    return labels


def _splits(inputs: Tensor, labels: Tensor, samples: int, share: float, random: np.random.Generator) -> list[Tensor]:
    """Only the test labels are clean: whoever has noisy training data has noisy validation data."""
    edges = [samples, samples + _VALIDATION_SAMPLES]
    (train, validation, test), (known, held, true) = inputs.tensor_split(edges), labels.tensor_split(edges)
    return [train, corrupt(known, share, random), validation, corrupt(held, share, random), test, true]


def _stacked(trials: list[list[Tensor]]) -> tuple[list[Tensor], Split, Split, Split]:
    stacks = [torch.stack(column) for column in zip(*trials, strict=True)]
    return stacks[6:], Split(*stacks[:2]), Split(*stacks[2:4]), Split(*stacks[4:6])


def linear_task(settings: Settings, seeds: Sequence[int]) -> Task:
    """Gaussian features whose j-th has variance 1/j, and planted weights that give the targets a mean square of 1."""
    trials = []
    for share, seed in product(settings.shares, seeds):
        random = np.random.default_rng(seed)
        shape = (_LINEAR_SAMPLES + _VALIDATION_SAMPLES + _LINEAR_TEST, _LINEAR_WEIGHTS)
        X = torch.from_numpy(random.standard_normal(shape) / np.sqrt(np.arange(1, _LINEAR_WEIGHTS + 1)))
        y = X @ torch.from_numpy(random.standard_normal(_LINEAR_WEIGHTS))
        splits = _splits(X, y / y.square().mean().sqrt(), _LINEAR_SAMPLES, share, random)
        trials.append([*splits, X.new_zeros(1, _LINEAR_WEIGHTS)])

    def residuals(weights: list[Tensor], split: Split) -> Tensor:
        return (weights[0] @ split.inputs.mT)[:, 0] - split.labels

    def error(weights: list[Tensor], split: Split) -> Tensor:
        return residuals(weights, split).square().mean(1)

    return Task("linear", *_stacked(trials), residuals, error, True, settings.linear_epochs, _LINEAR_SAMPLES, 1.0, 0.9)


def network_task(settings: Settings, seeds: Sequence[int]) -> Task:
    """One hidden layer of ReLUs on the digits. A seed sets the split, the corruption and the start."""
    images, digits = map(torch.from_numpy, load_digits(return_X_y=True))
    pixels, hidden, trials = images.shape[1], settings.hidden, []
    for share, seed in product(settings.shares, seeds):
        random = np.random.default_rng(seed)
        order = random.permutation(len(digits))
        inputs = images[order].float()
        inputs = (inputs - inputs[: settings.samples].mean(0)) / inputs[: settings.samples].std()
        shapes = [(hidden, pixels), (hidden, 1), (_CLASSES, hidden), (_CLASSES, 1)]
        start = [
            torch.from_numpy(random.uniform(-1, 1, shape) / math.sqrt(fan_in)).float()
            for shape, fan_in in zip(shapes, (pixels, pixels, hidden, hidden), strict=True)
        ]
        trials.append([*_splits(inputs, digits[order], settings.samples, share, random), *start])

    def scores(weights: list[Tensor], split: Split) -> Tensor:
        return weights[3].baddbmm(weights[2], weights[1].baddbmm(weights[0], split.inputs.mT).relu_())

    def losses(weights: list[Tensor], split: Split) -> Tensor:
        return cross_entropy(scores(weights, split), split.labels, reduction="none")

    def error(weights: list[Tensor], split: Split) -> Tensor:
        top, guesses = scores(weights, split).max(1)
        return 100 * (guesses != split.labels).double().where(top.isfinite(), math.nan).mean(1)

    schedule = settings.epochs, settings.batch_size, settings.lr, settings.momentum
    return Task("network", *_stacked(trials), losses, error, False, *schedule)


def _batches(task: Task, shuffler: torch.Generator) -> Iterator[tuple[Tensor | slice, Split]]:
    """One epoch's batches, each with its rows in the training set."""
    samples = task.train.labels.shape[1]
    if task.batch_size >= samples:
        yield slice(None), task.train
        return
    for rows in torch.randperm(samples, generator=shuffler).split(task.batch_size):
        # This copies several times faster than inputs[:, rows].
        yield rows, Split(task.train.inputs.index_select(1, rows), task.train.labels[:, rows])


def train(task: Task, psi: Potential, decay: float = 0.0, loss_weight: float | None = None) -> Trained:
    trials, samples = task.train.labels.shape
    weights = [tensor.clone().requires_grad_() for tensor in task.start]
    # The mean over trials shrinks each one's gradient, which the rate and the decay make up for.
    optimizer = SMD(weights, task.lr * trials, psi, task.momentum, weight_decay=decay / trials, scaled=True)
    rmd = None if loss_weight is None else RMD(optimizer, trials * samples, loss_weight, signed=task.signed)
    # At a constant rate, weight decay would end on the noise of its last batches, while the other two settle.
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, task.epochs)
    places, shuffler = torch.arange(trials * samples).view(trials, samples), torch.Generator().manual_seed(0)
    recorded, errors = log_spaced(task.epochs, _RECORDS), []
    for epoch in range(1, task.epochs + 1):
        for rows, batch in _batches(task, shuffler):
            misfit = task.misfit(weights, batch).flatten()
            if rmd is not None:
                loss = rmd(misfit, places[:, rows].flatten())
            else:
                loss = (misfit.square() / 2 if task.signed else misfit).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        if epoch in recorded:
            with torch.no_grad():
                errors.append(torch.stack([task.error(weights, s) for s in (task.train, task.validation, task.test)]))
    return Trained([w.detach() for w in weights], recorded, torch.stack(errors).nan_to_num(math.inf, math.inf))


def compare(
    task: Task, name: str, psi: Potential, shares: list[float], decays: list[float], loss_weights: list[float]
) -> tuple[list[Comparison], list[Trained]]:
    """A comparison for each share, and RMD's runs. Each trial picks its own setting, by validation error alone."""
    plain = train(task, psi)
    decayed = [train(task, psi, decay=decay) for decay in decays]
    regularized = [train(task, psi, loss_weight=weight) for weight in loss_weights]
    # The values to choose from, and their errors as value × epoch × split × trial.
    candidates: dict[str, tuple[Sequence[float], Tensor]] = {
        PLAIN: ([task.epochs], plain.errors[None]),
        STOPPED_EARLY: (plain.epochs, plain.errors[:, None]),
        DECAYED: (decays, torch.stack([trained.errors for trained in decayed])),
        REGULARIZED: (loss_weights, torch.stack([trained.errors for trained in regularized])),
    }
    comparisons = []
    for share, trials in zip(shares, torch.arange(len(task.train.labels)).chunk(len(shares)), strict=True):
        choices = {method: _choose(values, errors[..., trials]) for method, (values, errors) in candidates.items()}
        rmd_errors = choices[REGULARIZED][1][:, -1, _TEST]
        methods = {
            method: Method(
                chosen,
                train=pool(errors[:, -1, _TRAIN]),
                test=pool(errors[:, -1, _TEST]),
                behind_rmd=paired_gap(errors[:, -1, _TEST], rmd_errors),
                curve=errors[..., _TEST].mean(0).numpy(),
            )
            for method, (chosen, errors) in choices.items()
        }
        comparisons.append(Comparison(task.model, name, share, plain.epochs, methods))
    return comparisons, regularized


def _choose(values: Sequence[float], errors: Tensor) -> tuple[list[float], Tensor]:
    """Each trial's value of least final validation error, and its errors there as trial × epoch × split."""
    best = errors[:, -1, _VALIDATION].argmin(0)
    return [values[index] for index in best], errors[best, ..., torch.arange(len(best))]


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
    def distance(momentum: float) -> float:
        [w] = train(unsigned._replace(momentum=momentum), PNorm(2), loss_weight=loss_weight).weights
        return ridge_distance(task.train, w, loss_weight)

    def losses(weights: list[Tensor], split: Split) -> Tensor:
        # The published method has no signs. The clamp changes no value, but keeps our RMD from recovering them.
        return (task.misfit(weights, split).square() / 2).clamp_min(0)

    unsigned = task._replace(misfit=losses, signed=False)
    return Unsigned(loss_weight, task.momentum, distance(0.0), distance(task.momentum))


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


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    for name, psi in potentials.items():
        require(psi.separable, "each potential of noisy_labels", name, "a sum over the weights")
    linear, weights = linear_task(settings, seeds), settings.linear_loss_weights
    decays = [1 / (weight * _LINEAR_SAMPLES) for weight in weights]
    comparisons, regularized = compare(linear, "l2", PNorm(2), settings.shares, decays, weights)
    distances = [
        ridge_distance(linear.train, w, weight)
        for trained, weight in zip(regularized, weights, strict=True)
        for w in (trained.weights[0], _solved(linear.train, weight))
    ]
    network = network_task(settings, seeds)
    for name, psi in potentials.items():
        comparisons += compare(network, name, psi, settings.shares, settings.decays, settings.loss_weights)[0]
    data = Data(comparisons, np.max(distances), _without_signs(linear, median_low(weights)))
    runs = [_run(comparison, name) for comparison in comparisons for name in comparison.methods]
    return Findings(runs, _claims(data), data)
