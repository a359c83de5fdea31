"""On separable data, does the direction of a classifier tend to that of the largest ℓq margin?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated

import numpy as np
from pydantic import Field

from mirrorlab.errors import require
from mirrorlab.findings import Array, Claim, Curve, Findings, Kind, Measured, Run, Verdict, curve_of
from mirrorlab.linear import Separator, classify, max_margin
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.stats import log_spaced

LOSSES = ("logistic", "exponential")
PLAIN, OWN = "plain normalized steps", "its own steps"
_TOLERANCES = {PLAIN: 1e-2, OWN: 1e-4}  # the second is classify's own tol
_CURVE_POINTS, _MOST_RECORDED = 60, 10_000


@dataclass
class Settings:
    weights: Annotated[int, Field(ge=1, le=2000)]
    samples: Annotated[int, Field(ge=1, le=2000)]
    iterations: Annotated[int, Field(ge=1, le=10**7)]
    size: Annotated[float, Field(ge=1e-6, le=1e6)]
    decay: Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class MarginRun:
    """One potential, loss and kind of steps."""

    potential: str
    loss: str
    steps: str
    gap: Measured  # at the end, in the worst seed
    curve: Curve  # of the first seed


@dataclass(frozen=True)
class Data:
    entries: list[MarginRun]
    across: dict[str, Array]  # by norm: the gap in that norm of each potential's classifier


class Separable:
    """Labelled samples, with their largest margin in one ℓq norm. That is NaN unless it is certified."""

    def __init__(self, X: Vector, y: Vector, psi: PNorm) -> None:
        best = max_margin(X, y, psi)
        self.X, self.y, self.psi, self.largest_margin = X, y, psi, best.margin if best.converged else math.nan

    def gaps(self, weights: Vector) -> Vector:
        """1 − (the margin of each row of `weights`) / (the largest margin)."""
        with np.errstate(all="ignore"):
            directions = weights / np.abs(weights).max(axis=1, keepdims=True)  # or the norm could overflow
            margins = (directions @ self.X.T * self.y).min(axis=1) / np.linalg.norm(directions, self.psi.q, axis=1)
        return 1 - margins / self.largest_margin


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    norms = {name: psi for name, psi in potentials.items() if isinstance(psi, PNorm)}
    require(0 < len(norms) == len(potentials), "the potentials of margin", list(potentials), "one or more q-norms")
    design = Design(weights=settings.weights, samples=[settings.samples], rows="gaussian", targets="dense")
    drawn = [design.draw(settings.samples, seed) for seed in seeds]
    sets = {name: [Separable(X, np.sign(scores), psi) for X, scores, _ in drawn] for name, psi in norms.items()}

    entries, runs, classifiers = [], [], []
    for name, loss, steps in product(norms, LOSSES, _TOLERANCES):
        found, curves = zip(*(_train(samples, loss, steps, settings) for samples in sets[name]), strict=True)
        diverged = any(one.status == DIVERGED for one in found)
        # A margin above the largest would be a fault too.
        gap = math.nan if diverged else np.max([abs(curve[-1]["gap"]) for curve in curves])
        entries.append(MarginRun(name, loss, steps, gap, curves[0]))
        status = DIVERGED if diverged else FITTED if gap <= _TOLERANCES[steps] else STOPPED_SHORT
        params, reason = {"potential": name, "loss": loss, "steps": steps}, f"the largest gap ended at {gap:.1e}"
        runs.append(Run(", ".join(params.values()), params, {"largest_gap": gap}, status, reason, curves[0]))
        if (loss, steps) == (LOSSES[0], PLAIN):
            classifiers.append(found[0].w)
    across = {name: sets[name][0].gaps(np.stack(classifiers)) for name in norms}
    return Findings(runs, _claims(entries, settings.iterations), Data(entries, across))


def widest(entries: Sequence[MarginRun], steps: str) -> MarginRun:
    """The entry with the largest gap after this kind of steps. An unknown gap counts as the largest."""
    chosen = [entry for entry in entries if entry.steps == steps]
    return chosen[np.argmax([entry.gap for entry in chosen])]


def _train(samples: Separable, loss: str, steps: str, settings: Settings) -> tuple[Separator, Curve]:
    X, y, psi = samples.X, samples.y, samples.psi
    if steps == PLAIN:
        lr, decay, count = settings.size ** (psi.q - 1), settings.decay, settings.iterations
        stride = math.ceil(count / _MOST_RECORDED)
        found = classify(X, y, psi, loss=loss, lr=lr, decay=decay, max_iter=count, record=stride)
    else:
        found = classify(X, y, psi, loss=loss, record=True, gradual=True)
    assert found.path is not None
    last = len(found.path.iterations) - 1
    kept = log_spaced(last, _CURVE_POINTS) if last else [0]
    return found, curve_of([found.path.iterations[k] for k in kept], gap=samples.gaps(found.path.weights[kept]))


def _claims(entries: list[MarginRun], iterations: int) -> list[Claim]:
    """Coming close bears the theorem out. A miss can't refute a limit, so it fails only the claim about these steps."""
    own, plain = widest(entries, OWN), widest(entries, PLAIN)
    size = f"{plain.gap:.1%}" if math.isfinite(plain.gap) else "no measurement"
    evidence = f"The gap is widest for {plain.potential} ({size})."
    automatic = "With its own steps, classify reaches the largest ℓq margin for every q (relative gap)"
    finite = f"In {iterations:,} plain steps, classify nears the largest ℓq margin for every q (relative gap)"
    arrived = Claim(finite, plain.gap, _TOLERANCES[PLAIN], kind=Kind.CODE, evidence=evidence)
    open_question = " That neither confirms nor refutes a theorem about the limit."
    theorem = Claim(
        "On separable data, mirror descent tends to the largest ℓq margin for every q",
        plain.gap,
        kind=Kind.THEOREM,
        source="Sun, Ahn, Thrampoulidis and Azizan, arXiv 2205.12808",
        evidence=f"It is checked on {iterations:,} plain steps. {evidence}{'' if arrived.holds else open_question}",
        verdict=Verdict.HOLDS if arrived.holds else Verdict.NOT_TESTED,
    )
    return [Claim(automatic, own.gap, _TOLERANCES[OWN], kind=Kind.CODE), arrived, theorem]
