"""The scaled gradient method: its limit, its step bound, its kinship with Tikhonov, and what a skewed H costs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from scipy import linalg
from threadpoolctl import threadpool_limits

from mirrorlab.errors import require
from mirrorlab.findings import GISELSSON, Array, Claim, Findings, Kind, Measured, Run, lead_claim
from mirrorlab.linear import CONVERGED, solve
from mirrorlab.linear.problems import Vector
from mirrorlab.linear.scaled_gradient import ScaledSystem, scaled_gradient
from mirrorlab.outcome import FINISHED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Potential, Quadratic
from mirrorlab.stats import log_spaced, paired_gap

_TOLERANCE = 1e-8
_PLAIN_STEPS, _BOUND_STEPS = 200, 100_000
_BOUND_CONDITION = 10.0  # mild, so that single steps get all the way
_PATH_STEP = 0.1  # times 1/β: small, so that gradient descent's path starts near zero
_DRAWN_WEIGHTS = 12
_PLANE = {"H = I": [[1, 0], [0, 1]], "H = diag(1, 8)": [[1, 0], [0, 8]], "H = [3 2; 2 2]": [[3, 2], [2, 2]]}


@dataclass
class Settings:
    weights: Annotated[int, Field(ge=2, le=2000)]
    samples: PositiveInt
    conditions: Annotated[list[Annotated[float, Field(ge=1, le=1e12)]], Field(min_length=1)]
    margin: Annotated[float, Field(ge=0.001, lt=1)]
    noise: NonNegativeFloat

    def __post_init__(self) -> None:
        require(self.samples < self.weights, "samples", self.samples, "below weights")


@dataclass(frozen=True)
class Limit:
    """How far the method ends from the closed form, in the worst seed."""

    condition: float
    kind: str  # of H: diagonal or full
    start: str
    distance: Measured


@dataclass(frozen=True)
class Point:
    step: int
    distance: Measured


@dataclass(frozen=True)
class BoundRun:
    share: float  # of the step bound 2/β
    status: str
    curve: list[Point]


@dataclass(frozen=True)
class PlanePath:
    name: str
    H: Array
    points: Array


@dataclass(frozen=True)
class Plane:
    """Paths to the one equation row·x = target in two unknowns."""

    row: Array
    target: float
    paths: list[PlanePath]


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


@dataclass(frozen=True)
class Data:
    limits: list[Limit]
    step_bound: list[BoundRun]
    plane: Plane
    tikhonov: Tikhonov
    skew: Skew


class Problem(NamedTuple):
    A: Vector
    planted: Vector
    start: Vector
    noise: Vector
    axes: Vector  # the eigenvectors of a full H

    def scaling(self, condition: float, kind: str) -> Vector:
        """An H whose eigenvalues are evenly spaced on a log scale."""
        values = np.geomspace(1, condition, len(self.planted))
        return values if kind == "diagonal" else (self.axes * values) @ self.axes.T


def draw(settings: Settings, seed: int) -> Problem:
    random, n, m = np.random.default_rng(seed), settings.samples, settings.weights
    A, (planted, start) = random.standard_normal((n, m)) / math.sqrt(m), random.standard_normal((2, m))
    axes = np.linalg.qr(random.standard_normal((m, m)))[0]
    return Problem(A, planted, start, settings.noise * random.standard_normal(n), axes)


def closed_form(A: Vector, b: Vector, H: Vector, x0: Vector) -> Vector:
    """The formula as it is written, which shares no factorization with the method."""
    directions = A.T / H[:, None] if H.ndim == 1 else np.linalg.solve(H, A.T)
    factors, x = linalg.lu_factor(A @ directions), x0
    # The formula leaves a solution where it is, so applying it again only removes rounding error.
    for _ in range(3):
        x = x + directions @ linalg.lu_solve(factors, b - A @ x)
    return x


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    with threadpool_limits(1):  # NumPy, SciPy and PyTorch take turns here, and their thread pools would compete
        problems, conditions = [draw(settings, seed) for seed in seeds], sorted(set(settings.conditions))
        limits, bound = _limits(problems, conditions), _step_bound(problems[0], settings.margin)
        plane, tikhonov, skew = _plane(), _tikhonov(problems), _skew(problems, conditions)
    return Findings(
        limits.runs + bound.runs + tikhonov.runs + skew.runs,
        limits.claims + bound.claims + plane.claims + tikhonov.claims + skew.claims,
        Data(limits.data, bound.data, plane.data, tikhonov.data, skew.data),
    )


def _theorem(text: str, measured: float, tolerance: float = _TOLERANCE) -> Claim:
    return Claim(text, measured, tolerance, kind=Kind.THEOREM, source=GISELSSON)


def _distance(points: Vector, reference: Vector) -> Vector:
    """Of each point from the reference, relative to the reference's length."""
    return np.linalg.norm(points - reference, axis=-1) / np.linalg.norm(reference)


def _test_error(points: Vector, planted: Vector) -> Vector:
    """The expected squared error on a new row, less its noise, over that of predicting zero."""
    return np.square(_distance(points, planted))


def _ending(converged: Sequence[bool]) -> tuple[str, str]:
    return FITTED if all(converged) else STOPPED_SHORT, f"{sum(converged)} of {len(converged)} runs converged"


def _limits(problems: list[Problem], conditions: list[float]) -> Findings[list[Limit]]:
    limits, converged, drifts = [], [], []
    for condition, kind in itertools.product(conditions, ("diagonal", "full")):
        distances: dict[str, list[float]] = {"zero": [], "random": []}
        for problem in problems:
            A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(condition, kind)
            psi = Quadratic(H)
            for name, x0 in {"zero": 0 * problem.start, "random": problem.start}.items():
                found = scaled_gradient(A, b, psi, x0, tol=_TOLERANCE)
                distances[name].append(float(_distance(found.w, closed_form(A, b, H, x0))))
                converged.append(found.converged)
        limits += [Limit(condition, kind, start, np.max(values)) for start, values in distances.items()]
        # The last of those problems is also taken one step at a time.
        stepped = solve(A, b, psi, x0, lr=found.step, max_iter=_PLAIN_STEPS, tol=0).w
        drifts.append(_distance(ScaledSystem(A, b, psi, x0).iterates(found.step, [_PLAIN_STEPS])[0], stepped))
    worst = np.max([limit.distance for limit in limits])
    claims = [
        _theorem("The scaled gradient method ends at the solution nearest its start in the H-norm", worst),
        Claim("Scaled gradient steps taken all at once equal single ones", np.max(drifts), _TOLERANCE, kind=Kind.CODE),
    ]
    summary = Run("closed form", {"conditions": conditions}, {"distance": worst}, *_ending(converged))
    return Findings([summary], claims, limits)


def _step_bound(problem: Problem, margin: float) -> Findings[list[BoundRun]]:
    """Single steps, by the general solver, which knows nothing of β."""
    A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(_BOUND_CONDITION, "full")
    psi, limit = Quadratic(H), closed_form(A, b, H, 0 * problem.start)
    beta, runs, paths = ScaledSystem(A, b, psi).beta, [], []
    for share in (0.5, 1 - margin, 1 + margin):
        found = solve(A, b, psi, lr=share * 2 / beta, max_iter=_BOUND_STEPS, record=True)
        assert found.path is not None
        shown = np.unique(np.linspace(0, len(found.path.iterations) - 1, 100).round().astype(int))
        steps, distances = np.take(found.path.iterations, shown).tolist(), _distance(found.path.weights[shown], limit)
        status = FITTED if found.status == CONVERGED else found.status
        paths.append(BoundRun(share, status, list(map(Point, steps, distances))))
        name, curve = f"step {share:g} of the bound", [asdict(point) for point in paths[-1].curve]
        runs.append(Run(name, {"share": share}, {"distance": distances[-1]}, status, found.reason, curve))
    _, under, over = (path.curve[-1].distance for path in paths)
    claims = [
        _theorem("A scaled gradient step just under 2/β converges (relative distance from the limit)", under),
        Claim("A step just over 2/β diverges (relative distance)", over, 1e3, at_least=True, kind=Kind.CODE),
    ]
    return Findings(runs, claims, paths)


def _plane() -> Findings[Plane]:
    row, target, along = np.array([1.0, 2.0]), 2.0, np.array([2.0, -1.0])
    paths, cosines = [], []
    for name, entries in _PLANE.items():
        H = np.array(entries, float)
        system = ScaledSystem([row], [target], H)
        points = system.iterates(0.35 / system.beta, range(60))
        moves, direction = points[1:] @ linalg.cholesky(H, lower=True), along @ linalg.cholesky(H, lower=True)
        cosines.append(np.abs(moves @ direction) / np.linalg.norm(moves, axis=1) / np.linalg.norm(direction))
        paths.append(PlanePath(name, H, points))
    claim = _theorem(
        "In the plane, each path is H-orthogonal to the line of solutions (cosine)", np.max(cosines), 1e-12
    )
    return Findings([], [claim], Plane(row, target, paths))


def ridge(A: Vector, b: Vector, penalty: float) -> Vector:
    """argmin ‖Ax − b‖² + λ‖x‖²."""
    return np.linalg.solve(A @ A.T + penalty * np.eye(len(A)), b) @ A


def _tikhonov(problems: list[Problem]) -> Findings[Tikhonov]:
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
        gaps.append(_distance(ridge(A, b, 1e-14 * system.beta), scaled_gradient(A, b, identity).w))
    truths = [problem.planted for problem in problems]
    errors = {name: np.array(list(map(_test_error, each, truths))) for name, each in paths.items()}
    weights = {name: first[:, :_DRAWN_WEIGHTS] for name, (first, *_) in paths.items()}
    means = {f"{name}_test_error": curves.mean(axis=0) for name, curves in errors.items()}
    curve = [{"step": k, **{key: mean[index] for key, mean in means.items()}} for index, k in enumerate(counts)]
    metrics = {f"least_{key}": mean.min() for key, mean in means.items()}
    return Findings(
        [Run("descent and Tikhonov", {}, metrics, FINISHED, "both paths were followed to their ends", curve)],
        [_theorem("As λ → 0, the ridge solution tends to gradient descent's limit (at λ = 1e-14 β)", np.max(gaps))],
        Tikhonov(counts, penalties, weights, errors, np.max(gaps)),
    )


def _skew(problems: list[Problem], conditions: list[float]) -> Findings[Skew]:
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
        runs.append(Run(f"skew, {name} weights", {"conditions": conditions}, metrics, *_ending(converged)))
        series[name] = errors
    lead = paired_gap(series["unrelated"][:, -1], series["unrelated"][:, 0])
    leads = {"in test error, with weights unrelated to H": lead} if len(conditions) > 1 else {}
    claim = lead_claim("An even H can generalize better than a skewed one", leads, Kind.EMPIRICAL, GISELSSON)
    return Findings(runs, [claim], Skew(conditions, series))
