"""Where the scaled gradient method ends, and for which steps it gets there."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mirrorlab.findings import GISELSSON, Array, Claim, Curve, Findings, Kind, Measured, Run, curve_of, outcome_of
from mirrorlab.linear import CONVERGED, solve
from mirrorlab.linear.problems import Vector
from mirrorlab.linear.scaled_gradient import ScaledSystem, scaled_gradient
from mirrorlab.outcome import FITTED
from mirrorlab.potentials import Quadratic

_TOLERANCE = 1e-8
_PLAIN_STEPS, _BOUND_STEPS = 200, 100_000
_BOUND_CONDITION = 10.0  # mild, so that single steps get all the way
_PLANE = {"H = I": [[1, 0], [0, 1]], "H = diag(1, 8)": [[1, 0], [0, 8]], "H = [3 2; 2 2]": [[3, 2], [2, 2]]}


class PlantedSystem(NamedTuple):
    A: Vector
    planted: Vector
    start: Vector
    noise: Vector
    axes: Vector  # the eigenvectors of a full H

    def scaling(self, condition: float, kind: str) -> Vector:
        """An H whose eigenvalues are evenly spaced on a log scale."""
        values = np.geomspace(1, condition, len(self.planted))
        return values if kind == "diagonal" else (self.axes * values) @ self.axes.T


@dataclass(frozen=True)
class Limit:
    """How far the method ends from the closed form, in the worst seed."""

    condition: float
    kind: str  # of H: diagonal or full
    start: str
    distance: Measured


@dataclass(frozen=True)
class BoundRun:
    share: float  # of the step bound 2/β
    status: str
    curve: Curve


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


def closed_form(A: Vector, b: Vector, H: Vector, x0: Vector) -> Vector:
    """The formula as it is written, which shares no factorization with the method."""
    directions = A.T / H[:, None] if H.ndim == 1 else np.linalg.solve(H, A.T)
    factors, x = linalg.lu_factor(A @ directions), x0
    # The formula leaves a solution where it is, so applying it again only removes rounding error.
    for _ in range(3):
        x = x + directions @ linalg.lu_solve(factors, b - A @ x)
    return x


def theorem(text: str, measured: float, tolerance: float = _TOLERANCE) -> Claim:
    return Claim(text, measured, tolerance, kind=Kind.THEOREM, source=GISELSSON)


def distance_from(points: Vector, reference: Vector) -> Vector:
    """Of each point from the reference, relative to the reference's length."""
    return np.linalg.norm(points - reference, axis=-1) / np.linalg.norm(reference)


def check_limits(problems: list[PlantedSystem], conditions: list[float]) -> Findings[list[Limit]]:
    limits, converged, drifts = [], [], []
    for condition, kind in itertools.product(conditions, ("diagonal", "full")):
        distances: dict[str, list[float]] = {"zero": [], "random": []}
        for problem in problems:
            A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(condition, kind)
            psi = Quadratic(H)
            for name, x0 in {"zero": 0 * problem.start, "random": problem.start}.items():
                found = scaled_gradient(A, b, psi, x0, tol=_TOLERANCE)
                distances[name].append(float(distance_from(found.w, closed_form(A, b, H, x0))))
                converged.append(found.converged)
        limits += [Limit(condition, kind, start, np.max(values)) for start, values in distances.items()]
        # The last of those problems is also taken one step at a time.
        stepped = solve(A, b, psi, x0, lr=found.step, max_iter=_PLAIN_STEPS, tol=0).w
        drifts.append(distance_from(ScaledSystem(A, b, psi, x0).iterates(found.step, [_PLAIN_STEPS])[0], stepped))
    worst = np.max([limit.distance for limit in limits])
    claims = [
        theorem("The scaled gradient method ends at the solution nearest its start in the H-norm", worst),
        Claim("Scaled gradient steps taken all at once equal single ones", np.max(drifts), _TOLERANCE, kind=Kind.CODE),
    ]
    outcome = outcome_of(converged, "runs converged")
    return Findings([Run("closed form", {"conditions": conditions}, {"distance": worst}, *outcome)], claims, limits)


def check_step_bound(problem: PlantedSystem, margin: float) -> Findings[list[BoundRun]]:
    """Single steps, by the general solver, which knows nothing of β."""
    A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(_BOUND_CONDITION, "full")
    psi, limit = Quadratic(H), closed_form(A, b, H, 0 * problem.start)
    beta, runs, paths = ScaledSystem(A, b, psi).beta, [], []
    for share in (0.5, 1 - margin, 1 + margin):
        found = solve(A, b, psi, lr=share * 2 / beta, max_iter=_BOUND_STEPS, record=True)
        assert found.path is not None
        shown = np.unique(np.linspace(0, len(found.path.iterations) - 1, 100).round().astype(int))
        distances = distance_from(found.path.weights[shown], limit)
        curve = curve_of([found.path.iterations[index] for index in shown], distance=distances)
        status = FITTED if found.status == CONVERGED else found.status
        name = f"step {share:g} of the bound"
        paths.append(BoundRun(share, status, curve))
        runs.append(Run(name, {"share": share}, {"distance": distances[-1]}, status, found.reason, curve))
    _, under, over = (path.curve[-1]["distance"] for path in paths)
    claims = [
        theorem("A scaled gradient step just under 2/β converges (relative distance from the limit)", under),
        Claim("A step just over 2/β diverges (relative distance)", over, 1e3, at_least=True, kind=Kind.CODE),
    ]
    return Findings(runs, claims, paths)


def check_plane() -> Findings[Plane]:
    row, target, along = np.array([1.0, 2.0]), 2.0, np.array([2.0, -1.0])
    paths, cosines = [], []
    for name, entries in _PLANE.items():
        H = np.array(entries, float)
        system = ScaledSystem([row], [target], H)
        points = system.iterates(0.35 / system.beta, range(60))
        moves, direction = points[1:] @ linalg.cholesky(H, lower=True), along @ linalg.cholesky(H, lower=True)
        cosines.append(np.abs(moves @ direction) / np.linalg.norm(moves, axis=1) / np.linalg.norm(direction))
        paths.append(PlanePath(name, H, points))
    claim = theorem("In the plane, each path is H-orthogonal to the line of solutions (cosine)", np.max(cosines), 1e-12)
    return Findings([], [claim], Plane(row, target, paths))
