"""Where the published protocol of Sahoo (2020) stops, beside the limit that the theorem names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from mirrorlab.errors import require
from mirrorlab.findings import SAHOO, Array, Claim, Findings, Kind, Measured, Run
from mirrorlab.linear import descend, solve
from mirrorlab.linear.problems import Design, Problem, Vector
from mirrorlab.linear.theorems import LIMIT_TOLERANCE, exact_limit, relative_distance
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential

SAMPLES = 100
ARRIVED = 1e-3  # at this relative distance, a histogram can't tell a run from its limit
PUBLISHED, SOLVE = "published", "solve"


@dataclass
class Settings:
    iterations: Annotated[int, Field(ge=1, le=10**8)]
    exponents: list[float]
    rates: list[PositiveFloat]
    decays: list[Annotated[float, Field(gt=0, le=1)]]

    def __post_init__(self) -> None:
        for key, values in {"rates": self.rates, "decays": self.decays}.items():
            require(len(values) == len(self.exponents), key, values, "as many as the exponents")


@dataclass(frozen=True)
class Ending:
    """Where one method ended under one potential."""

    status: str
    distance: Measured  # relative, from the limit, in the worst seed
    loss: Measured  # the mean over the seeds
    weights: Array | None  # of the first seed, unless a run diverged


@dataclass(frozen=True)
class Data:
    compared: dict[str, dict[str, Ending]]  # by potential, then by method


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    norms = {name: psi for name, psi in potentials.items() if isinstance(psi, PNorm) and psi.q in settings.exponents}
    expected = f"one or more q-norms with q among the exponents {settings.exponents}"
    require(0 < len(norms) == len(potentials), "the potentials of limits", list(potentials), expected)
    problems = [Design().draw(SAMPLES, seed) for seed in seeds]
    compared = {name: _compare(psi, problems, settings) for name, psi in norms.items()}

    runs = [
        Run(
            f"{name} {method}",
            {"potential": name, "method": method},
            {"distance": end.distance, "loss": end.loss},
            end.status,
            f"it ended {end.distance:.1e} from the limit",
        )
        for name, methods in compared.items()
        for method, end in methods.items()
    ]
    missed = misses(compared, PUBLISHED)
    claims = [
        Claim(
            "On the published data, solve reaches the limit for every q (relative distance)",
            np.max([methods[SOLVE].distance for methods in compared.values()]),
            LIMIT_TOLERANCE,
            kind=Kind.CODE,
        ),
        Claim(
            "At the published rates, training ends at the theorem's limit (relative distance)",
            np.max([methods[PUBLISHED].distance for methods in compared.values()]),
            ARRIVED,
            kind=Kind.EMPIRICAL,
            source=SAHOO,
            evidence=f"It misses for {missed}. The paper notes a miss at q = 10." if missed else "",
        ),
    ]
    return Findings(runs, claims, Data(compared))


def misses(compared: Mapping[str, Mapping[str, Ending]], method: str) -> str:
    """The potentials under which a method did not reach the limit, such as "l3 (4.4% away), l2 (diverged)"."""
    ends = {name: methods[method] for name, methods in compared.items() if methods[method].status != FITTED}
    return ", ".join(
        f"{name} ({end.distance:.1%} away)" if math.isfinite(end.distance) else f"{name} ({end.status})"
        for name, end in ends.items()
    )


def _compare(psi: PNorm, problems: list[Problem], settings: Settings) -> dict[str, Ending]:
    index, count = settings.exponents.index(psi.q), len(problems)
    rate, decay = settings.rates[index] / psi.q, settings.decays[index]
    paths = descend(problems, psi, [rate] * count, [decay] * count, settings.iterations)
    ends = {
        PUBLISHED: [path.w if path.diverged_at is None else np.full_like(path.w, math.nan) for path in paths],
        SOLVE: [solve(X, y, psi, start).w for X, y, start in problems],
    }
    limits = [exact_limit(X, y, psi, start) for X, y, start in problems]
    return {method: _ending(weights, limits, problems) for method, weights in ends.items()}


def _ending(ends: list[Vector], limits: list[Vector], problems: list[Problem]) -> Ending:
    if not np.isfinite(np.stack(ends)).all():
        return Ending(DIVERGED, math.nan, math.nan, None)
    distance = np.max([relative_distance(w, limit) for w, limit in zip(ends, limits, strict=True)])
    loss = np.mean([np.square(X @ w - y).sum() for w, (X, y, _) in zip(ends, problems, strict=True)])
    return Ending(FITTED if distance <= ARRIVED else STOPPED_SHORT, distance, loss, ends[0])
