"""Where `solve` ends, and at which rates its steps on single samples get there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mirrorlab.findings import Measured
from mirrorlab.linear import project, solve
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.linear.theorems import LIMIT_TOLERANCE, exact_limit, into_domain, relative_distance, step_bound
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.studies.theorems.identity import LOSSES, SMALL_SAMPLES, SMALL_WEIGHTS, draw, dual

STARTS = {"near": 0.01, "far": 3.0}  # deviations, beside planted weights of deviation 1
_PUBLISHED_SAMPLES = 100


@dataclass(frozen=True)
class LimitDistances:
    distances: dict[str, dict[str, Measured]]  # of solve from the projection of its start: by start, then by loss
    apart: Measured  # of the far start's limit from the near one's, which shows that the start matters at all

    def farthest(self, *starts: str) -> float:
        return np.max([list(self.distances[start].values()) for start in starts])


@dataclass(frozen=True)
class SmallStart:
    """On the published data: the limit from the published start, beside the fit of least norm."""

    distance: Measured
    norm: Measured
    least_norm: Measured


@dataclass(frozen=True)
class RateRun:
    factor: float
    within: bool  # whether the step condition held all along its path
    status: str
    distance: Measured


@dataclass(frozen=True)
class RateSweep:
    near: bool  # whether the limit lies near the start
    seed: int
    bound: float  # on the rate, between the start and the limit. 0 if no rate meets the condition there
    unit: float  # what the factors multiply: that bound, or else the bound at the start
    runs: list[RateRun]


def check_limits(psi: Potential, samples: int, weights: int, seeds: Sequence[int]) -> LimitDistances:
    distances: dict[str, dict[str, float]] = {start: dict.fromkeys(LOSSES, 0.0) for start in (*STARTS, "zero")}
    apart = []
    for seed in seeds:
        X, planted, _ = draw(psi, samples, weights, seed)
        y, random = X @ planted, np.random.default_rng([seed, 1])
        starts = {key: into_domain(psi, size * random.standard_normal(len(planted))) for key, size in STARTS.items()}
        limits = {key: exact_limit(X, y, psi, starts.get(key)) for key in distances}
        for key, loss in product(distances, LOSSES):
            distance = relative_distance(solve(X, y, psi, starts.get(key), loss=loss).w, limits[key])
            distances[key][loss] = np.maximum(distances[key][loss], distance)
        apart.append(relative_distance(limits["far"], limits["near"]))
    return LimitDistances(distances, np.min(apart))


def check_small_start(psi: PNorm, seed: int) -> SmallStart:
    X, y, start = Design().draw(_PUBLISHED_SAMPLES, seed)
    least, limit = exact_limit(X, y, psi), exact_limit(X, y, psi, start)
    return SmallStart(relative_distance(limit, least), *np.linalg.norm([limit, least], psi.q, axis=1))


def _nearby(X: Vector, psi: Potential, start: Vector, planted: Vector) -> Vector:
    """`planted`, drawn towards the start until the step bound on the way to its limit is near that at the start."""
    at_start, planted = step_bound(X, psi, dual(psi, start)[None]), (planted + 7 * start) / 8
    while _bound_between(X, X @ planted, psi, start) < 0.8 * at_start:
        planted = (planted + start) / 2
    return planted


def _bound_between(X: Vector, y: Vector, psi: Potential, start: Vector) -> float:
    return step_bound(X, psi, np.stack([dual(psi, start), project(X, y, psi, start).z]))


def sweep_rates(
    psi: Potential, factors: list[float], epochs: int, near: bool, seed: int, whole: bool = True
) -> RateSweep:
    """Textbook steps on single samples, at rising multiples of the step bound.

    Unless `whole`, it leaves out the runs that bear on no finding: those after the first failure above the bound,
    and all of them if there is no bound.
    """
    X, planted, start = draw(psi, SMALL_SAMPLES, SMALL_WEIGHTS, seed)
    y = X @ (_nearby(X, psi, start, planted) if near else planted)
    limit, bound = exact_limit(X, y, psi, start), _bound_between(X, y, psi, start)
    unit, runs = bound or step_bound(X, psi, dual(psi, start)[None]), []
    for factor in factors if whole or bound else ():
        lr, steps = factor * unit, math.ceil(epochs * len(X) / min(factor, 1))
        found = solve(X, y, psi, start, batch_size=1, lr=lr, max_iter=steps, seed=seed, record=lr <= bound)
        distance = relative_distance(found.w, limit)
        status = DIVERGED if found.status == DIVERGED else FITTED if distance <= LIMIT_TOLERANCE else STOPPED_SHORT
        # The iterates stray from the box between the start and the limit, so the run's own path decides.
        within = found.path is not None and lr <= step_bound(X, psi, found.path.duals)
        runs.append(RateRun(factor, within, status, distance))
        if not whole and factor > 1 and status != FITTED:
            break
    return RateSweep(near, seed, bound, unit, runs)
