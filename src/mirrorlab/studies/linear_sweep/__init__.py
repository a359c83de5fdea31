"""The linear studies of Sahoo (2020): one potential, at every ratio of weights to samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mirrorlab.errors import require
from mirrorlab.files import Record, digest
from mirrorlab.linear._numerics.system import System
from mirrorlab.linear.descent import Curve, descend
from mirrorlab.linear.problems import Problem
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Entropy, PNorm, Potential

FITTED_RESIDUAL = 1e-4  # ‖Xw − y‖ / ‖y‖


@dataclass
class Protocol:
    iterations: int = 10_000
    batch_size: int = 0
    rate_factor: float = 1.0

    def __post_init__(self) -> None:
        require(1 <= self.iterations <= 10**8, "linear.iterations", self.iterations, "from 1 to 100,000,000")
        require(self.batch_size >= 0, "linear.batch_size", self.batch_size, "at least 0")
        require(0 < self.rate_factor < math.inf, "linear.rate_factor", self.rate_factor, "finite and above 0")


@dataclass
class Schedule:
    """A rate and its decay for each iteration. A q-norm's rate is in the published convention, q times ours."""

    rate: float
    decay: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.rate < math.inf, "a linear rate", self.rate, "finite and above 0")
        require(0 < self.decay <= 1, "a linear decay", self.decay, "above 0 and at most 1")


def run_sweep(
    problems: Sequence[Problem], psi: Potential, schedules: Sequence[Schedule], protocol: Protocol, seed: int
) -> list[Record]:
    """One cell for each problem. A cell that diverges says so, and the others go on."""
    divisor = psi.q if isinstance(psi, PNorm) else 1
    rates = [protocol.rate_factor * schedule.rate / divisor for schedule in schedules]
    decays = [schedule.decay for schedule in schedules]
    started = [_within_domain(problem, psi) for problem in problems]
    paths = descend(started, psi, rates, decays, protocol.iterations, protocol.batch_size, seed)
    return [
        {"lr": rate, "decay": decay, **_cell(problem, psi, path)}
        for problem, path, rate, decay in zip(problems, paths, rates, decays, strict=True)
    ]


def _within_domain(problem: Problem, psi: Potential) -> Problem:
    """The entropy starts from the sizes of the drawn weights, or from equal weights if those are 0."""
    if not isinstance(psi, Entropy):
        return problem
    sizes = np.abs(problem.start) if problem.start.all() else np.ones_like(problem.start)
    return problem._replace(start=sizes / sizes.sum() if psi.simplex else sizes)


def _cell(problem: Problem, psi: Potential, path: Curve) -> Record:
    samples, weights = problem.X.shape
    cell: Record = {
        "samples": samples,
        "ratio": weights / samples,
        "data_hash": digest(*problem),
        "curve": [{"iteration": i, "loss": loss} for i, loss in zip(path.iterations, path.losses, strict=True)],
    }
    if path.diverged_at is not None:
        reason = f"the loss had blown up by iteration {path.diverged_at}"
        return {**cell, "status": DIVERGED, "reason": reason, "metrics": {}}
    residual = math.sqrt(path.losses[-1]) / float(np.linalg.norm(problem.y))
    norms = {f"l{order}_norm": float(np.linalg.norm(path.w, float(order))) for order in ("1", "2", "inf")}
    reason = f"the relative residual ended at {residual:.1e}"
    if (
        residual > FITTED_RESIDUAL
        and isinstance(psi, Entropy)
        and System(problem.X, problem.y, psi, None, 0).aim_inside_domain()
    ):
        reason += f", and no {'weights on the simplex' if psi.simplex else 'positive weights'} fit these data"
    return {
        **cell,
        "status": FITTED if residual <= FITTED_RESIDUAL else STOPPED_SHORT,
        "reason": reason,
        "metrics": {"final_loss": path.losses[-1], "relative_residual": residual, **norms},
        "weights": path.w.tolist(),
    }
