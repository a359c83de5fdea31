"""With a share of the labels corrupted: regularizer mirror descent beside plain SMD and weight decay."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median_low
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import cross_entropy

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear import solve
from mirrorlab.linear._numerics.arrays import log_spaced
from mirrorlab.optim import SMD
from mirrorlab.optim.rmd import RMD
from mirrorlab.outcome import DIVERGED, FINISHED
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.stats import estimate, finite, least_lead, worst

PLAIN, STOPPED_EARLY, DECAYED, REGULARIZED = "SMD", "SMD stopped early", "weight decay", "RMD"
_VALIDATION, _MOST_DIGITS, _CLASSES = 400, 1200, 10
_LINEAR_SAMPLES, _LINEAR_WEIGHTS, _LINEAR_TEST = 100, 200, 1000
_RECORDS = 25


@dataclass
class Settings:
    shares: list[float]
    linear_loss_weights: list[float]
    linear_epochs: int
    loss_weights: list[float]
    decays: list[float]
    samples: int
    hidden: int
    epochs: int
    batch_size: int
    lr: float
    momentum: float

    def __post_init__(self) -> None:
        shares = self.shares
        sound = 0 < len(set(shares)) == len(shares) and all(0 <= share < 1 for share in shares)
        require(sound, "shares", shares, "a list of different numbers from 0 to below 1")
        for key in ("linear_loss_weights", "loss_weights", "decays"):
            grid = getattr(self, key)
            require(bool(grid) and all(0 < value < math.inf for value in grid), key, grid, "a list of numbers above 0")
        for key in ("linear_epochs", "epochs", "batch_size"):
            require(getattr(self, key) >= 1, key, getattr(self, key), "at least 1")
        require(1 <= self.samples <= _MOST_DIGITS, "samples", self.samples, f"from 1 to {_MOST_DIGITS}")
        require(1 <= self.hidden <= 10_000, "hidden", self.hidden, "from 1 to 10,000")
        require(0 < self.lr < math.inf, "lr", self.lr, "finite and above 0")
        require(0 <= self.momentum < 1, "momentum", self.momentum, "from 0 to below 1")


class Split(NamedTuple):
    inputs: Tensor
    labels: Tensor


class Task(NamedTuple):
    """One model for each trial (a share and a seed). They are stacked along the first axis, and train as one."""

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
    edges = [samples, samples + _VALIDATION]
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
        shape = (_LINEAR_SAMPLES + _VALIDATION + _LINEAR_TEST, _LINEAR_WEIGHTS)
        X = torch.from_numpy(random.standard_normal(shape) / np.sqrt(np.arange(1, _LINEAR_WEIGHTS + 1)))
        y = X @ torch.from_numpy(random.standard_normal(_LINEAR_WEIGHTS))
        splits = _splits(X, y / y.square().mean().sqrt(), _LINEAR_SAMPLES, share, random)
        trials.append([*splits, X.new_zeros(1, _LINEAR_WEIGHTS)])

    def residuals(weights: list[Tensor], split: Split) -> Tensor:
        return (weights[0] @ split.inputs.mT)[:, 0] - split.labels

    def error(weights: list[Tensor], split: Split) -> Tensor:
        return residuals(weights, split).square().mean(1)

    return Task(*_stacked(trials), residuals, error, True, settings.linear_epochs, _LINEAR_SAMPLES, 1.0, 0.9)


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
    return Task(*_stacked(trials), losses, error, False, *schedule)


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
        whole = task.batch_size >= samples
        for batch in [slice(None)] if whole else torch.randperm(samples, generator=shuffler).split(task.batch_size):
            misfit = task.misfit(weights, Split(task.train.inputs[:, batch], task.train.labels[:, batch])).flatten()
            if rmd is not None:
                loss = rmd(misfit, places[:, batch].flatten())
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
    task: Task, psi: Potential, shares: list[float], decays: list[float], loss_weights: list[float]
) -> tuple[list[Record], list[Trained]]:
    """A comparison for each share, and RMD's runs. Each trial picks its own setting, by validation error alone."""
    plain = train(task, psi)
    decayed = [train(task, psi, decay=decay) for decay in decays]
    regularized = [train(task, psi, loss_weight=weight) for weight in loss_weights]
    # The values to choose from, and for each its errors as epoch × split × trial.
    candidates: dict[str, tuple[Sequence[float], Tensor]] = {
        PLAIN: ([task.epochs], plain.errors[None]),
        STOPPED_EARLY: (plain.epochs, plain.errors[:, None]),
        DECAYED: (decays, torch.stack([trained.errors for trained in decayed])),
        REGULARIZED: (loss_weights, torch.stack([trained.errors for trained in regularized])),
    }
    comparisons = []
    for share, trials in zip(shares, torch.arange(len(task.train.labels)).chunk(len(shares)), strict=True):
        methods = {name: _chosen(values, errors[..., trials]) for name, (values, errors) in candidates.items()}
        tests = {name: method.pop("tests") for name, method in methods.items()}
        for name, method in methods.items():
            method["behind_rmd"] = estimate(tests[name] - tests[REGULARIZED])
        comparisons.append({"share": share, "epochs": plain.epochs, "methods": methods})
    return comparisons, regularized


def _chosen(values: Sequence[float], errors: Tensor) -> Record:
    best = errors[:, -1, 1].argmin(0)
    chosen = errors[best, ..., torch.arange(len(best))]  # trial × epoch × split
    return {
        "chosen": [values[index] for index in best],
        "train": estimate(chosen[:, -1, 0]),
        "test": estimate(chosen[:, -1, 2]),
        "tests": chosen[:, -1, 2],
        "curve": [finite(error) for error in chosen[..., 2].mean(0)],
    }


def _solved(split: Split, loss_weight: float) -> Tensor:
    """The linear solver's own RMD, in the shape of a task's weights."""
    return torch.stack([solve(X, y, PNorm(2), regularization=loss_weight).w[None] for X, y in zip(*split, strict=True)])


def ridge_distance(split: Split, w: Tensor, loss_weight: float) -> float:
    """The largest relative distance, over the trials, from w to the closed form of ridge regression at α = 1/λ."""
    X, y = split
    gram = X @ X.mT + torch.eye(y.shape[1], dtype=X.dtype) / loss_weight
    ridge = torch.linalg.solve(gram, y)[:, None] @ X
    return float(((w - ridge).norm(dim=2) / ridge.norm(dim=2)).max())


def _without_signs(task: Task, loss_weight: float) -> Record:
    """How far from ridge regression RMD ends when it is given √(2L) in place of the residuals."""
    unsigned = task._replace(misfit=lambda weights, split: task.misfit(weights, split).square() / 2, signed=False)
    distances = {}
    for key, momentum in {"plain": 0.0, "with_momentum": task.momentum}.items():
        [w] = train(unsigned._replace(momentum=momentum), PNorm(2), loss_weight=loss_weight).weights
        distances[key] = finite(ridge_distance(task.train, w, loss_weight))
    return {"loss_weight": loss_weight, "momentum": task.momentum, **distances}


def _runs(comparison: Record) -> list[Run]:
    setting, runs = {key: comparison[key] for key in ("model", "potential", "share")}, []
    for name, method in comparison["methods"].items():
        errors = {f"{split}_error": method[split]["mean"] for split in ("train", "test")}
        title, params = "{model} {potential} {share:.0%} ".format(**setting) + name, {**setting, "method": name}
        if None in errors.values():
            runs.append(Run(title, params, {}, DIVERGED, "a seed's errors were not finite"))
        else:
            runs.append(Run(title, params, errors, FINISHED, f"it ran for {comparison['epochs'][-1]} epochs"))
    return runs


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    for name, psi in potentials.items():
        require(psi.separable, "each potential of noisy_labels", name, "a sum over the weights")
    task, weights = linear_task(settings, seeds), settings.linear_loss_weights
    decays = [1 / (weight * _LINEAR_SAMPLES) for weight in weights]
    found, regularized = compare(task, PNorm(2), settings.shares, decays, weights)
    comparisons = [{"model": "linear", "potential": "l2", **comparison} for comparison in found]
    ridge = worst(
        ridge_distance(task.train, w, weight)
        for trained, weight in zip(regularized, weights, strict=True)
        for w in (trained.weights[0], _solved(task.train, weight))
    )
    unsigned = _without_signs(task, median_low(weights))
    claims = [Claim("On a linear model, RMD meets ridge regression: relative distance", ridge, 1e-6)]

    task, leads = network_task(settings, seeds), []
    for name, psi in potentials.items():
        found, _ = compare(task, psi, settings.shares, settings.decays, settings.loss_weights)
        comparisons += [{"model": "network", "potential": name, **comparison} for comparison in found]
        leads += [comparison["methods"][PLAIN]["behind_rmd"] for comparison in found if comparison["share"]]
    if leads and len(seeds) > 1:
        text = "With noisy labels a network errs less under RMD than under SMD: least lead in points, at 95%"
        claims.append(Claim(text, least_lead(leads), 0, at_least=True))
    runs = [each for comparison in comparisons for each in _runs(comparison)]
    return Findings(runs, claims, {"comparisons": comparisons, "ridge_distance": ridge, "unsigned": unsigned})
