"""Where the published protocol of Sahoo (2020) stops, beside the limit that the theorem names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear import solve
from mirrorlab.linear.descent import descend
from mirrorlab.linear.problems import Design, Problem, Vector
from mirrorlab.linear.theorems import (
    LIMIT_TOLERANCE,
    STEEP_LIMIT_TOLERANCE,
    exact_limit,
    limit_tolerance,
    relative_distance,
)
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.stats import estimate, worst

_SAMPLES = 100
_ARRIVED = 1e-3  # a histogram can't tell such a run from its limit; the claims ask for more


@dataclass
class Settings:
    iterations: int
    exponents: list[float]
    rates: list[float]
    decays: list[float]

    def __post_init__(self) -> None:
        require(1 <= self.iterations <= 10**8, "iterations", self.iterations, "from 1 to 100,000,000")
        for key, values in {"rates": self.rates, "decays": self.decays}.items():
            require(len(values) == len(self.exponents), key, values, "as many as the exponents")
        require(all(0 < rate < math.inf for rate in self.rates), "rates", self.rates, "finite and above 0")
        require(all(0 < decay <= 1 for decay in self.decays), "decays", self.decays, "above 0 and at most 1")


def _ending(ends: list[Vector], limits: list[Vector], problems: list[Problem]) -> Record:
    """The ends of one method's runs, which are NaN if they diverged. The first seed's weights are kept."""
    distances = [relative_distance(*pair) for pair in zip(ends, limits, strict=True)]
    losses = [np.square(X @ w - y).sum() for w, (X, y, _) in zip(ends, problems, strict=True)]
    farthest, diverged = worst(distances), not np.isfinite(ends).all()
    return {
        "status": DIVERGED if diverged else FITTED if farthest is not None and farthest <= _ARRIVED else STOPPED_SHORT,
        "distance": farthest,
        "loss": estimate(losses)["mean"],
        "weights": None if diverged else ends[0].tolist(),
    }


def _compare(psi: PNorm, problems: list[Problem], settings: Settings) -> Record:
    index, count = settings.exponents.index(psi.q), len(problems)
    rate, decay = settings.rates[index] / psi.q, settings.decays[index]
    paths = descend(problems, psi, [rate] * count, [decay] * count, settings.iterations)
    ends = {
        "published": [path.w if path.diverged_at is None else np.full_like(path.w, math.nan) for path in paths],
        "solve": [solve(X, y, psi, start).w for X, y, start in problems],
    }
    limits = [exact_limit(X, y, psi, start) for X, y, start in problems]
    return {method: _ending(weights, limits, problems) for method, weights in ends.items()}


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    norms = {name: psi for name, psi in potentials.items() if isinstance(psi, PNorm) and psi.q in settings.exponents}
    expected = f"one or more q-norms with q among the exponents {settings.exponents}"
    require(0 < len(norms) == len(potentials), "the potentials of limits", list(potentials), expected)
    problems = [Design().draw(_SAMPLES, seed) for seed in seeds]
    compared = {name: _compare(psi, problems, settings) for name, psi in norms.items()}

    runs, claims = [], []
    for name, methods in compared.items():
        for method, end in methods.items():
            metrics = {key: end[key] for key in ("distance", "loss") if end[key] is not None}
            reason = (
                f"it ended {end['distance']:.1e} from the limit" if "distance" in metrics else "no distance is known"
            )
            runs.append(Run(f"{name} {method}", {"potential": name, "method": method}, metrics, end["status"], reason))
    for tolerance, scope in {LIMIT_TOLERANCE: "q ≤ 3", STEEP_LIMIT_TOLERANCE: "q > 3"}.items():
        if names := [name for name, psi in norms.items() if limit_tolerance(psi) == tolerance]:
            text = f"On the published data, solve reaches the limit ({scope}): relative distance"
            claims.append(Claim(text, worst(compared[name]["solve"]["distance"] for name in names), tolerance))
    return Findings(runs, claims, {"compared": compared, "samples": _SAMPLES, "arrived": _ARRIVED})
