"""Mirror descent on ‖Xw − y‖² at given rates, for a sweep of runs in one loop."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise

import numpy as np
import torch

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Vector, as_float64, numerics
from mirrorlab.linear._numerics.features import as_data
from mirrorlab.linear._numerics.gradients import SHARED, Gradients, full_gradients, sampled_gradients
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear._numerics.plain_steps import BLOW_UP, check_steps, plain_steps
from mirrorlab.linear.problems import Problem
from mirrorlab.potentials import Potential
from mirrorlab.stats import log_spaced

_RECORDS = 200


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
    Runs whose X is the same array share its products.
    """
    count = len(problems)
    potentials = [potential] * count if isinstance(potential, Potential) else potential
    seeds = seed if isinstance(seed, Sequence) else [seed] * count
    lengths = [count, len(potentials), len(rates), len(decays), len(seeds)]
    require(set(lengths) == {count}, "the counts of problems, potentials, rates, decays and seeds", lengths, "equal")
    require(batch_size >= 0, "batch_size", batch_size, "at least 0")
    runs = [_Run(*each, batch_size) for each in zip(problems, potentials, rates, decays, seeds, strict=True)]
    for run in runs:
        check_steps(run.rate, run.decay, iterations)
    widths = sorted({len(run.dual) for run in runs})
    require(len(widths) == 1, "the problems' numbers of weights", widths, "one number")
    with numerics(), torch.inference_mode():
        _advance(runs, iterations)
    return [run.curve for run in runs]


class _Run:
    def __init__(self, problem: Problem, psi: Potential, rate: float, decay: float, seed: int, batch_size: int) -> None:
        X, y = as_data(as_float64(problem.X, "X", 2), problem.y, 1)
        self.maps, self.rate, self.decay, self.seed = Maps(psi, X.shape[1:]), rate, decay, seed
        start, self.dual = self.maps.start(problem.start)
        self.problem, self.curve = Problem(X, y, start), Curve(start)
        self.batch_size = batch_size if batch_size < len(y) else 0
        self._waiting: dict[int, Vector] = {}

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


def _advance(runs: list[_Run], iterations: int) -> None:
    """All runs as one stack, with a row for each."""
    groups = _groups(runs)
    runs = [run for group in groups for run in group]
    w, z = np.stack([run.problem.start for run in runs]), np.stack([run.dual for run in runs])
    rates = np.array([[2.0 * run.rate] for run in runs])  # with the 2 of the loss's gradient
    decays = np.array([[run.decay] for run in runs], float)
    steps = plain_steps(w, z, _inverse(runs), _gradients(groups, iterations), rates, decays)
    for first, last in pairwise([0, 0, *log_spaced(iterations, _RECORDS)]):
        if last:
            w, *_ = next(islice(steps, last - first - 1, None))
        for run, point in zip(runs, w, strict=True):
            run.record(last, point, last == iterations)


def _groups(runs: list[_Run]) -> list[list[_Run]]:
    """The runs whose gradients are one computation: all that draw batches, and enough that share an X."""
    alike = defaultdict(list)
    for run in runs:
        alike[None if run.batch_size else id(run.problem.X)].append(run)
    groups = []
    for key, group in alike.items():
        groups += [group] if key is None or len(group) >= SHARED else [[run] for run in group]
    return groups


def _gradients(groups: list[list[_Run]], iterations: int) -> Callable[[Vector], Vector]:
    def gradients_of(group: list[_Run]) -> Gradients:
        problems = [run.problem for run in group]
        if batch_size := group[0].batch_size:
            return sampled_gradients(problems, batch_size, [run.seed for run in group])
        return full_gradients(problems[0].X, np.stack([problem.y for problem in problems]), iterations)

    spans = [slice(*edges) for edges in pairwise(accumulate(map(len, groups), initial=0))]
    out = np.empty((spans[-1].stop, len(groups[0][0].dual)))
    parts = [(gradients_of(group), span, out[span]) for group, span in zip(groups, spans, strict=True)]

    def gradients(w: Vector) -> Vector:
        for compute, span, share in parts:
            compute(w[span], share)
        return out

    return gradients


def _inverse(runs: list[_Run]) -> Callable[[Vector], Vector]:
    """Runs with the same separable potential share a call of its inverse map."""
    potentials, alike = [run.maps.psi for run in runs], defaultdict(list)
    for row, psi in enumerate(potentials):
        alike[potentials.index(psi) if psi.separable else row].append(row)
    if len(alike) == 1 and potentials[0].separable:
        return runs[0].maps.inverse
    blocks = [(np.array(rows) if len(rows) > 1 else first, runs[first].maps) for first, rows in alike.items()]

    def inverse(z: Vector) -> Vector:
        w = np.empty_like(z)
        for rows, maps in blocks:
            w[rows] = maps.inverse(z[rows])
        return w

    return inverse
