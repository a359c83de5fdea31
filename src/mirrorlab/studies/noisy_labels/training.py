"""Trains a task by each method at each of its settings, and lets the validation data choose among those."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mirrorlab.findings import Array
from mirrorlab.optim import SMD
from mirrorlab.optim.rmd import RMD
from mirrorlab.potentials import Potential
from mirrorlab.stats import Estimate, log_spaced, paired_gap, pool
from mirrorlab.studies.noisy_labels.tasks import Split, Task

PLAIN, STOPPED_EARLY, DECAYED, REGULARIZED = "SMD", "SMD stopped early", "weight decay", "RMD"
_RECORDS = 25
_TRAIN, _VALIDATION, _TEST = range(3)  # along the axis of splits


class Trained(NamedTuple):
    weights: list[Tensor]
    epochs: list[int]
    errors: Tensor  # recorded epoch × (train, validation, test) × trial; infinite once a trial has diverged


@dataclass(frozen=True)
class MethodErrors:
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
    methods: dict[str, MethodErrors]


def _batches(task: Task, shuffler: torch.Generator) -> Iterator[tuple[Tensor | slice, Split]]:
    """One epoch's batches, each with its rows in the training set."""
    samples = task.train.labels.shape[1]
    if task.recipe.batch_size >= samples:
        yield slice(None), task.train
        return
    for rows in torch.randperm(samples, generator=shuffler).split(task.recipe.batch_size):
        # This copies several times faster than inputs[:, rows].
        yield rows, Split(task.train.inputs.index_select(1, rows), task.train.labels[:, rows])


def train(task: Task, psi: Potential, decay: float = 0.0, loss_weight: float | None = None) -> Trained:
    (trials, samples), (epochs, _, lr, momentum) = task.train.labels.shape, task.recipe
    weights = [tensor.clone().requires_grad_() for tensor in task.start]
    # The mean over trials shrinks each one's gradient, which the rate and the decay make up for.
    optimizer = SMD(weights, lr * trials, psi, momentum, weight_decay=decay / trials, scaled=True)
    rmd = None if loss_weight is None else RMD(optimizer, trials * samples, loss_weight, signed=task.signed)
    # At a constant rate, weight decay would end on the noise of its last batches, while the other two settle.
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    places, shuffler = torch.arange(trials * samples).view(trials, samples), torch.Generator().manual_seed(0)
    recorded, errors = log_spaced(epochs, _RECORDS), []
    for epoch in range(1, epochs + 1):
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
        PLAIN: (plain.epochs[-1:], plain.errors[None]),
        STOPPED_EARLY: (plain.epochs, plain.errors[:, None]),
        DECAYED: (decays, torch.stack([trained.errors for trained in decayed])),
        REGULARIZED: (loss_weights, torch.stack([trained.errors for trained in regularized])),
    }
    comparisons = []
    for share, trials in zip(shares, torch.arange(len(task.train.labels)).chunk(len(shares)), strict=True):
        choices = {method: _choose(values, errors[..., trials]) for method, (values, errors) in candidates.items()}
        rmd_errors = choices[REGULARIZED][1][:, -1, _TEST]
        methods = {
            method: MethodErrors(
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
