"""On separable data, the direction tends to the largest ℓq margin (Sun, Ahn, Thrampoulidis and Azizan, 2205.12808)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mirrorlab.errors import require
from mirrorlab.files import Record
from mirrorlab.findings import Claim, Findings, Run
from mirrorlab.linear import classify, max_margin
from mirrorlab.linear._numerics.arrays import log_spaced
from mirrorlab.linear.problems import Design, Vector
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.stats import finite, worst

LOSSES = ("logistic", "exponential")
PLAIN, OWN = "plain normalized steps", "its own steps"
_TOLERANCES = {PLAIN: 1e-2, OWN: 1e-4}  # the second is classify's own tol
_LARGEST_PLAIN_Q = 3  # above it, plain steps throw the weights near 0 back and forth, and their gap is only reported
_RECORDS, _MOST_RECORDED = 60, 10_000


@dataclass
class Settings:
    weights: int
    samples: int
    iterations: int
    size: float
    decay: float

    def __post_init__(self) -> None:
        for key in ("weights", "samples"):
            require(1 <= getattr(self, key) <= 2000, key, getattr(self, key), "from 1 to 2,000")
        require(1 <= self.iterations <= 10**7, "iterations", self.iterations, "from 1 to 10,000,000")
        require(1e-6 <= self.size <= 1e6, "size", self.size, "from 1e-6 to 1e6")
        require(0 < self.decay <= 1, "decay", self.decay, "above 0 and at most 1")


@dataclass
class Separable:
    """Gaussian rows, labelled by the sign of a planted linear model."""

    X: Vector
    y: Vector

    @classmethod
    def draw(cls, settings: Settings, seed: int) -> "Separable":
        X, scores, _ = Design(settings.weights, [settings.samples], "gaussian", "dense").draw(settings.samples, seed)
        return cls(X, np.sign(scores))

    def gaps(self, weights: Vector, psi: PNorm) -> Vector:
        """1 − (ℓq margin of each row) / (the largest ℓq margin), or NaN if the largest is not certified."""
        best = max_margin(self.X, self.y, psi)
        with np.errstate(all="ignore"):
            directions = weights / np.abs(weights).max(axis=1, keepdims=True)
            margins = (directions @ self.X.T * self.y).min(axis=1) / np.linalg.norm(directions, psi.q, axis=1)
        return 1 - margins / (best.margin if best.converged else math.nan)


def _follow(data: Separable, psi: PNorm, loss: str, steps: str, settings: Settings) -> Record:
    if steps == PLAIN:
        lr, decay, count = settings.size ** (psi.q - 1), settings.decay, settings.iterations
        stride = math.ceil(count / _MOST_RECORDED)
        found = classify(data.X, data.y, psi, loss=loss, lr=lr, decay=decay, max_iter=count, record=stride)
    else:
        found = classify(data.X, data.y, psi, loss=loss, record=True)
    assert found.path is not None
    last = len(found.path.iterations) - 1
    kept = log_spaced(last, _RECORDS) if last else [0]
    gaps = data.gaps(found.path.weights[kept], psi)
    curve = [{"step": found.path.iterations[k], "gap": gap} for k, gap in zip(kept, map(finite, gaps), strict=True)]
    # A margin above the largest would be a fault too.
    gap = None if found.status == DIVERGED else finite(abs(gaps[-1]))
    return {"w": found.w, "gap": gap, "diverged": found.status == DIVERGED, "curve": curve}


def _run(entry: Record, diverged: bool) -> Run:
    params, gap = {key: entry[key] for key in ("potential", "loss", "steps")}, entry["gap"]
    name, curve = ", ".join(params.values()), [row for row in entry["curve"] if row["gap"] is not None]
    if gap is None:
        return Run(name, params, {}, DIVERGED if diverged else STOPPED_SHORT, "no gap could be measured", curve)
    status = FITTED if gap <= _TOLERANCES[entry["steps"]] else STOPPED_SHORT
    return Run(name, params, {"largest_gap": gap}, status, f"the largest gap ended at {gap:.1e}", curve)


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings:
    norms = {name: psi for name, psi in potentials.items() if isinstance(psi, PNorm)}
    require(0 < len(norms) == len(potentials), "the potentials of margin", list(potentials), "one or more q-norms")
    sets, entries, runs, ends = [Separable.draw(settings, seed) for seed in seeds], [], [], {}
    for (name, psi), loss, steps in product(norms.items(), LOSSES, _TOLERANCES):
        followed = [_follow(data, psi, loss, steps, settings) for data in sets]
        measured = {"gap": worst(one["gap"] for one in followed), "curve": followed[0]["curve"]}
        entries.append({"potential": name, "loss": loss, "steps": steps, **measured})
        runs.append(_run(entries[-1], any(one["diverged"] for one in followed)))
        if (loss, steps) == (LOSSES[0], PLAIN):
            ends[name] = followed[0]["w"]
    across = {name: list(map(finite, sets[0].gaps(np.stack(list(ends.values())), psi))) for name, psi in norms.items()}
    claims = []
    for steps, largest, scope in ((OWN, math.inf, ""), (PLAIN, _LARGEST_PLAIN_Q, f" (q ≤ {_LARGEST_PLAIN_Q})")):
        if gaps := [e["gap"] for e in entries if e["steps"] == steps and norms[e["potential"]].q <= largest]:
            text = f"With {steps}, classify nears the largest ℓq margin under both losses{scope}: relative gap"
            claims.append(Claim(text, worst(gaps), _TOLERANCES[steps]))
    return Findings(runs, claims, {"entries": entries, "across": across})
