"""Mirror descent on ‖Xw − y‖² at given rates, for a sweep of runs in one loop."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise

import numpy as np
import torch
from scipy.linalg import blas

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Indices, Vector, as_float64, numerics, pieces
from mirrorlab.linear._numerics.features import as_data
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.steps import BLOW_UP, check_steps, plain_step
from mirrorlab.linear.problems import Problem
from mirrorlab.potentials import Potential
from mirrorlab.stats import log_spaced

OfRuns = Callable[[Vector], Vector]
"""A function of one run's vector, or of a stack with a row for each of several runs."""

_RECORDS, _DRAWS = 200, 1024
# From this many runs on one X, a matrix product beats a product for each. BLAS rounds the two differently.
_MANY = 8


@dataclass
class Curve:
    """A run's loss at the recorded iterations, and where it ended. A diverged run is cut where it blew up."""

    w: Vector
    iterations: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    diverged_at: int | None = None


def descend(
    problems: Sequence[Problem],
    potential: Potential | Sequence[Potential],
    rates: Sequence[float],
    decays: Sequence[float],
    iterations: int,
    batch_size: int = 0,
    seed: int | Sequence[int] = 0,
) -> list[Curve]:
    """z ← z − rate·decay^i·∇‖Xw − y‖², over all rows or over `batch_size` random ones, for each problem.

    The problems have one number of weights. `potential` and `seed` are one for all, or one for each.
    Eight or more runs whose X is the same array share its products, which can change their last digits.
    """
    count = len(problems)
    potentials = [potential] * count if isinstance(potential, Potential) else potential
    seeds = seed if isinstance(seed, Sequence) else [seed] * count
    lengths = [count, len(potentials), len(rates), len(decays), len(seeds)]
    require(set(lengths) == {count}, "the counts of problems, potentials, rates, decays and seeds", lengths, "equal")
    require(batch_size >= 0, "batch_size", batch_size, "at least 0")
    runs = [_FixedRateRun(*each, batch_size) for each in zip(problems, potentials, rates, decays, seeds, strict=True)]
    for run in runs:
        check_steps(run.rate, run.decay, iterations)
    widths = sorted({len(run.dual) for run in runs})
    require(len(widths) == 1, "the problems' numbers of weights", widths, "one number")
    with numerics(), torch.inference_mode():
        _advance(runs, iterations)
    return [run.curve for run in runs]


class _FixedRateRun:
    def __init__(self, problem: Problem, psi: Potential, rate: float, decay: float, seed: int, batch_size: int) -> None:
        X, y = as_data(as_float64(problem.X, "X", 2), problem.y, 1)
        self.maps, self.rate, self.decay, self.seed = Maps(psi, X.shape[1:]), rate, decay, seed
        start, self.dual = self.maps.start(problem.start)
        self.problem, self.curve = Problem(X, y, start), Curve(start)
        self.batch_size = batch_size if batch_size < len(y) else 0
        self._waiting: dict[int, Vector] = {}

    def batches(self) -> Iterator[Indices]:
        """Blocks of batches, each batch drawn without repeats."""
        samples, size = len(self.problem.y), self.batch_size
        random = np.random.default_rng([self.seed, samples, size])
        while True:
            if size == 1:
                yield random.integers(samples, size=(_DRAWS, 1))
            else:
                yield np.array([random.choice(samples, size, replace=False) for _ in range(_DRAWS // size + 1)])

    def record(self, iteration: int, w: Vector, last: bool) -> None:
        """Several losses come from one pass over X, but the weights that wait for it stay small beside X."""
        (X, y, _), curve, waiting = self.problem, self.curve, self._waiting
        if curve.diverged_at is not None:
            return
        waiting[iteration] = w.copy()
        if last or 16 * len(waiting) >= len(y):
            losses = np.square(np.stack(list(waiting.values())) @ X.T - y).sum(axis=1).tolist()
            for (done, point), loss in zip(waiting.items(), losses, strict=True):
                if not loss <= BLOW_UP**2 * max((curve.losses or losses)[0], y @ y):
                    curve.diverged_at = done
                    break
                curve.w = point
                curve.iterations.append(done)
                curve.losses.append(loss)
            waiting.clear()


def _advance(runs: list[_FixedRateRun], iterations: int) -> None:
    """All runs as one stack. Those with the same separable potential share a call of its inverse map."""
    potentials = [run.maps.psi for run in runs]
    kinds = [potentials.index(psi) if psi.separable else row for row, psi in enumerate(potentials)]
    inverse = _by_group(runs, kinds, lambda group: group[0].maps.inverse)
    sources = [None if run.batch_size else id(run.problem.X) for run in runs]
    gradients = _by_group(runs, sources, partial(_gradients, iterations=iterations))
    w, z = np.stack([run.problem.start for run in runs]), np.stack([run.dual for run in runs])
    rates = np.array([[2.0 * run.rate] for run in runs])  # with the 2 of the loss's gradient
    decays = np.array([[run.decay] for run in runs], float)
    for first, last in pairwise([0, 0, *log_spaced(iterations, _RECORDS)]):
        for i in range(first, last):
            w, z, _ = plain_step(z, gradients(w), rates, decays, i, inverse)
        for run, point in zip(runs, w, strict=True):
            run.record(last, point, last == iterations)


def _by_group(
    runs: list[_FixedRateRun], keys: Sequence[Hashable], make: Callable[[list[_FixedRateRun]], OfRuns]
) -> OfRuns:
    """A function of the whole stack, from the one that `make` gives for each group of runs with the same key."""
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    places = [np.array(rows) if len(rows) > 1 else rows[0] for rows in groups.values()]
    parts = list(zip(places, (make([runs[row] for row in rows]) for rows in groups.values()), strict=True))

    def of_all(stack: Vector) -> Vector:
        out = np.empty_like(stack)
        for rows, of_group in parts:
            out[rows] = of_group(stack[rows])
        return out

    return parts[0][1] if len(parts) == 1 < len(runs) else of_all


def _gradients(runs: list[_FixedRateRun], iterations: int) -> OfRuns:
    """Xᵀ(Xw − y) for runs that share X, by whichever way reads the least memory."""
    if runs[0].batch_size:
        return _sampled_gradients(runs)
    X, y = runs[0].problem.X, np.stack([run.problem.y for run in runs])
    (samples, weights), few = X.shape, len(runs) < _MANY
    shape: tuple[int, ...] = (len(runs), -1)
    if len(runs) == 1:
        shape = (-1,)
    elif few:  # NumPy multiplies each matrix of a stack by itself
        shape = (len(runs), 1, -1)
    y = y.reshape(shape)
    if 2 * samples < weights or 8 * iterations < weights:
        # A piece that has just given its residuals is still in the cache.
        parts = [(X[piece], y[..., piece]) for piece in pieces(samples, 2 * weights)]
        return lambda w: reduce(np.add, [(w.reshape(shape) @ x.T - wanted) @ x for x, wanted in parts]).reshape(w.shape)
    # XᵀX is at most twice the size of X here, and a symmetric product reads half of it.
    gram, offset = (X.T @ X).T, (y @ X).reshape(len(runs), -1)
    return lambda w: ([blas.dsymv(1.0, gram, row) for row in np.atleast_2d(w)] if few else w @ gram) - offset


def _sampled_gradients(runs: list[_FixedRateRun]) -> OfRuns:
    """Xᵀ(Xw − y) over a random batch for each run, a new one at each call."""
    matrices = {id(run.problem.X): run.problem.X for run in runs}
    pool = np.concatenate(list(matrices.values())) if len(matrices) > 1 else runs[0].problem.X
    firsts = dict(zip(matrices, np.cumsum([0, *map(len, matrices.values())]), strict=False))

    def draws() -> Iterator[tuple[Indices, Vector]]:
        for blocks in zip(*(run.batches() for run in runs), strict=True):
            drawn = [(run.problem, chosen) for run, chosen in zip(runs, blocks, strict=True)]
            places = np.stack([chosen + firsts[id(problem.X)] for problem, chosen in drawn], axis=1)
            yield from zip(places, np.stack([problem.y[chosen] for problem, chosen in drawn], axis=1), strict=True)

    batches = draws()

    def gradients(w: Vector) -> Vector:
        places, wanted = next(batches)
        rows = pool.take(places, 0)
        errors = np.vecdot(rows, w[..., None, :]) - wanted
        return rows[:, 0] * errors if runs[0].batch_size == 1 else (errors[:, None] @ rows)[:, 0]

    return gradients
