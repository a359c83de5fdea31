"""A barely regularized support vector machine: stopping it early, against running it out or tuning its λ."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures
from sklearn.svm import LinearSVC

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear._numerics.arrays import Vector, log_spaced
from mirrorlab.linear.svm import descend_dual, objective
from mirrorlab.outcome import FINISHED, STOPPED_SHORT
from mirrorlab.potentials import Potential

_CHECKS_A_DECADE = 12
_FRAMES = 25
_REFERENCE_UPDATES = 10**9  # of one coordinate each, after which liblinear gives up


@dataclass
class Settings:
    samples: int
    validation_samples: int
    test_samples: int
    noise: float
    degree: int
    penalty: float
    iterations: int
    patience: float
    penalties: list[float]

    def __post_init__(self) -> None:
        limits = {"samples": 2000, "validation_samples": 100_000, "test_samples": 100_000, "iterations": 10**9}
        for name, most in limits.items():
            require(2 <= getattr(self, name) <= most, name, getattr(self, name), f"from 2 to {most:,}")
        require(1 <= self.degree <= 20, "degree", self.degree, "from 1 to 20")
        require(0 <= self.noise < math.inf, "noise", self.noise, "finite and at least 0")
        require(0 < self.penalty < math.inf, "penalty", self.penalty, "finite and above 0")
        require(self.patience > 1, "patience", self.patience, "above 1")
        sound = bool(self.penalties) and all(0 < penalty < math.inf for penalty in self.penalties)
        require(sound, "penalties", self.penalties, "a list of finite numbers above 0")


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


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    checks = 1 + math.ceil(_CHECKS_A_DECADE * math.log10(settings.iterations))
    iterations = log_spaced(settings.iterations, checks)
    penalties = sorted(set(settings.penalties))
    trials, pictures = zip(*(_trial(settings, iterations, penalties, seed) for seed in seeds), strict=True)
    data = {"iterations": iterations, "penalties": penalties, "trials": list(trials), "picture": pictures[0]}
    return Findings(_runs(settings, iterations, trials), _claims(trials), data)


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


def _trial(settings: Settings, iterations: list[int], penalties: list[float], seed: int) -> tuple[Record, Record]:
    """One seed's measurements, and what it takes to draw its decision boundaries."""
    train, validation, test = draw(settings, seed)
    path = descend_dual(train.X, train.y, settings.penalty, iterations)
    test_errors = test.errors(path.weights)
    kept, halted = stopping_rule(iterations, validation.losses(path.weights), settings.patience)

    exact = {penalty: _liblinear(train, penalty) for penalty in {*penalties, settings.penalty}}
    tuned = np.stack([exact[penalty][0] for penalty in penalties])
    chosen, tuned_errors = int(validation.losses(tuned).argmin()), test.errors(tuned)
    reference, solved = exact[settings.penalty]
    trial = {
        "seed": seed,
        "residual": path.residuals.tolist(),
        "training_error": train.errors(path.weights).tolist(),
        "validation_error": validation.errors(path.weights).tolist(),
        "test_error": test_errors.tolist(),
        "lower_bound": path.lower_bounds.tolist(),
        "objective": float(objective(train.X, train.y, settings.penalty, path.weights[-1])),
        "reference_objective": float(objective(train.X, train.y, settings.penalty, reference)) if solved else None,
        "test_error_by_penalty": tuned_errors.tolist(),
        "penalties_solved": all(exact[penalty][1] for penalty in penalties),
        "halted_at": iterations[halted],
        "last": {"iteration": iterations[-1], "test_error": float(test_errors[-1])},
        "stopped": {"iteration": iterations[kept], "test_error": float(test_errors[kept])},
        "tuned": {"penalty": penalties[chosen], "test_error": float(tuned_errors[chosen])},
    }
    aims = np.linspace(0, math.log(iterations[-1]), _FRAMES)
    shown = np.unique(np.abs(np.log(iterations) - aims[:, None]).argmin(axis=1)).tolist()
    picture = {
        "points": train.points.tolist(),
        "labels": train.y.tolist(),
        "powers": PolynomialFeatures(settings.degree).fit(train.points).powers_.tolist(),
        "frames": [{"index": index, "weights": path.weights[index].tolist()} for index in shown],
        "stopped": path.weights[kept].tolist(),
        "tuned": tuned[chosen].tolist(),
    }
    return trial, picture


def _runs(settings: Settings, iterations: list[int], trials: Sequence[Record]) -> list[Run]:
    keys = ("residual", "training_error", "validation_error", "test_error")
    means = {key: np.mean([trial[key] for trial in trials], axis=0).tolist() for key in keys}
    curve = [{"step": step, **{key: means[key][index] for key in keys}} for index, step in enumerate(iterations)]
    last, stopped, tuned = (
        {key: float(np.mean([trial[way][key] for trial in trials])) for key in trials[0][way]}
        for way in ("last", "stopped", "tuned")
    )
    if all(trial["penalties_solved"] for trial in trials):
        tuning = FINISHED, "λ was chosen on validation data"
    else:
        tuning = STOPPED_SHORT, "liblinear did not converge for every λ"
    return [
        Run("last iterate", {"penalty": settings.penalty}, last, FINISHED, f"{iterations[-1]:,} iterations", curve),
        Run("stopping rule", {"patience": settings.patience}, stopped, FINISHED, "stopped on validation data"),
        Run("explicit penalty", {"penalties": settings.penalties}, tuned, *tuning),
    ]


def _claims(trials: Sequence[Record]) -> list[Claim]:
    final = np.array([trial["objective"] for trial in trials])
    bounds = np.array([trial["lower_bound"] for trial in trials])
    # An unsolved reference becomes NaN, which fails the claims that need it.
    optimum = np.array([trial["reference_objective"] for trial in trials], float)
    return [
        Claim(
            "The SVM's last objective agrees with liblinear's (relative difference, worst seed)",
            np.abs(final / optimum - 1).max(),
            0.01,
        ),
        Claim(
            "Projected gradient with step 1/β never lowers the SVM's dual value (largest relative fall)",
            np.max(1 - bounds[:, 1:] / bounds[:, :-1], initial=0),
            1e-9,
        ),
        Claim(
            "No dual value of the SVM exceeds liblinear's objective (largest relative excess)",
            np.max(bounds / optimum[:, None] - 1, initial=0),
            1e-9,
        ),
    ]
