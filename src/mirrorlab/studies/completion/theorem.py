"""The implicit-bias theorem for matrices: the optimizer is run until it fits, beside the limit that a solver finds."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.findings import Measured
from mirrorlab.linear import Solution, complete, project
from mirrorlab.linear.problems import Vector
from mirrorlab.linear.theorems import relative_distance
from mirrorlab.optim import SMD
from mirrorlab.potentials import Spectral

_FITTED = 1e-8


@dataclass(frozen=True)
class Check:
    problem: str
    potential: str
    steps: int
    finished: bool  # SMD fitted the data, and the limit was certified
    distance: Measured  # from SMD's weights to the limit, relative to the limit's size
    from_euclidean: Measured  # the same from gradient descent's limit, which shows that the fits are many


def draw(size: int, rank: int, share: float, seed: int) -> tuple[Vector, NDArray[np.bool_]]:
    """A matrix with entries of about unit size, and which are observed. A larger share keeps those of a smaller one."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(size, rank)) @ rng.normal(size=(rank, size)) / np.sqrt(rank)
    turns = rng.random(truth.shape)
    np.fill_diagonal(turns, 0)  # so that no row or column is empty
    return truth, turns <= np.quantile(turns, share)


def check_completion(name: str, psi: Spectral, size: int, most_steps: int, seed: int) -> Check:
    """From zero, with each known entry as a sample."""
    truth, known = draw(size, size, 0.5, seed)
    samples = np.eye(truth.size)[known.ravel()]
    limit = complete(np.where(known, truth, np.nan), psi)
    return _train("completion", name, psi, samples, truth[known], np.zeros_like(truth), limit, most_steps, seed)


def check_regression(name: str, psi: Spectral, size: int, most_steps: int, seed: int) -> Check:
    """X·W = Y from a random start, with each entry of Y as a sample."""
    rng, half = np.random.default_rng(seed), size // 2
    X, Y, start = rng.normal(size=(half, 2 * size)), rng.normal(size=(half, half)), rng.normal(size=(2 * size, half))
    samples, limit = np.kron(X, np.eye(half)).astype(float), project(X, Y, psi, start)
    return _train("regression", name, psi, samples, Y.ravel(), start, limit, most_steps, seed)


def _train(
    problem: str, name: str, psi: Spectral, A: Vector, b: Vector, start: Vector, limit: Solution, most: int, seed: int
) -> Check:
    """SMD on ‖A·vec(W) − b‖²/2, with a random half of the samples at each step."""
    # The rate is the inverse of the loss's largest curvature in z at the limit. It does not change where SMD ends.
    responses = psi.curvature(torch.from_numpy(limit.z), torch.from_numpy(A.reshape(-1, *start.shape))).numpy()
    w = torch.tensor(start, requires_grad=True)
    optimizer = SMD([w], float(1 / np.linalg.norm(responses.reshape(A.shape) @ A.T, 2)), psi)
    weights, rng, steps = w.detach().numpy(), np.random.default_rng(seed), 0
    while (misfit := relative_distance(outputs := A @ weights.ravel(), b)) > _FITTED and steps < most:
        w.grad = torch.from_numpy(((rng.random(len(b)) < 0.5) * (outputs - b) @ A).reshape(start.shape))
        optimizer.step()
        steps += 1
    euclidean = start + np.linalg.lstsq(A, b - A @ start.ravel())[0].reshape(start.shape)
    distances = (relative_distance(other, limit.w) for other in (weights, euclidean))
    return Check(problem, name, steps, misfit <= _FITTED and limit.converged, *distances)
