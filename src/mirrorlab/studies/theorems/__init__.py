"""The theorems of mirror descent, checked on the steps that `solve` and `SMD` take.

`identity` and `convergence` measure, and this file judges what they found.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from mirrorlab.errors import require
from mirrorlab.findings import AZIZAN_HASSIBI, SAHOO, Claim, Findings, Kind, Run
from mirrorlab.linear.theorems import IDENTITY_TOLERANCE, LIMIT_TOLERANCE
from mirrorlab.outcome import FINISHED
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.studies.theorems import convergence
from mirrorlab.studies.theorems.identity import IdentityError, check_identity


@dataclass
class Settings:
    weights: Annotated[int, Field(ge=2, le=10_000)]
    samples: PositiveInt
    identity_steps: Annotated[int, Field(ge=1, le=10_000)]
    rate_factors: Annotated[list[Annotated[float, Field(ge=0.01)]], Field(min_length=1)]
    epochs: Annotated[int, Field(ge=1, le=10_000)]

    def __post_init__(self) -> None:
        require(self.samples < self.weights, "samples", self.samples, "below weights")
        require(self.rate_factors == sorted(set(self.rate_factors)), "rate_factors", self.rate_factors, "rising")


@dataclass(frozen=True)
class Checks:
    """Of one potential."""

    identity: dict[str, IdentityError]  # by model
    limits: convergence.LimitDistances
    small_start: convergence.SmallStart | None
    sweeps: list[convergence.RateSweep]

    def first_sweep(self, near: bool) -> convergence.RateSweep:
        """That of the first seed, which alone tries every rate."""
        return next(sweep for sweep in self.sweeps if sweep.near == near)


@dataclass(frozen=True)
class Data:
    checked: dict[str, Checks]


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    require(bool(potentials), "the potentials of theorems", list(potentials), "at least one")
    checked = {name: _check(psi, settings, seeds) for name, psi in potentials.items()}
    return Findings([_run(name, checks) for name, checks in checked.items()], _claims(checked), Data(checked))


def _check(psi: Potential, settings: Settings, seeds: Sequence[int]) -> Checks:
    sweep = partial(convergence.sweep_rates, psi, settings.rate_factors, settings.epochs)
    return Checks(
        check_identity(psi, settings.identity_steps, seeds),
        convergence.check_limits(psi, settings.samples, settings.weights, seeds),
        convergence.check_small_start(psi, seeds[0]) if isinstance(psi, PNorm) else None,
        [sweep(near, seed, whole=seed == seeds[0]) for near in (True, False) for seed in seeds],
    )


def _claims(checked: Mapping[str, Checks]) -> list[Claim]:
    theorem, claims = partial(Claim, kind=Kind.THEOREM, source=AZIZAN_HASSIBI), []
    for model, name in {"linear": "linear models", "network": "a network with noisy labels"}.items():
        errors = [checks.identity[model] for checks in checked.values()]
        forms = {"at each step": [e.each for e in errors], "summed over a run": [e.summed for e in errors]}
        for how, values in forms.items():
            text = f"The fundamental identity holds {how}, for {name} (relative error)"
            claims.append(theorem(text, np.max(values), IDENTITY_TOLERANCE))
    for text, starts in {
        "From near and far starts and under each loss, the limit is the Bregman projection": tuple(convergence.STARTS),
        "From argmin ψ, which is 0 for a norm, the limit is the fit of least ψ": ("zero",),
    }.items():
        distance = np.max([checks.limits.farthest(*starts) for checks in checked.values()])
        claims.append(theorem(f"{text} (relative distance)", distance, LIMIT_TOLERANCE))

    text = "Runs within the step bound converge (relative distance from the limit)"
    runs = [run for checks in checked.values() for sweep in checks.sweeps for run in sweep.runs]
    if within := [run.distance for run in runs if run.within]:
        claims.append(theorem(text, np.max(within), LIMIT_TOLERANCE, evidence=f"{len(within)} runs were within it."))
    else:
        claims.append(theorem(text, evidence="No run was within it."))

    if small := {name: checks.small_start.distance for name, checks in checked.items() if checks.small_start}:
        text = "From the published small random start, the limit is the fit of least norm (relative distance)"
        evidence = f"It is off by {', '.join(f'{distance:.1%} for {name}' for name, distance in small.items())}."
        farthest = np.max(list(small.values()))
        claims.append(Claim(text, farthest, 0.1, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence))
    return claims


def _run(name: str, checks: Checks) -> Run:
    metrics = {
        "identity_error": np.max([(errors.each, errors.summed) for errors in checks.identity.values()]),
        "limit_distance": checks.limits.farthest(*checks.limits.distances),
    }
    return Run(name, {"potential": name}, metrics, FINISHED, "its checks ran; the claims hold the verdicts")
