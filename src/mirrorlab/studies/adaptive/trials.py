"""Runs an optimizer on least squares for many seeds and rates at once, and stops each run at one training loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim import LBFGS, SGD, Adagrad, Adam

from mirrorlab.findings import Measured
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT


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


class Problems(NamedTuple):
    """The data of all the seeds, which the first axis counts."""

    A: Tensor
    held_out: Tensor
    planted: Tensor  # (seed, truth, feature)
    b: Tensor  # (seed, truth, row)
    scales: Tensor  # of the features, the same for every seed


class StackedRuns:
    """An optimizer's runs from zero, indexed by (seed, rate, truth). Each stops where its loss equals the target."""

    def __init__(self, A: Tensor, b: Tensor, rates: list[float], target: float) -> None:
        self.A, self.b, self.rates = A, b[:, None], rates
        self.goal = target * self.b.square().sum(-1)
        self.w = A.new_zeros(len(A), len(rates), b.shape[1], A.shape[-1])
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


def stochastic(kind: type[SGD | Adagrad | Adam], batch_size: int, runs: StackedRuns) -> Iterator[Tensor]:
    """These treat each weight alone, and their steps are proportional to the rate. So one instance serves all runs."""
    w_over_rate, rates = torch.zeros_like(runs.w), runs.w.new_tensor(runs.rates)[:, None, None]
    optimizer = kind([w_over_rate], lr=1, fused=True)
    # The rows are drawn independently, so the seeds lose nothing by sharing one order of batches.
    order = torch.Generator().manual_seed(0)
    while True:
        rows = torch.randperm(runs.A.shape[1], generator=order)[:batch_size]
        errors = runs.residual.index_select(-1, rows).flatten(1, 2) / batch_size
        w_over_rate.grad = (errors @ runs.A.index_select(1, rows)).view_as(runs.w)
        optimizer.step()
        yield rates * w_over_rate


def newton(runs: StackedRuns) -> Iterator[Tensor]:
    """The Hessian AᵀA is singular. Its pseudo-inverse times the gradient is A⁺(Aw − b), and one such step fits."""
    yield runs.w - runs.residual @ torch.linalg.pinv(runs.A).mT[:, None]


def lbfgs(runs: StackedRuns) -> Iterator[Tensor]:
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


def best_trial(problems: Problems, runs: StackedRuns, seed: int, truth: int) -> Trial:
    candidates, steps = runs.stopped_w[seed, :, truth], runs.steps[seed, :, truth]
    if not steps.any():
        return Trial(DIVERGED if runs.diverged[seed, :, truth].all() else STOPPED_SHORT)
    A, b, planted, scales = problems.A[seed], problems.b[seed, truth], problems.planted[seed, truth], problems.scales
    validation = ((candidates - planted) @ problems.held_out[seed].T).norm(dim=1)
    best = int(validation.where(steps > 0, math.inf).argmin())
    w, inverse = candidates[best], torch.linalg.pinv(A)
    return Trial(
        FITTED,
        runs.rates[best],
        int(steps[best]),
        training_loss=float((A @ w - b).norm() / b.norm()) ** 2,
        norm=float(w.norm() / (inverse @ b).norm()),
        off_row_space=float((w - inverse @ (A @ w)).norm() / w.norm()),
        test_error=float((scales * (w - planted)).norm() / (scales * planted).norm()) ** 2,
    )
