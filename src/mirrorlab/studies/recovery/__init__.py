"""Which q recovers which planted weights, from fewer equations than unknowns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mirrorlab.errors import require
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.linear.theorems import exact_limit, relative_distance
from mirrorlab.outcome import FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.potentials.pnorm import MAX_Q, MIN_Q
from mirrorlab.stats import estimate, least_lead

KINDS = ("sparse", "dense", "±1")


@dataclass
class Settings:
    exponents: list[float]
    weights: int
    samples: int
    sparsity: float

    def __post_init__(self) -> None:
        qs = self.exponents
        sound = 2 in qs and qs == sorted(set(qs)) and MIN_Q <= qs[0] < 2 < qs[-1] <= MAX_Q
        require(sound, "exponents", qs, f"a rising list from {MIN_Q} to {MAX_Q:g}, with 2 and values on both sides")
        require(2 <= self.weights <= 10_000, "weights", self.weights, "from 2 to 10,000")
        require(1 <= self.samples < self.weights, "samples", self.samples, "at least 1 and below weights")
        require(0 < self.sparsity <= 1, "sparsity", self.sparsity, "above 0 and at most 1")


def plant(kind: str, settings: Settings, seed: int) -> Vector:
    planted = np.random.default_rng(seed).standard_normal(settings.weights)
    if kind == "sparse":
        # The columns of X are exchangeable, so it does not matter which weights are kept.
        planted[math.ceil(settings.sparsity * settings.weights) :] = 0
    return np.sign(planted) if kind == "±1" else planted


def _errors(kind: str, settings: Settings, seed: int) -> list[float]:
    X = Design(settings.weights, [settings.samples], "gaussian").draw(settings.samples, seed).X
    planted = plant(kind, settings, seed)
    return [relative_distance(exact_limit(X, X @ planted, PNorm(q)), planted) for q in settings.exponents]


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    require(not potentials, "the potentials of recovery", list(potentials), "[], as it takes exponents")
    qs, runs, leads, errors = settings.exponents, [], [], {}
    ends = (0, qs.index(2), len(qs) - 1)
    for kind, favoured in zip(KINDS, ends, strict=True):
        table = np.array([_errors(kind, settings, seed) for seed in seeds])
        errors[kind] = [estimate(column) for column in table.T]
        leads += [estimate(table[:, rival] - table[:, favoured]) for rival in ends if rival != favoured]
        curve = zip(qs, errors[kind], strict=True)
        metrics = {f"error_q{q:g}".replace(".", "_"): error["mean"] for q, error in curve if error["mean"] is not None}
        status = FITTED if len(metrics) == len(qs) else STOPPED_SHORT
        reason = f"{np.isfinite(table).sum()} of {table.size} limits were certified"
        runs.append(Run(kind, {"planted": kind}, metrics, status, reason))
    text = (
        f"Of q = {qs[0]:g}, 2 and {qs[-1]:g}, the first recovers sparse weights best, the second dense ones and the "
        "third ±1: least lead in relative error, at 95%"
    )
    claims = [Claim(text, least_lead(leads), 0, at_least=True)] if len(seeds) > 1 else []
    return Findings(runs, claims, {"errors": errors})
