"""The linear studies of Sahoo (2020): one potential, at every ratio of weights to samples.

This file runs the sweep. `results` reads several potentials' sweeps together, for `claims` and `section`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mirrorlab.errors import require
from mirrorlab.files import digest
from mirrorlab.linear import INFEASIBLE, project
from mirrorlab.linear.descent import Curve, descend
from mirrorlab.linear.problems import Design, Problem
from mirrorlab.linear.theorems import into_domain
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potential_config import PotentialConfig
from mirrorlab.potentials import Entropy, PNorm, Potential

FITTED_RESIDUAL = 1e-4  # ‖Xw − y‖ / ‖y‖


@dataclass
class SweepSettings:
    iterations: int = 10_000
    batch_size: int = 0
    rate_factor: float = 1.0

    def __post_init__(self) -> None:
        require(1 <= self.iterations <= 10**8, "linear.iterations", self.iterations, "from 1 to 100,000,000")
        require(self.batch_size >= 0, "linear.batch_size", self.batch_size, "at least 0")
        require(0 < self.rate_factor < math.inf, "linear.rate_factor", self.rate_factor, "finite and above 0")


@dataclass
class DecayingRate:
    """A rate and its decay for each iteration. A q-norm's rate is in the published convention, q times ours."""

    rate: float
    decay: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.rate < math.inf, "a linear rate", self.rate, "finite and above 0")
        require(0 < self.decay <= 1, "a linear decay", self.decay, "above 0 and at most 1")


@dataclass(frozen=True)
class SweepJob:
    """All that decides one potential's sweep."""

    potential: PotentialConfig
    schedules: list[DecayingRate]  # one for each number of samples
    synthetic: Design
    linear: SweepSettings
    seed: int


@dataclass(frozen=True)
class LossAt:
    iteration: int
    loss: float


@dataclass(frozen=True)
class SweepRun:
    """The run on one problem. One that diverged has no metrics and no weights."""

    samples: int
    ratio: float  # of weights to samples
    lr: float
    decay: float
    data_hash: str
    curve: list[LossAt]
    status: str
    reason: str
    metrics: dict[str, float] = field(default_factory=dict)  # final_loss, relative_residual and the weights' norms
    weights: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Sweep:
    """One potential's result file."""

    config: SweepJob
    code_version: str
    cells: list[SweepRun]


def run_sweep(
    problems: Sequence[Problem], psi: Potential, schedules: Sequence[DecayingRate], settings: SweepSettings, seed: int
) -> list[SweepRun]:
    """One cell for each problem. A cell that diverges says so, and the others go on."""
    divisor = psi.q if isinstance(psi, PNorm) else 1
    rates = [settings.rate_factor * schedule.rate / divisor for schedule in schedules]
    decays = [schedule.decay for schedule in schedules]
    started = [problem._replace(start=into_domain(psi, problem.start)) for problem in problems]
    paths = descend(started, psi, rates, decays, settings.iterations, settings.batch_size, seed)
    return [_cell(psi, *run) for run in zip(problems, paths, rates, decays, strict=True)]


def _cell(psi: Potential, problem: Problem, path: Curve, rate: float, decay: float) -> SweepRun:
    samples, weights = problem.X.shape
    curve = [LossAt(*point) for point in zip(path.iterations, path.losses, strict=True)]
    cell = partial(SweepRun, samples, weights / samples, rate, decay, digest(*problem), curve)
    if path.diverged_at is not None:
        return cell(DIVERGED, f"the loss had blown up by iteration {path.diverged_at}")
    residual = math.sqrt(path.losses[-1]) / float(np.linalg.norm(problem.y))
    norms = {f"l{order}_norm": float(np.linalg.norm(path.w, float(order))) for order in ("1", "2", "inf")}
    reason = f"the relative residual ended at {residual:.1e}"
    if (
        residual > FITTED_RESIDUAL
        and isinstance(psi, Entropy)
        and project(problem.X, problem.y, psi, max_iter=1).status == INFEASIBLE
    ):
        reason += f", and no {'weights on the simplex' if psi.simplex else 'positive weights'} fit these data"
    metrics = {"final_loss": path.losses[-1], "relative_residual": residual, **norms}
    return cell(FITTED if residual <= FITTED_RESIDUAL else STOPPED_SHORT, reason, metrics, path.w.tolist())
