"""One seed: the whole run, where the stopping rule ends it, and the exact solution at each λ."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures
from sklearn.svm import LinearSVC

from mirrorlab.findings import Array, Candidates, Measured
from mirrorlab.linear.problems import Vector
from mirrorlab.linear.svm import descend_dual, objective

_FRAMES = 25
_REFERENCE_UPDATES = 10**9  # of one coordinate each, after which liblinear gives up


@dataclass
class Settings:
    samples: Annotated[int, Field(ge=2, le=2000)]
    validation_samples: Annotated[int, Field(ge=2, le=100_000)]
    test_samples: Annotated[int, Field(ge=2, le=100_000)]
    noise: NonNegativeFloat
    degree: Annotated[int, Field(ge=1, le=20)]
    penalty: PositiveFloat
    iterations: Annotated[int, Field(ge=2, le=10**9)]
    patience: Annotated[float, Field(gt=1)]
    penalties: Candidates


@dataclass(frozen=True)
class Stop:
    iteration: int
    test_error: float


@dataclass(frozen=True)
class Penalized:
    penalty: float
    test_error: float


@dataclass(frozen=True)
class Trial:
    """One seed. The first five arrays have a value for each recorded iteration."""

    seed: int
    residual: Array
    training_error: Array
    validation_error: Array
    test_error: Array
    lower_bound: Array  # the dual's value
    objective: float  # of the last iterate
    reference_objective: Measured  # liblinear's, or NaN if it did not converge
    test_error_by_penalty: Array
    penalties_solved: bool
    halted_at: int
    last: Stop
    stopped: Stop  # the one that the stopping rule keeps
    tuned: Penalized  # the exact minimizer at the λ that the validation data choose


@dataclass(frozen=True)
class Frame:
    index: int  # among the recorded iterations
    weights: Array


@dataclass(frozen=True)
class Boundaries:
    """What it takes to draw one seed's decision boundaries."""

    points: Array
    labels: Array
    powers: Array  # of the two inputs, in each polynomial feature
    frames: list[Frame]
    stopped: Array
    tuned: Array


class Split(NamedTuple):
    points: Vector
    X: Vector
    y: Vector

    def errors(self, weights: Vector) -> Vector:
        """The share of wrong signs, for each row of `weights`."""
        return np.mean(self.y * (weights @ self.X.T) <= 0, axis=1)

    def losses(self, weights: Vector) -> Vector:
        """The mean hinge loss. Models are chosen by this, as errors on few points tie and jump about."""
        return objective(self.X, self.y, 0, weights)


def draw(settings: Settings, seed: int) -> list[Split]:
    """Training, validation and test data, all scaled as it takes to put the training inputs in [−1, 1]."""
    sizes = (settings.samples, settings.validation_samples, settings.test_samples)
    states = np.random.SeedSequence(seed).generate_state(len(sizes)).tolist()
    moons = [make_moons(n, noise=settings.noise, random_state=state) for n, state in zip(sizes, states, strict=True)]
    scaler = MinMaxScaler((-1, 1)).fit(moons[0][0])
    scaled = [(scaler.transform(points), 2.0 * labels - 1) for points, labels in moons]
    return [Split(points, PolynomialFeatures(settings.degree).fit_transform(points), y) for points, y in scaled]


def stopping_rule(iterations: Sequence[int], losses: Vector, patience: float) -> tuple[int, int]:
    """Halt once the run is `patience` times as long as at its best validation loss, and keep that best iterate.

    Returns the indices of the kept iterate and of the halt. It reads nothing beyond the halt.
    """
    best = 0
    for index, iteration in enumerate(iterations):
        if losses[index] < losses[best]:
            best = index
        if iteration >= patience * iterations[best]:
            return best, index
    return best, len(iterations) - 1


def _liblinear(train: Split, penalty: float) -> tuple[Vector, bool]:
    """The minimizer by dual coordinate descent, and whether that met its tolerance."""
    n = len(train.y)
    most = _REFERENCE_UPDATES // n
    model = LinearSVC(
        C=1 / (penalty * n), loss="hinge", dual=True, fit_intercept=False, tol=1e-4, max_iter=most, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(train.X, train.y)
    return model.coef_[0], bool(model.n_iter_ < most)


def run_trial(settings: Settings, iterations: list[int], penalties: list[float], seed: int) -> tuple[Trial, Boundaries]:
    """The run is recorded at `iterations`, and the exact solutions are found at `penalties`."""
    (train, validation, test), penalty = draw(settings, seed), settings.penalty
    path = descend_dual(train.X, train.y, penalty, iterations)
    test_errors = test.errors(path.weights)
    kept, halted = stopping_rule(iterations, validation.losses(path.weights), settings.patience)

    exact = {each: _liblinear(train, each) for each in {*penalties, penalty}}
    tuned = np.stack([exact[each][0] for each in penalties])
    chosen, tuned_errors = int(validation.losses(tuned).argmin()), test.errors(tuned)
    reference, solved = exact[penalty]
    trial = Trial(
        seed=seed,
        residual=path.residuals,
        training_error=train.errors(path.weights),
        validation_error=validation.errors(path.weights),
        test_error=test_errors,
        lower_bound=path.lower_bounds,
        objective=float(objective(train.X, train.y, penalty, path.weights[-1])),
        reference_objective=float(objective(train.X, train.y, penalty, reference)) if solved else math.nan,
        test_error_by_penalty=tuned_errors,
        penalties_solved=all(exact[each][1] for each in penalties),
        halted_at=iterations[halted],
        last=Stop(iterations[-1], test_errors[-1]),
        stopped=Stop(iterations[kept], test_errors[kept]),
        tuned=Penalized(penalties[chosen], tuned_errors[chosen]),
    )
    aims = np.linspace(0, math.log(iterations[-1]), _FRAMES)
    shown = np.unique(np.abs(np.log(iterations) - aims[:, None]).argmin(axis=1)).tolist()
    frames = [Frame(index, path.weights[index]) for index in shown]
    powers = PolynomialFeatures(settings.degree).fit(train.points).powers_
    return trial, Boundaries(train.points, train.y, powers, frames, path.weights[kept], tuned[chosen])
