"""Mirror descent on ‖Xw − y‖² at given rates, for several systems in one loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.linalg.blas import dsymv

from mirrorlab.linear.problems import Problem, Vector
from mirrorlab.potentials import Potential

_RECORDS = 200
# A loss this many times the larger of ‖y‖² and the starting loss counts as diverged.
_BLOW_UP = 1e12


@dataclass
class Path:
    """A run's loss at the recorded iterations, and where it ended. A diverged run ends early."""

    w: Vector
    iterations: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    diverged_at: int | None = None


def descend(
    problems: Sequence[Problem],
    potential: Potential,
    rates: Sequence[float],
    decays: Sequence[float],
    iterations: int,
    batch_size: int = 0,
    seed: int = 0,
) -> list[Path]:
    """z ← z − rate·decay^i·∇‖Xw − y‖², over all rows or over `batch_size` random ones.

    The systems share a number of weights and one call of the mirror map a step, so the potential must be
    separable.
    """
    if not potential.separable:
        raise ValueError(f"descend needs a separable potential, got {potential!r}")
    psi = potential.for_step(float)
    w = np.stack([problem.start for problem in problems])
    dual = psi.mirror(torch.from_numpy(w)).clone()
    z = dual.numpy()
    half_gradients = {i: _half_gradient(p, batch_size, seed) for i, p in enumerate(problems)}
    paths = [Path(problem.start) for problem in problems]
    ceilings = [_BLOW_UP * max(_loss(p, p.start), float(p.y @ p.y)) for p in problems]
    recorded = {0, *np.geomspace(1, iterations, _RECORDS).round().astype(int).tolist()}

    # Overflow is an outcome here, which the loss reveals.
    with np.errstate(all="ignore"), torch.inference_mode():
        for done in range(iterations + 1):
            if done in recorded:
                for i in list(half_gradients):
                    loss = _loss(problems[i], w[i])
                    if math.isfinite(loss) and loss <= ceilings[i]:
                        paths[i].w = w[i].copy()
                        paths[i].iterations.append(done)
                        paths[i].losses.append(loss)
                    else:
                        paths[i].diverged_at = done
                        del half_gradients[i]
                if done == iterations or not half_gradients:
                    break
            for i, half_gradient in half_gradients.items():
                z[i] -= (2 * rates[i] * decays[i] ** done) * half_gradient(w[i])
            w = z if potential.euclidean else psi.inverse(dual).numpy()
    return paths


def _loss(problem: Problem, w: Vector) -> float:
    residual = problem.X @ w - problem.y
    return float(residual @ residual)


def _half_gradient(problem: Problem, batch_size: int, seed: int) -> Callable[[Vector], Vector]:
    """w ↦ Xᵀ(Xw − y), by whichever way reads the least memory."""
    X, y, _ = problem
    samples, weights = X.shape
    if 0 < batch_size < samples:
        random = np.random.default_rng([seed, samples, batch_size])

        def on_a_batch(w: Vector) -> Vector:
            chosen = random.choice(samples, batch_size, replace=False)
            rows = X[chosen]
            return (rows @ w - y[chosen]) @ rows

        return on_a_batch
    if 2 * samples < weights:
        return lambda w: (X @ w - y) @ X
    # One pass over half of the symmetric XᵀX, in place of two over X.
    gram, offset = np.asfortranarray(X.T @ X), y @ X
    return lambda w: dsymv(1.0, gram, w, -1.0, offset)
