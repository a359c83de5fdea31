"""Mirror descent on ‖Xw − y‖² at given rates, for several systems in one loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.linalg.blas import dsymv
from threadpoolctl import threadpool_limits

from mirrorlab.linear.problems import Problem, Vector
from mirrorlab.potentials import Potential

_RECORDS = 200
# A loss this many times the larger of ‖y‖² and the starting loss counts as diverged.
_BLOW_UP = 1e12


@dataclass
class Path:
    """A run's loss at the recorded iterations, and where it ended. A diverged run is cut where it blew up."""

    w: Vector
    iterations: list[int]
    losses: list[float]
    diverged_at: int | None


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
    half_gradients = [_half_gradient(problem, batch_size, seed) for problem in problems]
    step, doubled_rates, shrink = np.empty_like(w), 2 * np.array(rates)[:, None], np.array(decays)[:, None]
    recorded = [0, *np.unique(np.geomspace(1, iterations, _RECORDS).round().astype(int)).tolist()]
    snapshots = [w]

    # Overflow is an outcome here, which the loss reveals.
    with np.errstate(all="ignore"):
        # The products take microseconds. The thread pools of NumPy, SciPy and PyTorch would spend far longer
        # than that competing for the cores.
        with torch.inference_mode(), threadpool_limits(1):
            for first, last in pairwise(recorded):
                for done in range(first, last):
                    for i, half_gradient in enumerate(half_gradients):
                        step[i] = half_gradient(w[i])
                    step *= doubled_rates * shrink**done
                    z -= step
                    w = z if potential.euclidean else psi.inverse(dual).numpy()
                snapshots.append(w.copy())
        return [_path(*pair, recorded) for pair in zip(problems, np.stack(snapshots, axis=1), strict=True)]


def _path(problem: Problem, points: Vector, iterations: list[int]) -> Path:
    """All the losses come from one pass over X."""
    losses = np.square(points @ problem.X.T - problem.y).sum(axis=1)
    sound = losses <= _BLOW_UP * max(losses[0], problem.y @ problem.y)
    end = len(losses) if sound.all() else int(sound.argmin())
    return Path(points[end - 1], iterations[:end], losses[:end].tolist(), None if sound.all() else iterations[end])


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
    return lambda w: dsymv(1.0, gram, w, -1.0, offset, lower=True)
