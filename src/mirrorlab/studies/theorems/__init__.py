"""The theorems of mirror descent, checked on the steps that `solve` and `SMD` take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import huber_loss

from mirrorlab.errors import require
from mirrorlab.findings import AZIZAN_HASSIBI, SAHOO, Claim, Findings, Kind, Measured, Run
from mirrorlab.linear import project, solve
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.linear.theorems import (
    IDENTITY_TOLERANCE,
    LIMIT_TOLERANCE,
    Function,
    Trajectory,
    exact_limit,
    identity_errors,
    into_domain,
    relative_distance,
    step_bound,
)
from mirrorlab.optim import SMD
from mirrorlab.outcome import DIVERGED, FINISHED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential

# Written apart from the solver's losses, so that the identity also checks the gradients that it uses.
LOSSES: dict[str, Function] = {
    "squared": lambda r: r.square().sum() / 2,
    "huber": lambda r: huber_loss(r, torch.zeros_like(r), reduction="sum"),
    "quartic": lambda r: r.pow(4).sum() / 4,
}
STARTS = {"near": 0.01, "far": 3.0}  # deviations, beside planted weights of deviation 1
_SMALL_SAMPLES, _SMALL_WEIGHTS = 8, 40  # of the system for steps on single samples
_INPUTS, _HIDDEN, _NETWORK_SAMPLES, _NOISE = 4, 8, 30, 0.5
_PUBLISHED_SAMPLES = 100


@dataclass
class Settings:
    weights: Annotated[int, Field(ge=2, le=10_000)]
    samples: PositiveInt
    identity_steps: Annotated[int, Field(ge=1, le=10_000)]
    rate_factors: Annotated[list[Annotated[float, Field(ge=0.01)]], Field(min_length=1)]
    epochs: Annotated[int, Field(ge=1, le=10_000)]

    def __post_init__(self) -> None:
        require(self.samples < self.weights, "samples", self.samples, "below weights")
        require(self.rate_factors == sorted(set(self.rate_factors)), "rate_factors", self.rate_factors, "rising")


@dataclass(frozen=True)
class Identity:
    """The relative error of the fundamental identity, at the worst step and summed over a run."""

    each: Measured
    summed: Measured


@dataclass(frozen=True)
class Limits:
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
class Sweep:
    near: bool  # whether the limit lies near the start
    seed: int
    bound: float  # on the rate, between the start and the limit. 0 if no rate meets the condition there
    unit: float  # what the factors multiply: that bound, or else the bound at the start
    runs: list[RateRun]


@dataclass(frozen=True)
class Checks:
    """Of one potential."""

    identity: dict[str, Identity]  # by model
    limits: Limits
    small_start: SmallStart | None
    sweeps: list[Sweep]


@dataclass(frozen=True)
class Data:
    checked: dict[str, Checks]


def _draw(psi: Potential, samples: int, weights: int, seed: int) -> tuple[Vector, Vector, Vector]:
    """Gaussian rows of unit length, Gaussian weights to plant, and a start of ±1, the last two in ψ's domain."""
    X = Design(weights=weights, samples=[samples], rows="gaussian").draw(samples, seed).X
    planted, signs = np.random.default_rng(seed).standard_normal((2, weights))
    return X, into_domain(psi, planted), into_domain(psi, np.sign(signs))


def _dual(psi: Potential, w: Vector) -> Vector:
    return psi.mirror(torch.from_numpy(w)).numpy()


def linear_trajectory(psi: Potential, loss: str, steps: int, seed: int) -> tuple[Trajectory, Tensor]:
    """Steps of `solve` on pairs of noisy labels at a decaying rate, and the planted weights."""
    X, planted, start = _draw(psi, _SMALL_SAMPLES, _SMALL_WEIGHTS, seed)
    y = X @ planted + _NOISE * np.abs(planted).mean() * np.random.default_rng([seed, 1]).standard_normal(len(X))
    steepness = max(1, 3 * np.square(X @ start - y).max()) if loss == "quartic" else 1
    lr = 0.3 * step_bound(X, psi, _dual(psi, start)[None]) / steepness
    path = solve(X, y, psi, start, loss=loss, batch_size=2, lr=lr, decay=0.99, max_iter=steps, tol=0, record=True).path
    assert path is not None

    def on_batch(rows: Tensor, labels: Tensor, w: Tensor) -> Tensor:
        return LOSSES[loss](labels - rows @ w)

    losses = [partial(on_batch, torch.from_numpy(X[batch]), torch.from_numpy(y[batch])) for batch in path.samples]
    weights, duals = torch.from_numpy(path.weights), torch.from_numpy(path.duals)
    return Trajectory(weights, duals, losses, path.rates), torch.from_numpy(planted)


def _network(w: Tensor, inputs: Tensor) -> Tensor:
    first, second = w.split([_INPUTS * _HIDDEN, _HIDDEN])
    return (inputs @ first.view(_INPUTS, _HIDDEN)).tanh() @ second / math.sqrt(_HIDDEN)


def network_trajectory(psi: Potential, steps: int, seed: int) -> tuple[Trajectory, Tensor]:
    """Steps of `SMD` on single noisy labels from a tanh network, and the weights of that teacher."""
    X, planted, start = _draw(psi, _NETWORK_SAMPLES, (_INPUTS + 1) * _HIDDEN, seed)
    random, teacher = np.random.default_rng([seed, 1]), torch.from_numpy(planted)
    inputs = torch.from_numpy(random.standard_normal((_NETWORK_SAMPLES, _INPUTS)) / math.sqrt(_INPUTS))
    labels = _network(teacher, inputs) + _NOISE * torch.from_numpy(random.standard_normal(_NETWORK_SAMPLES))

    def on_sample(i: int, w: Tensor) -> Tensor:
        return LOSSES["squared"](labels[i] - _network(w, inputs[i]))

    losses = [partial(on_sample, i) for i in random.integers(_NETWORK_SAMPLES, size=steps).tolist()]
    w, lr = torch.tensor(start, requires_grad=True), 0.2 * step_bound(X, psi, _dual(psi, start)[None])
    optimizer, weights = SMD([w], lr, psi), [torch.from_numpy(start)]
    duals = [psi.mirror(weights[0])]
    for loss in losses:
        optimizer.zero_grad()
        loss(w).backward()
        optimizer.step()
        weights.append(w.detach().clone())
        duals.append(optimizer.state[w].get("dual", weights[-1]).clone())
    return Trajectory(torch.stack(weights), torch.stack(duals), losses, [lr] * steps), teacher


def check_identity(psi: Potential, steps: int, seeds: Sequence[int]) -> dict[str, Identity]:
    found = {}
    for model, runs in {
        "linear": [linear_trajectory(psi, loss, steps, seed) for loss, seed in product(LOSSES, seeds)],
        "network": [network_trajectory(psi, steps, seed) for seed in seeds],
    }.items():
        each, summed = zip(*(identity_errors(psi, *run) for run in runs), strict=True)
        found[model] = Identity(np.concatenate(each).max(), np.max(summed))
    return found


def check_limits(psi: Potential, settings: Settings, seeds: Sequence[int]) -> Limits:
    distances: dict[str, dict[str, float]] = {start: dict.fromkeys(LOSSES, 0.0) for start in (*STARTS, "zero")}
    apart = []
    for seed in seeds:
        X, planted, _ = _draw(psi, settings.samples, settings.weights, seed)
        y, random = X @ planted, np.random.default_rng([seed, 1])
        starts = {key: into_domain(psi, size * random.standard_normal(len(planted))) for key, size in STARTS.items()}
        limits = {key: exact_limit(X, y, psi, starts.get(key)) for key in distances}
        for key, loss in product(distances, LOSSES):
            distance = relative_distance(solve(X, y, psi, starts.get(key), loss=loss).w, limits[key])
            distances[key][loss] = np.maximum(distances[key][loss], distance)
        apart.append(relative_distance(limits["far"], limits["near"]))
    return Limits(distances, np.min(apart))


def check_small_start(psi: PNorm, seed: int) -> SmallStart:
    X, y, start = Design().draw(_PUBLISHED_SAMPLES, seed)
    least, limit = exact_limit(X, y, psi), exact_limit(X, y, psi, start)
    return SmallStart(relative_distance(limit, least), *np.linalg.norm([limit, least], psi.q, axis=1))


def _nearby(X: Vector, psi: Potential, start: Vector, planted: Vector) -> Vector:
    """`planted`, drawn towards the start until the step bound on the way to its limit is near that at the start."""
    at_start, planted = step_bound(X, psi, _dual(psi, start)[None]), (planted + 7 * start) / 8
    while _bound_between(X, X @ planted, psi, start) < 0.8 * at_start:
        planted = (planted + start) / 2
    return planted


def _bound_between(X: Vector, y: Vector, psi: Potential, start: Vector) -> float:
    return step_bound(X, psi, np.stack([_dual(psi, start), project(X, y, psi, start).z]))


def sweep_rates(psi: Potential, near: bool, settings: Settings, seed: int, whole: bool = True) -> Sweep:
    """Textbook steps on single samples, at rising multiples of the step bound.

    Unless `whole`, it leaves out the runs that bear on no finding: those after the first failure above the bound,
    and all of them if there is no bound.
    """
    X, planted, start = _draw(psi, _SMALL_SAMPLES, _SMALL_WEIGHTS, seed)
    y = X @ (_nearby(X, psi, start, planted) if near else planted)
    limit, bound = exact_limit(X, y, psi, start), _bound_between(X, y, psi, start)
    unit, runs = bound or step_bound(X, psi, _dual(psi, start)[None]), []
    for factor in settings.rate_factors if whole or bound else ():
        lr, steps = factor * unit, math.ceil(settings.epochs * len(X) / min(factor, 1))
        found = solve(X, y, psi, start, batch_size=1, lr=lr, max_iter=steps, seed=seed, record=lr <= bound)
        distance = relative_distance(found.w, limit)
        status = DIVERGED if found.status == DIVERGED else FITTED if distance <= LIMIT_TOLERANCE else STOPPED_SHORT
        # The iterates stray from the box between the start and the limit, so the run's own path decides.
        within = found.path is not None and lr <= step_bound(X, psi, found.path.duals)
        runs.append(RateRun(factor, within, status, distance))
        if not whole and factor > 1 and status != FITTED:
            break
    return Sweep(near, seed, bound, unit, runs)


def _claims(checked: Mapping[str, Checks]) -> list[Claim]:
    theorem, claims = partial(Claim, kind=Kind.THEOREM, source=AZIZAN_HASSIBI), []
    for model, name in {"linear": "linear models", "network": "a network with noisy labels"}.items():
        errors = [checks.identity[model] for checks in checked.values()]
        forms = {"at each step": [e.each for e in errors], "summed over a run": [e.summed for e in errors]}
        for how, values in forms.items():
            text = f"The fundamental identity holds {how}, for {name} (relative error)"
            claims.append(theorem(text, np.max(values), IDENTITY_TOLERANCE))
    for text, starts in {
        "From near and far starts and under each loss, the limit is the Bregman projection": tuple(STARTS),
        "From argmin ψ, which is 0 for a norm, the limit is the fit of least ψ": ("zero",),
    }.items():
        distance = np.max([checks.limits.farthest(*starts) for checks in checked.values()])
        claims.append(theorem(f"{text} (relative distance)", distance, LIMIT_TOLERANCE))

    text = "Runs within the step bound converge (relative distance from the limit)"
    runs = [run for checks in checked.values() for sweep in checks.sweeps for run in sweep.runs]
    if within := [run.distance for run in runs if run.within]:
        claims.append(theorem(text, np.max(within), LIMIT_TOLERANCE, evidence=f"{len(within)} runs were within it."))
    else:
        claims.append(theorem(text, evidence="No run was within it."))

    if small := {name: checks.small_start.distance for name, checks in checked.items() if checks.small_start}:
        text = "From the published small random start, the limit is the fit of least norm (relative distance)"
        evidence = f"It is off by {', '.join(f'{distance:.1%} for {name}' for name, distance in small.items())}."
        farthest = np.max(list(small.values()))
        claims.append(Claim(text, farthest, 0.1, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence))
    return claims


def _run(name: str, checks: Checks) -> Run:
    metrics = {
        "identity_error": np.max([(errors.each, errors.summed) for errors in checks.identity.values()]),
        "limit_distance": checks.limits.farthest(*checks.limits.distances),
    }
    return Run(name, {"potential": name}, metrics, FINISHED, "its checks ran; the claims hold the verdicts")


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    require(bool(potentials), "the potentials of theorems", list(potentials), "at least one")
    checked = {
        name: Checks(
            check_identity(psi, settings.identity_steps, seeds),
            check_limits(psi, settings, seeds),
            check_small_start(psi, seeds[0]) if isinstance(psi, PNorm) else None,
            [sweep_rates(psi, near, settings, seed, seed == seeds[0]) for near, seed in product((True, False), seeds)],
        )
        for name, psi in potentials.items()
    }
    return Findings([_run(name, checks) for name, checks in checked.items()], _claims(checked), Data(checked))
