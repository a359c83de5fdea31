"""How well each spectral potential fills in a matrix of low rank, and whether SMD reaches the completion it names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from mirrorlab.errors import require
from mirrorlab.findings import Claim, Findings, Kind, Run, lead_claim, outcome_of
from mirrorlab.linear import complete
from mirrorlab.linear.theorems import relative_distance
from mirrorlab.potentials import ElasticNet, Potential, Spectral
from mirrorlab.stats import Estimate, paired_gap, pool
from mirrorlab.studies.completion.theorem import Check, check_completion, check_regression, draw

NUCLEAR, THRESHOLDING = "nuclear norm", "thresholding"
_PAPER = "Akhtiamov, Ghane and Hassibi (arXiv 2602.18997)"


@dataclass
class Settings:
    threshold: Annotated[float, Field(gt=0)]
    size: Annotated[int, Field(ge=2, le=2000)]
    rank: PositiveInt
    shares: Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)]
    theorem_size: Annotated[int, Field(ge=4, le=50)]
    theorem_threshold: Annotated[float, Field(gt=0)]
    theorem_steps: PositiveInt

    def __post_init__(self) -> None:
        require(self.rank <= self.size, "rank", self.rank, "at most size")
        require(self.shares == sorted(set(self.shares)), "shares", self.shares, "rising")


@dataclass(frozen=True)
class Data:
    errors: dict[str, list[Estimate]]  # by potential, for each of the shares
    checks: list[Check]


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    spectral = {name: psi if isinstance(psi, Spectral) else Spectral(psi) for name, psi in potentials.items()}
    spectral[THRESHOLDING] = Spectral(ElasticNet(settings.threshold))
    runs, errors = [], {}
    for name, psi in (spectral | {NUCLEAR: None}).items():
        table = np.array([[_error(psi, settings, share, seed) for seed in seeds] for share in settings.shares])
        errors[name], outcome = table, outcome_of(np.isfinite(table), "limits were certified")
        runs.append(Run(name, {"potential": name}, {"error": table.mean()}, *outcome))

    # SMD needs steps in proportion to λ, so the theorem is checked at a small one.
    spectral[THRESHOLDING] = Spectral(ElasticNet(settings.theorem_threshold))
    checks = [
        check(name, psi, settings.theorem_size, settings.theorem_steps, seeds[0])
        for check in (check_completion, check_regression)
        for name, psi in spectral.items()
    ]
    claims = [_theorem(checks)]
    if "l1" in errors and "l2" in errors:
        gap = paired_gap(errors["l2"].mean(axis=0), errors["l1"].mean(axis=0))
        text = "A spectral potential near ℓ1 completes a matrix of low rank better than gradient descent"
        claims.append(lead_claim(text, {"in relative error, over all shares": gap}, Kind.EMPIRICAL, _PAPER))
    return Findings(runs, claims, Data({name: [*map(pool, table)] for name, table in errors.items()}, checks))


def _error(psi: Spectral | None, settings: Settings, share: float, seed: int) -> float:
    truth, known = draw(settings.size, settings.rank, share, seed)
    found = complete(np.where(known, truth, np.nan), psi, tol=1e-4)
    return relative_distance(found.w, truth) if found.converged else np.nan


def _theorem(checks: list[Check]) -> Claim:
    text = "On matrices, SMD converges to the fit nearest its start in the potential's Bregman divergence"
    if unfinished := [f"{check.potential} in {check.problem}" for check in checks if not check.finished]:
        return Claim(text, kind=Kind.THEOREM, source=_PAPER, evidence=f"stopped short: {', '.join(unfinished)}")
    return Claim(text, max(check.distance for check in checks), 1e-5, kind=Kind.THEOREM, source=_PAPER)
