"""The scaled gradient method: its limit, its step bound, its kinship with Tikhonov, and what a skewed H costs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear import CONVERGED, solve
from mirrorlab.linear._numerics.arrays import Vector, log_spaced, numerics
from mirrorlab.linear.scaled_gradient import ScaledSystem, scaled_gradient
from mirrorlab.outcome import FINISHED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Potential, Quadratic

_TOLERANCE = 1e-8
_PLAIN_STEPS, _BOUND_STEPS = 200, 100_000
_BOUND_CONDITION = 10.0  # mild, so that single steps get all the way
_PATH_STEP = 0.1  # times 1/β: small, so that gradient descent's path starts near zero
_DRAWN_WEIGHTS = 12
_PLANE = {"H = I": [[1, 0], [0, 1]], "H = diag(1, 8)": [[1, 0], [0, 8]], "H = [3 2; 2 2]": [[3, 2], [2, 2]]}


@dataclass
class Settings:
    weights: int
    samples: int
    conditions: list[float]
    margin: float
    noise: float

    def __post_init__(self) -> None:
        require(2 <= self.weights <= 2000, "weights", self.weights, "from 2 to 2,000")
        require(1 <= self.samples < self.weights, "samples", self.samples, "at least 1 and below weights")
        sound = bool(self.conditions) and all(1 <= condition <= 1e12 for condition in self.conditions)
        require(sound, "conditions", self.conditions, "a list of numbers from 1 to 1e12")
        require(0.001 <= self.margin < 1, "margin", self.margin, "at least 0.001 and below 1")
        require(0 <= self.noise < math.inf, "noise", self.noise, "finite and at least 0")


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


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    with numerics(settings.weights**2):
        problems, conditions = [draw(settings, seed) for seed in seeds], sorted(set(settings.conditions))
        parts = [
            _limits(problems, conditions),
            _step_bound(problems[0], settings.margin),
            _plane(),
            _tikhonov(problems),
            _skew(problems, conditions),
        ]
    return Findings(
        [run for part in parts for run in part.runs],
        [claim for part in parts for claim in part.claims],
        {key: value for part in parts for key, value in part.data.items()},
    )


def _apart(points: Vector, reference: Vector) -> Vector:
    return np.linalg.norm(points - reference, axis=-1) / np.linalg.norm(reference)


def _test_error(points: Vector, planted: Vector) -> Vector:
    """The expected squared error on a new row, less its noise, over that of predicting zero."""
    return np.square(_apart(points, planted))


def _ending(converged: Sequence[bool]) -> tuple[str, str]:
    return FITTED if all(converged) else STOPPED_SHORT, f"{sum(converged)} of {len(converged)} runs converged"


def _limits(problems: list[Problem], conditions: list[float]) -> Findings:
    cells: list[Record] = []
    converged, drifts = [], []
    for condition, kind in itertools.product(conditions, ("diagonal", "full")):
        distances: dict[str, list[float]] = {"zero": [], "random": []}
        for problem in problems:
            A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(condition, kind)
            psi = Quadratic(H)
            for name, x0 in {"zero": 0 * problem.start, "random": problem.start}.items():
                found = scaled_gradient(A, b, psi, x0, tol=_TOLERANCE)
                distances[name].append(float(_apart(found.w, closed_form(A, b, H, x0))))
                converged.append(found.converged)
        cells += [{"condition": condition, "kind": kind, "start": k, "distance": max(v)} for k, v in distances.items()]
        # The last of those problems is also taken one step at a time.
        stepped = solve(A, b, psi, x0, lr=found.step, max_iter=_PLAIN_STEPS, tol=0).w
        drifts.append(_apart(ScaledSystem(A, b, psi, x0).iterates(found.step, [_PLAIN_STEPS])[0], stepped))
    worst = max(cell["distance"] for cell in cells)
    claims = [
        Claim("The scaled gradient method ends at the solution nearest its start in the H-norm", worst, _TOLERANCE),
        Claim("Scaled gradient steps taken all at once equal those of mirror descent", np.max(drifts), _TOLERANCE),
    ]
    summary = Run("closed form", {"conditions": conditions}, {"distance": worst}, *_ending(converged))
    return Findings([summary], claims, {"limits": cells})


def _step_bound(problem: Problem, margin: float) -> Findings:
    """Single steps, by the general solver, which knows nothing of β."""
    A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(_BOUND_CONDITION, "full")
    psi, limit = Quadratic(H), closed_form(A, b, H, 0 * problem.start)
    beta, runs, paths = ScaledSystem(A, b, psi).beta, [], []
    for share in (0.5, 1 - margin, 1 + margin):
        found = solve(A, b, psi, lr=share * 2 / beta, max_iter=_BOUND_STEPS, record=True)
        assert found.path is not None
        shown = np.unique(np.linspace(0, len(found.path.iterations) - 1, 100).round().astype(int))
        steps, distances = np.take(found.path.iterations, shown).tolist(), _apart(found.path.weights[shown], limit)
        status = FITTED if found.status == CONVERGED else found.status
        curve = [{"step": k, "distance": distance} for k, distance in zip(steps, distances.tolist(), strict=True)]
        paths.append({"share": share, "status": status, "curve": curve})
        metrics = {"distance": float(distances[-1])}
        runs.append(Run(f"step {share:g} of the bound", {"share": share}, metrics, status, found.reason, curve))
    _, under, over = (run.metrics["distance"] for run in runs)
    claims = [
        Claim("A scaled gradient step just under 2/β converges (relative distance from the limit)", under, _TOLERANCE),
        Claim("A scaled gradient step just over 2/β diverges (relative distance)", over, 1e3, at_least=True),
    ]
    return Findings(runs, claims, {"step_bound": paths})


def _plane() -> Findings:
    row, target, along = np.array([1.0, 2.0]), 2.0, np.array([2.0, -1.0])
    paths, cosines = [], []
    for name, entries in _PLANE.items():
        H = np.array(entries, float)
        system = ScaledSystem([row], [target], H)
        points = system.iterates(0.35 / system.beta, range(60))
        moves, direction = points[1:] @ linalg.cholesky(H, lower=True), along @ linalg.cholesky(H, lower=True)
        cosines.append(np.abs(moves @ direction) / np.linalg.norm(moves, axis=1) / np.linalg.norm(direction))
        paths.append({"name": name, "H": entries, "points": points.tolist()})
    claim = Claim("In the plane, each path is H-orthogonal to the line of solutions (cosine)", np.max(cosines), 1e-12)
    return Findings([], [claim], {"plane": {"row": row.tolist(), "target": target, "paths": paths}})


def ridge(A: Vector, b: Vector, penalty: float) -> Vector:
    """argmin ‖Ax − b‖² + λ‖x‖²."""
    return np.linalg.solve(A @ A.T + penalty * np.eye(len(A)), b) @ A


def _tikhonov(problems: list[Problem]) -> Findings:
    """k steps of size γ are set beside λ = 1/(γk)."""
    counts = log_spaced(100_000, 41)
    penalties = [1 / (_PATH_STEP * count) for count in counts]  # in units of β
    errors: dict[str, list[list[float]]] = {"descent": [], "ridge": []}
    weights: Record = {}
    gaps = []
    for A, planted, _, noise, _ in problems:
        b, identity = A @ planted + noise, np.ones(len(planted))
        system = ScaledSystem(A, b, identity)
        step = _PATH_STEP / system.beta
        paths = {
            "descent": system.iterates(step, counts),
            "ridge": np.stack([ridge(A, b, penalty * system.beta) for penalty in penalties]),
        }
        for name, path in paths.items():
            errors[name].append(_test_error(path, planted).tolist())
            weights.setdefault(name, path[:, :_DRAWN_WEIGHTS].tolist())
        gaps.append(_apart(ridge(A, b, 1e-14 * system.beta), scaled_gradient(A, b, identity).w))
    means = {name: np.mean(curves, axis=0).tolist() for name, curves in errors.items()}
    curve = [{"step": k, **{f"{name}_test_error": means[name][i] for name in means}} for i, k in enumerate(counts)]
    metrics = {f"least_{name}_test_error": min(mean) for name, mean in means.items()}
    gap = float(np.max(gaps))
    return Findings(
        [Run("descent and Tikhonov", {}, metrics, FINISHED, "both paths were followed to their ends", curve)],
        [Claim("As λ → 0, the ridge solution tends to gradient descent's limit (at λ = 1e-14 β)", gap, _TOLERANCE)],
        {"tikhonov": {"counts": counts, "penalties": penalties, "weights": weights, "test_errors": errors, "gap": gap}},
    )


def _skew(problems: list[Problem], conditions: list[float]) -> Findings:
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
        means = errors.mean(axis=0).tolist()
        metrics = {"test_error_least_skewed": means[0], "test_error_most_skewed": means[-1]}
        runs.append(Run(f"skew, {name} weights", {"conditions": conditions}, metrics, *_ending(converged)))
        series[name] = errors.tolist()
    return Findings(runs, [], {"skew": {"conditions": conditions, "test_errors": series}})
