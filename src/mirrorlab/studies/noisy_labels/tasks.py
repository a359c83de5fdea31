"""A linear model and a small network, each with data whose labels are partly corrupted."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import default_collate

LINEAR_SAMPLES, _LINEAR_WEIGHTS, _LINEAR_TEST = 100, 200, 1000
_VALIDATION_SAMPLES, _CLASSES = 400, 10


class Split(NamedTuple):
    inputs: Tensor
    labels: Tensor


class TrainingSettings(NamedTuple):
    epochs: int
    batch_size: int
    lr: float
    momentum: float


class Task(NamedTuple):
    """One model for each trial (a share and a seed). They are stacked along the first axis, and train as one."""

    model: str
    misfit: Callable[[list[Tensor], Split], Tensor]  # of each sample: its residual if signed, else its loss
    error: Callable[[list[Tensor], Split], Tensor]  # of each trial
    signed: bool
    recipe: TrainingSettings
    start: list[Tensor]
    train: Split
    validation: Split
    test: Split


def corrupt(labels: Tensor, share: float, random: np.random.Generator) -> Tensor:
    """Give a random `share` of the samples a wrong class, or the target of another sample."""
    count = round(share * len(labels))
    chosen, labels = torch.from_numpy(random.permutation(len(labels))[:count]), labels.clone()
    if labels.is_floating_point():
        labels[chosen] = labels[chosen.roll(1)]
    else:
        labels[chosen] = (labels[chosen] + torch.from_numpy(random.integers(1, _CLASSES, count))) % _CLASSES
    return labels


def _splits(inputs: Tensor, labels: Tensor, samples: int, share: float, random: np.random.Generator) -> list[Split]:
    """Only the test labels are clean: whoever has noisy training data has noisy validation data."""
    edges = [samples, samples + _VALIDATION_SAMPLES]
    *noisy, test = map(Split, inputs.tensor_split(edges), labels.tensor_split(edges))
    return [*(Split(split.inputs, corrupt(split.labels, share, random)) for split in noisy), test]


def linear_task(shares: Sequence[float], seeds: Sequence[int], epochs: int) -> Task:
    """Gaussian features whose j-th has variance 1/j, and planted weights that give the targets a mean square of 1."""
    trials = []
    for share, seed in product(shares, seeds):
        random = np.random.default_rng(seed)
        shape = (LINEAR_SAMPLES + _VALIDATION_SAMPLES + _LINEAR_TEST, _LINEAR_WEIGHTS)
        X = torch.from_numpy(random.standard_normal(shape) / np.sqrt(np.arange(1, _LINEAR_WEIGHTS + 1)))
        y = X @ torch.from_numpy(random.standard_normal(_LINEAR_WEIGHTS))
        splits = _splits(X, y / y.square().mean().sqrt(), LINEAR_SAMPLES, share, random)
        trials.append(([X.new_zeros(1, _LINEAR_WEIGHTS)], *splits))

    def residuals(weights: list[Tensor], split: Split) -> Tensor:
        return (weights[0] @ split.inputs.mT)[:, 0] - split.labels

    def error(weights: list[Tensor], split: Split) -> Tensor:
        return residuals(weights, split).square().mean(1)

    return Task(
        "linear", residuals, error, True, TrainingSettings(epochs, LINEAR_SAMPLES, 1.0, 0.9), *default_collate(trials)
    )


def network_task(
    shares: Sequence[float], seeds: Sequence[int], samples: int, hidden: int, recipe: TrainingSettings
) -> Task:
    """One hidden layer of ReLUs on the digits. A seed sets the split, the corruption and the start."""
    images, digits = map(torch.from_numpy, load_digits(return_X_y=True))
    pixels, trials = images.shape[1], []
    for share, seed in product(shares, seeds):
        random = np.random.default_rng(seed)
        order = torch.from_numpy(random.permutation(len(digits)))
        inputs = images[order].float()
        inputs = (inputs - inputs[:samples].mean(0)) / inputs[:samples].std()
        shapes = [(hidden, pixels), (hidden, 1), (_CLASSES, hidden), (_CLASSES, 1)]
        start = [
            torch.from_numpy(random.uniform(-1, 1, shape) / math.sqrt(fan_in)).float()
            for shape, fan_in in zip(shapes, (pixels, pixels, hidden, hidden), strict=True)
        ]
        trials.append((start, *_splits(inputs, digits[order], samples, share, random)))

    def scores(weights: list[Tensor], split: Split) -> Tensor:
        return weights[3].baddbmm(weights[2], weights[1].baddbmm(weights[0], split.inputs.mT).relu_())

    def losses(weights: list[Tensor], split: Split) -> Tensor:
        return cross_entropy(scores(weights, split), split.labels, reduction="none")

    def error(weights: list[Tensor], split: Split) -> Tensor:
        top, guesses = scores(weights, split).max(1)
        return 100 * (guesses != split.labels).double().where(top.isfinite(), math.nan).mean(1)

    return Task("network", losses, error, False, recipe, *default_collate(trials))
