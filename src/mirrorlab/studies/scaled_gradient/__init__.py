"""The scaled gradient method: its limit, its step bound, its kinship with Tikhonov, and what a skewed H costs.

Each experiment in `convergence` and `generalization` returns its own runs, claims and data.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt
from threadpoolctl import threadpool_limits

from mirrorlab.errors import require
from mirrorlab.findings import Findings
from mirrorlab.potentials import Potential
from mirrorlab.studies.scaled_gradient import convergence, generalization


@dataclass
class Settings:
    weights: Annotated[int, Field(ge=2, le=2000)]
    samples: PositiveInt
    conditions: Annotated[list[Annotated[float, Field(ge=1, le=1e12)]], Field(min_length=1)]
    margin: Annotated[float, Field(ge=0.001, lt=1)]
    noise: NonNegativeFloat

    def __post_init__(self) -> None:
        require(self.samples < self.weights, "samples", self.samples, "below weights")


@dataclass(frozen=True)
class Data:
    limits: list[convergence.Limit]
    step_bound: list[convergence.BoundRun]
    plane: convergence.Plane
    tikhonov: generalization.Tikhonov
    skew: generalization.Skew


def draw(settings: Settings, seed: int) -> convergence.PlantedSystem:
    random, n, m = np.random.default_rng(seed), settings.samples, settings.weights
    A, (planted, start) = random.standard_normal((n, m)) / math.sqrt(m), random.standard_normal((2, m))
    axes = np.linalg.qr(random.standard_normal((m, m)))[0]
    return convergence.PlantedSystem(A, planted, start, settings.noise * random.standard_normal(n), axes)


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    with threadpool_limits(1):  # NumPy, SciPy and PyTorch take turns here, and their thread pools would compete
        problems, conditions = [draw(settings, seed) for seed in seeds], sorted(set(settings.conditions))
        limits = convergence.check_limits(problems, conditions)
        bound = convergence.check_step_bound(problems[0], settings.margin)
        plane = convergence.check_plane()
        tikhonov = generalization.compare_with_ridge(problems)
        skew = generalization.compare_skews(problems, conditions)
    return Findings(
        limits.runs + bound.runs + tikhonov.runs + skew.runs,
        limits.claims + bound.claims + plane.claims + tikhonov.claims + skew.claims,
        Data(limits.data, bound.data, plane.data, tikhonov.data, skew.data),
    )
