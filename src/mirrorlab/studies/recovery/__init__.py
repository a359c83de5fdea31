"""Which q recovers which planted weights, from fewer equations than unknowns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from mirrorlab.errors import require
from mirrorlab.findings import Findings, Kind, Run, lead_claim, outcome_of
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.linear.theorems import exact_limit, relative_distance
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.potentials.pnorm import MAX_Q, MIN_Q
from mirrorlab.stats import Estimate, paired_gap, pool

KINDS = ("sparse", "dense", "±1")


@dataclass
class Settings:
    exponents: list[Annotated[float, Field(ge=MIN_Q, le=MAX_Q)]]
    weights: Annotated[int, Field(ge=2, le=10_000)]
    samples: PositiveInt
    sparsity: Annotated[float, Field(gt=0, le=1)]

    def __post_init__(self) -> None:
        qs = self.exponents
        require(2 in qs[1:-1] and qs == sorted(set(qs)), "exponents", qs, "rising, with 2 and values on both sides")
        require(self.samples < self.weights, "samples", self.samples, "below weights")


@dataclass(frozen=True)
class Data:
    errors: dict[str, list[Estimate]]  # by kind of planted weights, for each of the exponents


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    require(not potentials, "the potentials of recovery", list(potentials), "[], as it takes exponents")
    qs, runs, leads, pooled = settings.exponents, [], {}, {}
    for kind, favoured in zip(KINDS, (qs[0], 2, qs[-1]), strict=True):
        table = np.array([_errors(kind, settings, seed) for seed in seeds])
        errors = dict(zip(qs, table.T, strict=True))
        pooled[kind] = [pool(column) for column in table.T]
        for q in (q for q in qs if q != favoured):
            leads[f"in relative error, over q = {q:g} on {kind} weights"] = paired_gap(errors[q], errors[favoured])
        metrics = {f"error_q{q:g}".replace(".", "_"): errors[q].mean() for q in qs}
        outcome = outcome_of(np.isfinite(table), "limits were certified")
        runs.append(Run(kind, {"planted": kind}, metrics, *outcome))
    text = "Of all the q tried, the least recovers sparse weights best, 2 dense ones, and the greatest ±1"
    return Findings(runs, [lead_claim(text, leads, Kind.CODE)], Data(pooled))


def plant(kind: str, settings: Settings, seed: int) -> Vector:
    planted = np.random.default_rng(seed).standard_normal(settings.weights)
    if kind == "sparse":
        # The columns of X are exchangeable, so it does not matter which weights are kept.
        planted[math.ceil(settings.sparsity * settings.weights) :] = 0
    return np.sign(planted) if kind == "±1" else planted


def _errors(kind: str, settings: Settings, seed: int) -> list[float]:
    X = Design(weights=settings.weights, samples=[settings.samples], rows="gaussian").draw(settings.samples, seed).X
    planted = plant(kind, settings, seed)
    return [relative_distance(exact_limit(X, X @ planted, PNorm(q)), planted) for q in settings.exponents]
