"""The test error along the path, beside that of ridge regression, and at the limit as H grows skewed."""

import itertools
from dataclasses import dataclass

import numpy as np

from mirrorlab.findings import GISELSSON, Array, Findings, Kind, Run, curve_of, lead_claim, outcome_of
from mirrorlab.linear.problems import Vector
from mirrorlab.linear.scaled_gradient import ScaledSystem, scaled_gradient
from mirrorlab.outcome import FINISHED
from mirrorlab.stats import log_spaced, paired_gap
from mirrorlab.studies.scaled_gradient.convergence import PlantedSystem, distance_from, theorem

_PATH_STEP = 0.1  # times 1/β: small, so that gradient descent's path starts near zero
_DRAWN_WEIGHTS = 12


@dataclass(frozen=True)
class Tikhonov:
    """The paths of "descent", at these counts of steps, and of "ridge", at these penalties."""

    counts: list[int]
    penalties: list[float]  # in units of β
    weights: dict[str, Array]  # a few of the first seed's
    test_errors: dict[str, Array]  # a row for each seed
    gap: float  # between the two limits


@dataclass(frozen=True)
class Skew:
    conditions: list[float]
    test_errors: dict[str, Array]  # by kind of planted weights, as seed × condition


def _test_error(points: Vector, planted: Vector) -> Vector:
    """The expected squared error on a new row, less its noise, over that of predicting zero."""
    return np.square(distance_from(points, planted))


def ridge(A: Vector, b: Vector, penalty: float) -> Vector:
    """argmin ‖Ax − b‖² + λ‖x‖²."""
    return np.linalg.solve(A @ A.T + penalty * np.eye(len(A)), b) @ A


def compare_with_ridge(problems: list[PlantedSystem]) -> Findings[Tikhonov]:
    """k steps of size γ are set beside λ = 1/(γk)."""
    counts = log_spaced(100_000, 41)
    penalties = [1 / (_PATH_STEP * count) for count in counts]
    paths: dict[str, list[Vector]] = {"descent": [], "ridge": []}
    gaps = []
    for A, planted, _, noise, _ in problems:
        b, identity = A @ planted + noise, np.ones(len(planted))
        system = ScaledSystem(A, b, identity)
        paths["descent"].append(system.iterates(_PATH_STEP / system.beta, counts))
        paths["ridge"].append(np.stack([ridge(A, b, penalty * system.beta) for penalty in penalties]))
        gaps.append(distance_from(ridge(A, b, 1e-14 * system.beta), scaled_gradient(A, b, identity).w))
    truths = [problem.planted for problem in problems]
    errors = {name: np.array(list(map(_test_error, each, truths))) for name, each in paths.items()}
    weights = {name: first[:, :_DRAWN_WEIGHTS] for name, (first, *_) in paths.items()}
    means = {f"{name}_test_error": curves.mean(axis=0) for name, curves in errors.items()}
    metrics = {f"least_{key}": mean.min() for key, mean in means.items()}
    reason, gap = "both paths were followed to their ends", np.max(gaps)
    run = Run("descent and Tikhonov", {}, metrics, FINISHED, reason, curve_of(counts, **means))
    claim = theorem("As λ → 0, the ridge solution tends to gradient descent's limit (at λ = 1e-14 β)", gap)
    return Findings([run], [claim], Tikhonov(counts, penalties, weights, errors, gap))


def compare_skews(problems: list[PlantedSystem], conditions: list[float]) -> Findings[Skew]:
    """Planted weights are either unrelated to H, or have the covariance H⁻¹ and so lie where H is small."""
    runs, series = [], {}
    for name, power in {"unrelated": 0.0, "matched": -0.5}.items():
        errors, converged = np.empty((len(problems), len(conditions))), []
        for (row, problem), (column, condition) in itertools.product(enumerate(problems), enumerate(conditions)):
            # The rows are isotropic, so a full H would do no better or worse than a diagonal one.
            H = problem.scaling(condition, "diagonal")
            planted = problem.planted * H**power
            found = scaled_gradient(problem.A, problem.A @ planted, H)
            errors[row, column] = _test_error(found.w, planted)
            converged.append(found.converged)
        metrics = {"test_error_least_skewed": errors[:, 0].mean(), "test_error_most_skewed": errors[:, -1].mean()}
        outcome = outcome_of(converged, "runs converged")
        runs.append(Run(f"skew, {name} weights", {"conditions": conditions}, metrics, *outcome))
        series[name] = errors
    lead = paired_gap(series["unrelated"][:, -1], series["unrelated"][:, 0])
    leads = {"in test error, with weights unrelated to H": lead} if len(conditions) > 1 else {}
    claim = lead_claim("An even H can generalize better than a skewed one", leads, Kind.EMPIRICAL, GISELSSON)
    return Findings(runs, [claim], Skew(conditions, series))
