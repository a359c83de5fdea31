"""SGD against Adagrad, Adam, Newton and L-BFGS on overparameterized least squares, at equal training loss."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear._numerics.arrays import numerics
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Potential

# Which geometry generalizes depends on the weights behind the labels, so the same rows get labels of two kinds.
TRUTHS = ("even weights", "even effects")
_MOST_ENTRIES = 10**7


@dataclass
class Settings:
    weights: int
    samples: int
    validation_samples: int
    scale_ratio: float
    target_loss: float
    batch_size: int
    steps: int
    sgd_rates: list[float]
    adagrad_rates: list[float]
    adam_rates: list[float]

    def __post_init__(self) -> None:
        require(1 <= self.samples < self.weights, "samples", self.samples, "at least 1 and below weights")
        require(self.validation_samples >= 1, "validation_samples", self.validation_samples, "at least 1")
        entries = self.weights * (self.samples + self.validation_samples)
        require(entries <= _MOST_ENTRIES, "weights × all samples", entries, f"at most {_MOST_ENTRIES:,}")
        require(1 <= self.scale_ratio <= 1e6, "scale_ratio", self.scale_ratio, "from 1 to 1e6")
        require(1e-16 <= self.target_loss < 1, "target_loss", self.target_loss, "at least 1e-16 and below 1")
        require(1 <= self.batch_size <= self.samples, "batch_size", self.batch_size, "from 1 to samples")
        require(self.steps >= 1, "steps", self.steps, "at least 1")
        for name in ("sgd_rates", "adagrad_rates", "adam_rates"):
            rates = getattr(self, name)
            sound = bool(rates) and all(0 < rate < math.inf for rate in rates)
            require(sound, name, rates, "a list of finite numbers above 0")


class Problem(NamedTuple):
    """One seed's data. Weights and labels have a row for each of TRUTHS."""

    A: Tensor
    held_out: Tensor
    planted: Tensor
    b: Tensor


class Race:
    """Watches runs that start at zero, and keeps each where its training loss first equals the target.

    That is inside a step, which is cut short there. Weights are indexed by (seed, rate, truth, feature).
    """

    def __init__(self, A: Tensor, b: Tensor, rates: int, target: float) -> None:
        self.A, self.b = A, b[:, None]
        self.goal = target * self.b.square().sum(-1)
        self.w = A.new_zeros(len(A), rates, b.shape[1], A.shape[-1])
        self.residual = self._residual(self.w)
        self.kept, self.steps = self.w.clone(), torch.zeros(self.w.shape[:-1], dtype=torch.int64)  # 0: not there yet
        self.lost = torch.zeros_like(self.steps, dtype=torch.bool)

    def _residual(self, w: Tensor) -> Tensor:
        return (w.flatten(1, 2) @ self.A.mT).unflatten(1, w.shape[1:3]) - self.b

    def gradient(self, rows: Tensor) -> Tensor:
        """Of half the mean squared residual on these rows."""
        return (self.residual[..., rows].flatten(1, 2) @ self.A[:, rows]).view_as(self.w) / len(rows)

    def over_after(self, step: int, w: Tensor) -> bool:
        residual = self._residual(w)
        loss = residual.square().sum(-1)
        arrived = (loss <= self.goal) & (self.steps == 0)
        if arrived.any():
            # The loss is quadratic along the step. Measuring back from its end avoids cancellation.
            back = self.residual - residual
            curve, slope, slack = back.square().sum(-1), (back * residual).sum(-1), self.goal - loss
            share = ((slope.square() + curve * slack).sqrt() - slope) / curve
            self.kept[arrived] = w.lerp(self.w, share[..., None])[arrived]
            self.steps[arrived] = step
        self.w, self.residual, self.lost = w, residual, ~loss.isfinite()
        return bool(((self.steps > 0) | self.lost).all())


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    scales = torch.from_numpy(np.geomspace(1, settings.scale_ratio, settings.weights))
    scales /= scales.norm()  # rows then have a length of about 1, whatever the size
    problems = [draw(settings, scales, seed) for seed in seeds]
    stochastic = {
        "SGD": (torch.optim.SGD, settings.sgd_rates),
        "Adagrad": (torch.optim.Adagrad, settings.adagrad_rates),
        "Adam": (torch.optim.Adam, settings.adam_rates),
    }
    cells = []
    with numerics(), torch.no_grad():
        for name, (optimizer, rates) in stochastic.items():
            race = _stochastic(optimizer, rates, problems, settings)
            cells += _measure(name, rates, problems, scales, race.kept, race.steps, race.lost)
        for name, method in {"Newton": _newton, "L-BFGS": _lbfgs}.items():
            races = [method(problem.A, b, settings) for problem in problems for b in problem.b]
            ends = (torch.cat([getattr(race, key) for race in races]) for key in ("kept", "steps", "lost"))
            kept, steps, lost = (end.squeeze(2).unflatten(0, (len(seeds), -1)).transpose(1, 2) for end in ends)
            cells += _measure(name, [1.0], problems, scales, kept, steps, lost)
    return Findings([_summary(cell) for cell in cells], _claims(cells, settings.target_loss), {"cells": cells})


def draw(settings: Settings, scales: Tensor, seed: int) -> Problem:
    """Gaussian features of uneven scale. With even effects, a weight is as much larger as its feature is smaller."""
    shape = (1 + settings.samples + settings.validation_samples, settings.weights)
    normal = torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))
    planted = normal[0] * torch.stack([torch.ones_like(scales), 1 / (scales * math.sqrt(settings.weights))])
    A, held_out = (normal[1:] * scales).tensor_split([settings.samples])
    return Problem(A, held_out, planted, planted @ A.T)


def _stochastic(
    kind: Callable[[list[Record]], torch.optim.Optimizer],
    rates: list[float],
    problems: list[Problem],
    settings: Settings,
) -> Race:
    """These optimizers treat each weight alone, so one instance can run every seed, rate and truth."""
    A, b = torch.stack([problem.A for problem in problems]), torch.stack([problem.b for problem in problems])
    race = Race(A, b, len(rates), settings.target_loss)
    weights = [w.clone() for w in race.w.unbind(1)]
    optimizer = kind([{"params": [w], "lr": rate} for w, rate in zip(weights, rates, strict=True)])
    # The rows are drawn independently, so the seeds lose nothing by sharing one order of batches.
    order = torch.Generator().manual_seed(0)
    for step in range(1, settings.steps + 1):
        rows = torch.randperm(settings.samples, generator=order)[: settings.batch_size]
        for w, gradient in zip(weights, race.gradient(rows).unbind(1), strict=True):
            w.grad = gradient
        optimizer.step()
        if race.over_after(step, torch.stack(weights, 1)):
            break
    return race


def _newton(A: Tensor, b: Tensor, settings: Settings) -> Race:
    """The Hessian AᵀA is singular. Its pseudo-inverse times the gradient is A⁺(Aw − b), and one such step fits."""
    race = Race(A[None], b[None, None], 1, settings.target_loss)
    race.over_after(1, race.w - race.residual @ torch.linalg.pinv(A).T)
    return race


def _lbfgs(A: Tensor, b: Tensor, settings: Settings) -> Race:
    race, w = Race(A[None], b[None, None], 1, settings.target_loss), A.new_zeros(A.shape[1])
    optimizer = torch.optim.LBFGS(
        [w], max_iter=1, max_eval=25, tolerance_grad=0, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        residual = A @ w - b
        w.grad = residual @ A
        return residual @ residual / 2

    for step in range(1, settings.steps + 1):
        optimizer.step(loss)
        if race.over_after(step, w.clone().view_as(race.w)):
            break
    return race


def _measure(
    name: str, rates: list[float], problems: list[Problem], scales: Tensor, kept: Tensor, steps: Tensor, lost: Tensor
) -> list[Record]:
    """A cell for each truth, with a trial for each seed, at the rate with the least validation error."""
    cells: list[Record] = [{"optimizer": name, "truth": truth, "trials": []} for truth in TRUTHS]
    for seed, problem in enumerate(problems):
        inverse = torch.linalg.pinv(problem.A)
        for truth, (cell, planted, b) in enumerate(zip(cells, problem.planted, problem.b, strict=True)):
            candidates, arrived = kept[seed, :, truth], steps[seed, :, truth] > 0
            if not arrived.any():
                cell["trials"].append({"status": DIVERGED if lost[seed, :, truth].all() else STOPPED_SHORT})
                continue
            validation = ((candidates - planted) @ problem.held_out.T).norm(dim=1)
            best = int(validation.where(arrived, math.inf).argmin())
            w = candidates[best]
            values = {
                "steps": steps[seed, best, truth],
                "training_loss": ((problem.A @ w - b).norm() / b.norm()).square(),
                "norm": w.norm() / (inverse @ b).norm(),
                "off_row_space": (w - inverse @ (problem.A @ w)).norm() / w.norm(),
                # The expected squared error on a new row, over that of predicting zero.
                "test_error": ((scales * (w - planted)).norm() / (scales * planted).norm()).square(),
            }
            cell["trials"].append({"status": FITTED, "rate": rates[best]} | {k: v.item() for k, v in values.items()})
    for cell in cells:
        statuses = {trial["status"] for trial in cell["trials"]}
        cell["status"] = next(status for status in (DIVERGED, STOPPED_SHORT, FITTED) if status in statuses)
    return cells


def _summary(cell: Record) -> Run:
    trials = cell["trials"]
    keys = [key for key in trials[0] if key != "status"] if cell["status"] == FITTED else []
    fitted = sum(trial["status"] == FITTED for trial in trials)
    return Run(
        f"{cell['optimizer']}, {cell['truth']}",
        {"optimizer": cell["optimizer"], "truth": cell["truth"]},
        {key: float(np.mean([trial[key] for trial in trials])) for key in keys},
        cell["status"],
        f"{fitted} of {len(trials)} seeds reached the target loss",
    )


def _claims(cells: list[Record], target: float) -> list[Claim]:
    def values(key: str, *names: str) -> Tensor:
        """A trial that did not reach the target gives NaN, which fails the claim."""
        chosen = [cell for cell in cells if not names or cell["optimizer"] in names]
        return torch.tensor([t.get(key, math.nan) for cell in chosen for t in cell["trials"]], dtype=torch.float64)

    equal = Claim(
        "Every optimizer is compared at the same training loss (largest relative difference from the target)",
        (values("training_loss") / target - 1).abs().max().item(),
        1e-4,
    )
    return [equal] + [
        Claim(
            f"From zero, {name} stays in the row space of A, and so tends to the least-norm fit (relative distance)",
            values("off_row_space", name).max().item(),
            1e-8,
        )
        for name in ("SGD", "Newton", "L-BFGS")
    ]
