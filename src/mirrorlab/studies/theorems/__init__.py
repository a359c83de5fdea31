"""The theorems of mirror descent, checked on the steps that `solve` and `SMD` take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear import project, solve
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.linear.theorems import (
    IDENTITY_TOLERANCE,
    LIMIT_TOLERANCE,
    STEEP_LIMIT_TOLERANCE,
    Function,
    Trajectory,
    exact_limit,
    identity_errors,
    into_domain,
    limit_tolerance,
    relative_distance,
    step_bound,
)
from mirrorlab.optim import SMD
from mirrorlab.outcome import DIVERGED, FINISHED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.stats import finite, worst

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
    weights: int
    samples: int
    identity_steps: int
    rate_factors: list[float]
    epochs: int

    def __post_init__(self) -> None:
        require(2 <= self.weights <= 10_000, "weights", self.weights, "from 2 to 10,000")
        require(1 <= self.samples < self.weights, "samples", self.samples, "at least 1 and below weights")
        for key in ("identity_steps", "epochs"):
            require(1 <= getattr(self, key) <= 10_000, key, getattr(self, key), "from 1 to 10,000")
        factors = self.rate_factors
        sound = bool(factors) and all(0.01 <= factor < math.inf for factor in factors)
        require(sound and factors == sorted(set(factors)), "rate_factors", factors, "a rising list from 0.01 up")


def _draw(psi: Potential, samples: int, weights: int, seed: int) -> tuple[Vector, Vector, Vector]:
    """Gaussian rows of unit length, Gaussian weights to plant, and a start of ±1, the last two in ψ's domain."""
    X = Design(weights, [samples], "gaussian").draw(samples, seed).X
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


def check_identity(psi: Potential, steps: int, seeds: Sequence[int]) -> Record:
    found = {}
    for model, runs in {
        "linear": [linear_trajectory(psi, loss, steps, seed) for loss, seed in product(LOSSES, seeds)],
        "network": [network_trajectory(psi, steps, seed) for seed in seeds],
    }.items():
        each, summed = zip(*(identity_errors(psi, *run) for run in runs), strict=True)
        found[model] = {"each": worst(np.concatenate(each)), "summed": worst(summed)}
    return found


def check_limits(psi: Potential, settings: Settings, seeds: Sequence[int]) -> Record:
    """The distance of `solve` from the projection of each start. "apart" shows that the start matters at all."""
    distances: dict[str, dict[str, list[float]]] = {start: {loss: [] for loss in LOSSES} for start in (*STARTS, "zero")}
    apart = []
    for seed in seeds:
        X, planted, _ = _draw(psi, settings.samples, settings.weights, seed)
        y, random = X @ planted, np.random.default_rng([seed, 1])
        starts = {key: into_domain(psi, size * random.standard_normal(len(planted))) for key, size in STARTS.items()}
        limits = {}
        for key in distances:
            limits[key] = exact_limit(X, y, psi, starts.get(key))
            for loss in LOSSES:
                distances[key][loss].append(
                    relative_distance(solve(X, y, psi, starts.get(key), loss=loss).w, limits[key])
                )
        apart.append(relative_distance(limits["far"], limits["near"]))
    worsts = {key: {loss: worst(values) for loss, values in by_loss.items()} for key, by_loss in distances.items()}
    return {"distances": worsts, "apart": finite(np.min(apart)), "tolerance": limit_tolerance(psi)}


def check_small_start(psi: PNorm, seed: int) -> Record:
    """On the published data: the limit from the published start, beside the fit of least norm."""
    X, y, start = Design().draw(_PUBLISHED_SAMPLES, seed)
    least, limit = exact_limit(X, y, psi), exact_limit(X, y, psi, start)
    return {
        "distance": finite(relative_distance(limit, least)),
        "norm": finite(float(np.linalg.norm(limit, psi.q))),
        "least_norm": finite(float(np.linalg.norm(least, psi.q))),
    }


def _nearby(X: Vector, psi: Potential, start: Vector, planted: Vector) -> Vector:
    """`planted`, drawn towards the start until the step bound on the way to its limit is near that at the start."""
    at_start, planted = step_bound(X, psi, _dual(psi, start)[None]), (planted + 7 * start) / 8
    while _bound_between(X, X @ planted, psi, start) < 0.8 * at_start:
        planted = (planted + start) / 2
    return planted


def _bound_between(X: Vector, y: Vector, psi: Potential, start: Vector) -> float:
    return step_bound(X, psi, np.stack([_dual(psi, start), project(X, y, psi, start).z]))


def sweep_rates(psi: Potential, near: bool, settings: Settings, seed: int) -> Record:
    """Textbook steps on single samples, at multiples of the bound between the start and the limit.

    Where no rate meets the condition, the multiples are of the bound at the start.
    """
    X, planted, start = _draw(psi, _SMALL_SAMPLES, _SMALL_WEIGHTS, seed)
    y = X @ (_nearby(X, psi, start, planted) if near else planted)
    limit, bound = exact_limit(X, y, psi, start), _bound_between(X, y, psi, start)
    unit, runs = bound or step_bound(X, psi, _dual(psi, start)[None]), []
    for factor in settings.rate_factors:
        lr, steps = factor * unit, math.ceil(settings.epochs * len(X) / min(factor, 1))
        found = solve(X, y, psi, start, batch_size=1, lr=lr, max_iter=steps, seed=seed, record=lr <= bound)
        distance = relative_distance(found.w, limit)
        status = DIVERGED if found.status == DIVERGED else FITTED if distance <= LIMIT_TOLERANCE else STOPPED_SHORT
        # The iterates stray from the box between the start and the limit, so the run's own path decides.
        within = found.path is not None and lr <= step_bound(X, psi, found.path.duals)
        runs.append({"factor": factor, "within": within, "status": status, "distance": finite(distance)})
    return {"near": near, "seed": seed, "bound": bound, "unit": unit, "runs": runs}


def _claims(checked: Mapping[str, Record]) -> list[Claim]:
    results, claims = checked.values(), []
    for (model, name), (form, how) in product(
        {"linear": "linear models", "network": "a network with noisy labels"}.items(),
        {"each": "at each step", "summed": "summed over a run"}.items(),
    ):
        error = worst(result["identity"][model][form] for result in results)
        claims.append(
            Claim(f"The fundamental identity holds {how}, for {name}: relative error", error, IDENTITY_TOLERANCE)
        )
    for (text, starts), (tolerance, scope) in product(
        {
            "From near and far starts and under each loss, the limit is the Bregman projection": tuple(STARTS),
            "From argmin ψ (w₀ = 0 for a norm), the limit is the fit of least ψ": ("zero",),
        }.items(),
        {LIMIT_TOLERANCE: "all but q > 3", STEEP_LIMIT_TOLERANCE: "q > 3"}.items(),
    ):
        if tables := [r["limits"]["distances"] for r in results if r["limits"]["tolerance"] == tolerance]:
            distance = worst(value for table in tables for start in starts for value in table[start].values())
            claims.append(Claim(f"{text} ({scope}): relative distance", distance, tolerance))
    within = [run for result in results for sweep in result["sweeps"] for run in sweep["runs"] if run["within"]]
    text = f"Runs within the step bound converge ({len(within)} runs): relative distance from the limit"
    return [*claims, Claim(text, worst(run["distance"] for run in within), LIMIT_TOLERANCE)]


def _run(name: str, result: Record) -> Run:
    measured = {
        "identity_error": worst(error for model in result["identity"].values() for error in model.values()),
        "limit_distance": worst(value for row in result["limits"]["distances"].values() for value in row.values()),
    }
    metrics = {key: value for key, value in measured.items() if value is not None}
    return Run(name, {"potential": name}, metrics, FINISHED, "its checks ran; the claims hold the verdicts")


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    require(bool(potentials), "the potentials of theorems", list(potentials), "at least one")
    checked = {
        name: {
            "identity": check_identity(psi, settings.identity_steps, seeds),
            "limits": check_limits(psi, settings, seeds),
            "small_start": check_small_start(psi, seeds[0]) if isinstance(psi, PNorm) else None,
            "sweeps": [sweep_rates(psi, near, settings, seed) for near, seed in product((True, False), seeds)],
        }
        for name, psi in potentials.items()
    }
    return Findings([_run(*pair) for pair in checked.items()], _claims(checked), {"checked": checked})
