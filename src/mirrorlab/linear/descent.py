"""Mirror descent on ‖Xw − y‖² at given rates, for a sweep of runs in one loop."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise

import numpy as np
import torch

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Maps, Vector, as_data, log_spaced, numerics, pieces
from mirrorlab.linear._numerics.gradients import SHARED, Gradients, full_gradients, sampled_gradients
from mirrorlab.linear.problems import Problem
from mirrorlab.linear.solver import check_steps
from mirrorlab.potentials import Potential

_RECORDS = 200
# A loss this many times the larger of ‖y‖² and the starting loss counts as diverged.
_BLOW_UP = 1e12
# A thread needs this much work in a step (in entries of X) to outweigh its waits for the interpreter.
_THREAD_WORK = 500_000
_MIRROR_WORK = 20  # for each weight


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
    widths = sorted({run.maps.size for run in runs})
    require(len(widths) == 1, "the problems' numbers of weights", widths, "one number")

    lanes, stop = _lanes(runs), threading.Event()
    with numerics():
        if len(lanes) == 1:
            _advance(lanes[0], iterations, stop)
        else:
            with ThreadPoolExecutor(len(lanes)) as pool:
                try:
                    list(pool.map(lambda lane: _advance_alone(lane, iterations, stop), lanes))
                finally:
                    stop.set()  # or Ctrl-C would wait for the threads to finish
    return [run.curve for run in runs]


class _Run:
    def __init__(self, problem: Problem, psi: Potential, rate: float, decay: float, seed: int, batch_size: int) -> None:
        X, y = as_data(problem.X, problem.y)
        self.maps, self.rate, self.decay, self.seed = Maps(psi, X.shape[1]), rate, decay, seed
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
                if not loss <= _BLOW_UP * max((curve.losses or losses)[0], y @ y):
                    curve.diverged_at = done
                    break
                curve.w = point
                curve.iterations.append(done)
                curve.losses.append(loss)
            waiting.clear()


def _teams(runs: Sequence[_Run]) -> list[list[_Run]]:
    """The runs whose gradients are one computation: all that draw batches, and enough that share an X."""
    groups = defaultdict(list)
    for run in runs:
        groups[None if run.batch_size else id(run.problem.X)].append(run)
    teams = []
    for key, group in groups.items():
        teams += [group] if key is None or len(group) >= SHARED else [[run] for run in group]
    return teams


def _lanes(runs: Sequence[_Run]) -> list[list[_Run]]:
    """The runs of each thread, with about equal work."""
    parts = [part for team in _teams(runs) for part in ([[run] for run in team] if team[0].batch_size else [team])]

    def work(part: list[_Run]) -> int:
        samples, weights = part[0].problem.X.shape
        return weights * (min(part[0].batch_size or samples, weights // 2) + _MIRROR_WORK * len(part))

    total = sum(map(work, parts))
    lanes: list[list[list[_Run]]] = [[] for _ in range(min(total // _THREAD_WORK, torch.get_num_threads(), len(parts)))]
    if len(lanes) < 2:
        return [list(runs)]
    for part in sorted(parts, key=work, reverse=True):
        min(lanes, key=lambda lane: sum(map(work, lane))).append(part)
    return [[run for part in lane for run in part] for lane in lanes]


def _advance_alone(runs: list[_Run], iterations: int, stop: threading.Event) -> None:
    """In a thread of its own, which has its own settings for OpenMP and for floating-point errors."""
    torch.get_num_threads()  # PyTorch sets a new thread's count at its first use, which would undo the limit
    with numerics():
        _advance(runs, iterations, stop)


def _advance(runs: list[_Run], iterations: int, stop: threading.Event) -> None:
    # Each team's runs lie together, and in one order of potentials, which then tend to be evenly spaced.
    potentials = [run.maps.psi for run in runs]
    teams = _teams(sorted(runs, key=lambda run: potentials.index(run.maps.psi)))
    runs = [run for team in teams for run in team]
    w, z = np.stack([run.problem.start for run in runs]), np.stack([run.dual for run in runs])
    steps, factors = np.zeros_like(z), np.zeros((len(runs), 1))
    spans = [slice(*edges) for edges in pairwise(accumulate(map(len, teams), initial=0))]
    gradients = [_gradients(runs[span], iterations, w[span], steps[span], factors[span]) for span in spans]
    alike = defaultdict(list)
    for i, run in enumerate(runs):
        alike[potentials.index(run.maps.psi)].append(i)
    blocks: list[tuple[slice | list[int] | int, Maps]] = []
    for members in alike.values():
        maps = runs[members[0]].maps
        blocks += [(_places(members), maps)] if maps.psi.separable else [(i, maps) for i in members]

    schedule = _schedule(runs, iterations)
    recorded = [0, *log_spaced(iterations, _RECORDS)]
    with torch.inference_mode():
        for first, last in pairwise([0, *recorded]):
            for rates in islice(schedule, last - first):
                if stop.is_set():
                    return
                factors[:] = rates
                for compute in gradients:
                    compute()
                steps *= factors
                z -= steps
                for block, maps in blocks:
                    w[block] = maps.inverse(z[block])
            for run, point in zip(runs, w, strict=True):
                run.record(last, point, last == iterations)


def _schedule(runs: list[_Run], iterations: int) -> Iterator[Vector]:
    """For each iteration, a column of the runs' rates, times the 2 of the loss's gradient."""
    rates, decays = np.array([[2.0 * run.rate] for run in runs]), np.array([[run.decay] for run in runs], float)
    for piece in pieces(iterations, 16 * len(runs)):
        yield from rates * decays ** np.arange(*piece.indices(iterations))[:, None, None]


def _gradients(team: list[_Run], iterations: int, w: Vector, out: Vector, factors: Vector) -> Gradients:
    problems = [run.problem for run in team]
    if batch_size := team[0].batch_size:
        return sampled_gradients(problems, batch_size, [run.seed for run in team], w, out, factors)
    return full_gradients(problems[0].X, np.stack([problem.y for problem in problems]), iterations, w, out)


def _places(rows: list[int]) -> slice | list[int]:
    """As a slice if they are evenly spaced, since that copies nothing."""
    spaced = slice(rows[0], rows[-1] + 1, rows[1] - rows[0] if len(rows) > 1 else 1)
    return spaced if list(range(spaced.start, spaced.stop, spaced.step)) == rows else rows
