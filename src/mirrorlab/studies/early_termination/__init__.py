"""A barely regularized support vector machine: stopping it early, against running it out or tuning its λ."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures
from sklearn.svm import LinearSVC

from mirrorlab.findings import GISELSSON, Array, Candidates, Claim, Findings, Kind, Measured, Run, lead_claim
from mirrorlab.linear.problems import Vector
from mirrorlab.linear.svm import descend_dual, objective
from mirrorlab.outcome import FINISHED, STOPPED_SHORT
from mirrorlab.potentials import Potential
from mirrorlab.stats import log_spaced, paired_gap

_CHECKS_A_DECADE = 12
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
class Iterate:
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
    last: Iterate
    stopped: Iterate  # the one that the stopping rule keeps
    tuned: Penalized  # the exact minimizer at the λ that the validation data choose


@dataclass(frozen=True)
class Frame:
    index: int  # among the recorded iterations
    weights: Array


@dataclass(frozen=True)
class Picture:
    """What it takes to draw one seed's decision boundaries."""

    points: Array
    labels: Array
    powers: Array  # of the two inputs, in each polynomial feature
    frames: list[Frame]
    stopped: Array
    tuned: Array


@dataclass(frozen=True)
class Data:
    iterations: list[int]
    penalties: list[float]
    trials: list[Trial]
    picture: Picture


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


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    iterations = log_spaced(settings.iterations, 1 + math.ceil(_CHECKS_A_DECADE * math.log10(settings.iterations)))
    penalties = sorted(set(settings.penalties))
    trials, pictures = zip(*(_trial(settings, iterations, penalties, seed) for seed in seeds), strict=True)
    data = Data(iterations, penalties, list(trials), pictures[0])
    return Findings(_runs(settings, data), _claims(data.trials), data)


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


def _trial(settings: Settings, iterations: list[int], penalties: list[float], seed: int) -> tuple[Trial, Picture]:
    train, validation, test = draw(settings, seed)
    path = descend_dual(train.X, train.y, settings.penalty, iterations)
    test_errors = test.errors(path.weights)
    kept, halted = stopping_rule(iterations, validation.losses(path.weights), settings.patience)

    exact = {penalty: _liblinear(train, penalty) for penalty in {*penalties, settings.penalty}}
    tuned = np.stack([exact[penalty][0] for penalty in penalties])
    chosen, tuned_errors = int(validation.losses(tuned).argmin()), test.errors(tuned)
    reference, solved = exact[settings.penalty]
    trial = Trial(
        seed=seed,
        residual=path.residuals,
        training_error=train.errors(path.weights),
        validation_error=validation.errors(path.weights),
        test_error=test_errors,
        lower_bound=path.lower_bounds,
        objective=float(objective(train.X, train.y, settings.penalty, path.weights[-1])),
        reference_objective=float(objective(train.X, train.y, settings.penalty, reference)) if solved else math.nan,
        test_error_by_penalty=tuned_errors,
        penalties_solved=all(exact[penalty][1] for penalty in penalties),
        halted_at=iterations[halted],
        last=Iterate(iterations[-1], test_errors[-1]),
        stopped=Iterate(iterations[kept], test_errors[kept]),
        tuned=Penalized(penalties[chosen], tuned_errors[chosen]),
    )
    aims = np.linspace(0, math.log(iterations[-1]), _FRAMES)
    shown = np.unique(np.abs(np.log(iterations) - aims[:, None]).argmin(axis=1)).tolist()
    frames = [Frame(index, path.weights[index]) for index in shown]
    powers = PolynomialFeatures(settings.degree).fit(train.points).powers_
    return trial, Picture(train.points, train.y, powers, frames, path.weights[kept], tuned[chosen])


def _runs(settings: Settings, data: Data) -> list[Run]:
    def means(models: Sequence[Iterate | Penalized]) -> dict[str, float]:
        return {key: float(np.mean([vars(model)[key] for model in models])) for key in vars(models[0])}

    trials, keys = data.trials, ("residual", "training_error", "validation_error", "test_error")
    curves = {key: np.mean([vars(trial)[key] for trial in trials], axis=0) for key in keys}
    curve = [{"step": step, **{key: curves[key][index] for key in keys}} for index, step in enumerate(data.iterations)]
    last, stopped, tuned = map(means, zip(*((trial.last, trial.stopped, trial.tuned) for trial in trials), strict=True))
    if all(trial.penalties_solved for trial in trials):
        tuning = FINISHED, "λ was chosen on validation data"
    else:
        tuning = STOPPED_SHORT, "liblinear did not converge for every λ"
    return [
        Run("last iterate", {"penalty": settings.penalty}, last, FINISHED, f"{settings.iterations:,} steps", curve),
        Run("stopping rule", {"patience": settings.patience}, stopped, FINISHED, "stopped on validation data"),
        Run("explicit penalty", {"penalties": settings.penalties}, tuned, *tuning),
    ]


def _claims(trials: list[Trial]) -> list[Claim]:
    final = np.array([trial.objective for trial in trials])
    optimum = np.array([trial.reference_objective for trial in trials])
    bounds = np.array([trial.lower_bound for trial in trials])
    lead = paired_gap([100 * t.last.test_error for t in trials], [100 * t.stopped.test_error for t in trials])
    return [
        Claim(
            "The SVM's last objective agrees with liblinear's (relative difference)",
            np.abs(final / optimum - 1).max(),
            0.01,
            kind=Kind.CODE,
        ),
        Claim(
            "Projected gradient with step 1/β never lowers the SVM's dual value (relative fall)",
            np.max(1 - bounds[:, 1:] / bounds[:, :-1], initial=0),
            1e-9,
            kind=Kind.CODE,
        ),
        Claim(
            "No dual value of the SVM exceeds liblinear's objective (relative excess)",
            np.max(bounds / optimum[:, None] - 1, initial=0),
            1e-9,
            kind=Kind.CODE,
        ),
        lead_claim(
            "An SVM that is stopped early generalizes better than one that is solved to high accuracy",
            {"points of test error": lead},
            Kind.EMPIRICAL,
            GISELSSON,
        ),
        Claim(
            "The SVM's scaled residual falls to 3.4e-7 in a million iterations",
            kind=Kind.EMPIRICAL,
            source=GISELSSON,
            evidence="The slides give neither their data nor their solver. With ours, the median ends at "
            f"{np.median([trial.residual[-1] for trial in trials]):.1e}.",
        ),
    ]
