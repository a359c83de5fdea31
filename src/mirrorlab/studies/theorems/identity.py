"""The fundamental identity, on steps that `solve` and `SMD` take with noisy labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from mirrorlab.findings import Measured
from mirrorlab.linear import solve
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.linear.theorems import Function, Trajectory, identity_errors, into_domain, step_bound
from mirrorlab.optim import SMD
from mirrorlab.potentials import Potential

# Written apart from the solver's losses, so that the identity also checks the gradients that it uses.
LOSSES: dict[str, Function] = {
    "squared": lambda r: r.square().sum() / 2,
    "huber": lambda r: huber_loss(r, torch.zeros_like(r), reduction="sum"),
    "quartic": lambda r: r.pow(4).sum() / 4,
}
SMALL_SAMPLES, SMALL_WEIGHTS = 8, 40  # of the system for steps on single samples
_INPUTS, _HIDDEN, _NETWORK_SAMPLES, _NOISE = 4, 8, 30, 0.5


@dataclass(frozen=True)
class IdentityError:
    """The relative error of the fundamental identity, at the worst step and summed over a run."""

    each: Measured
    summed: Measured


def draw(psi: Potential, samples: int, weights: int, seed: int) -> tuple[Vector, Vector, Vector]:
    """Gaussian rows of unit length, Gaussian weights to plant, and a start of ±1, the last two in ψ's domain."""
    X = Design(weights=weights, samples=[samples], rows="gaussian").draw(samples, seed).X
    planted, signs = np.random.default_rng(seed).standard_normal((2, weights))
    return X, into_domain(psi, planted), into_domain(psi, np.sign(signs))


def dual(psi: Potential, w: Vector) -> Vector:
    return psi.mirror(torch.from_numpy(w)).numpy()


def linear_trajectory(psi: Potential, loss: str, steps: int, seed: int) -> tuple[Trajectory, Tensor]:
    """Steps of `solve` on pairs of noisy labels at a decaying rate, and the planted weights."""
    X, planted, start = draw(psi, SMALL_SAMPLES, SMALL_WEIGHTS, seed)
    y = X @ planted + _NOISE * np.abs(planted).mean() * np.random.default_rng([seed, 1]).standard_normal(len(X))
    steepness = max(1, 3 * np.square(X @ start - y).max()) if loss == "quartic" else 1
    lr = 0.3 * step_bound(X, psi, dual(psi, start)[None]) / steepness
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
    X, planted, start = draw(psi, _NETWORK_SAMPLES, (_INPUTS + 1) * _HIDDEN, seed)
    random, teacher = np.random.default_rng([seed, 1]), torch.from_numpy(planted)
    inputs = torch.from_numpy(random.standard_normal((_NETWORK_SAMPLES, _INPUTS)) / math.sqrt(_INPUTS))
    labels = _network(teacher, inputs) + _NOISE * torch.from_numpy(random.standard_normal(_NETWORK_SAMPLES))

    def on_sample(i: int, w: Tensor) -> Tensor:
        return LOSSES["squared"](labels[i] - _network(w, inputs[i]))

    losses = [partial(on_sample, i) for i in random.integers(_NETWORK_SAMPLES, size=steps).tolist()]
    w, lr = torch.tensor(start, requires_grad=True), 0.2 * step_bound(X, psi, dual(psi, start)[None])
    optimizer, weights = SMD([w], lr, psi), [torch.from_numpy(start)]
    duals = [psi.mirror(weights[0])]
    for loss in losses:
        optimizer.zero_grad()
        loss(w).backward()
        optimizer.step()
        weights.append(w.detach().clone())
        duals.append(optimizer.state[w].get("dual", weights[-1]).clone())
    return Trajectory(torch.stack(weights), torch.stack(duals), losses, [lr] * steps), teacher


def check_identity(psi: Potential, steps: int, seeds: Sequence[int]) -> dict[str, IdentityError]:
    found = {}
    for model, runs in {
        "linear": [linear_trajectory(psi, loss, steps, seed) for loss, seed in product(LOSSES, seeds)],
        "network": [network_trajectory(psi, steps, seed) for seed in seeds],
    }.items():
        each, summed = zip(*(identity_errors(psi, *run) for run in runs), strict=True)
        found[model] = IdentityError(np.concatenate(each).max(), np.max(summed))
    return found
