"""A linear support vector machine, trained by projected gradient on its dual.

The objective is the mean hinge loss plus λ‖w‖²/2. With the signed rows Z = diag(y)X, its dual is to minimize
‖Zᵀa‖²/2 − Σa over 0 ≤ a ≤ 1/(λn), and w = Zᵀa. An iteration is

    a ← clip(a + (1 − ZZᵀa)/β)        β = ‖Z‖₂²

While the same coordinates of a stay on their bounds the iteration is affine, and any number of steps has a closed
form. `descend_dual` crosses such a run of steps in one leap, after checking that no step inside it would be clipped
differently. So its iterates are those of the plain loop, up to rounding.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Vector, as_float64, numerics
from mirrorlab.linear._numerics.features import as_data

# Setting up a leap costs about as much as this many plain steps.
_PLAIN_STEPS = 64
# A leap is checked in this many pieces, and so is each piece in which a bound might be crossed.
_PIECES = 32


class DualPath(NamedTuple):
    """One row for each recorded iteration k."""

    weights: Vector
    residuals: Vector  # ‖u‖/β, where u = (βI − ZZᵀ)(aₖ₋₁ − aₖ) is a subgradient of the constrained dual at aₖ
    lower_bounds: Vector  # the dual's value, which no w's objective is below


def objective(X: Vector, y: Vector, penalty: float, weights: Vector) -> Vector:
    """The mean hinge loss plus λ‖w‖²/2, for one w or for each row of `weights`."""
    return np.maximum(1 - y * (weights @ X.T), 0).mean(axis=-1) + penalty * np.square(weights).sum(axis=-1) / 2


def descend_dual(X: Vector, y: Vector, penalty: float, recorded: Sequence[int]) -> DualPath:
    """Iterate from a = 0 to the last of the `recorded` iterations. Labels are ±1, and `penalty` is λ."""
    X, y = as_data(as_float64(X, "X", 2), y, 1)
    require(0 < (size := float(np.linalg.norm(X))) < math.inf, "the norm of X", size, "finite and above 0")
    require(bool(np.all(np.abs(y) == 1)), "the labels", np.unique(y)[:5].tolist(), "−1 or 1")
    require(0 < penalty < math.inf, "penalty", penalty, "finite and above 0")
    counts = np.diff([0, *recorded])
    require(counts.size > 0 and counts.min() > 0, "recorded", recorded, "rising iterations, from 1 up")

    signed = y[:, None] * X
    with numerics(X.size):
        dual = _Dual(signed, 1 / (penalty * len(y)))
        a, points, moves = np.zeros(len(y)), [], []
        for count in counts.tolist():
            before = dual.advance(a, count - 1)
            a = dual.step(before)
            points.append(a)
            moves.append(before - a)
    weights = points @ signed
    residuals = np.linalg.norm(moves - moves @ dual.rows @ dual.rows.T, axis=1)
    return DualPath(weights, residuals, penalty * (np.sum(points, axis=1) - np.square(weights).sum(axis=1) / 2))


class _Dual:
    def __init__(self, signed: Vector, cap: float) -> None:
        norm = float(np.linalg.norm(signed, 2))
        self.rows, self.rate, self.cap = signed / norm, norm**-2, cap

    def pull(self, a: Vector) -> Vector:
        """The next step, before it is clipped."""
        return self.rate - self.rows @ (a @ self.rows)

    def step(self, a: Vector) -> Vector:
        return np.minimum(np.maximum(a + self.pull(a), 0), self.cap)

    def advance(self, a: Vector, count: int) -> Vector:
        """The iterate `count` steps after a."""
        plain = 0
        while count:
            taken = 0
            if count > _PLAIN_STEPS:
                a, taken = self.leap(a, count)
            # While coordinates keep reaching or leaving their bounds, leaps are tried less and less often.
            plain = min(count - taken, 2 if taken > _PLAIN_STEPS else max(2 * plain, _PLAIN_STEPS))
            for _ in range(plain):
                a = self.step(a)
            count -= taken + plain
        return a

    def leap(self, a: Vector, most: int) -> tuple[Vector, int]:
        """Take up to `most` steps, stopping before a coordinate reaches or leaves a bound. Also says how many."""
        pull = self.pull(a)
        floored, capped = (a == 0) & (pull <= 0), (a == self.cap) & (pull >= 0)
        free = ~(floored | capped)
        # The free coordinates' pull shrinks by 1 − s² a step along each singular vector, and not at all across them.
        left, singular, right = np.linalg.svd(self.rows[free], full_matrices=False)
        along = pull[free] @ left
        decays = np.append(np.square(singular), 0)
        # To be watched are the values of the free coordinates, and the pull on the others.
        slopes = np.zeros((len(a), len(decays)))
        slopes[:, :-1] = self.rows @ (right.T * (-singular * along))
        slopes[free] = np.column_stack([left * along, pull[free] - left @ along])
        # Each of these is at least 0 for as long as the leap is valid.
        signs = np.where(floored, -1.0, 1.0)
        room = np.concatenate([signs * np.where(free, a, pull), self.cap - a[free]])
        taken = _last_safe(room, np.concatenate([signs[:, None] * slopes, -slopes[free]]), decays, 0, most)
        a = a.copy()
        a[free] = np.clip(a[free] + slopes[free] @ _geometric_sums(decays, [taken])[:, 0], 0, self.cap)
        return a, taken


def _geometric_sums(decays: Vector, counts: Sequence[int]) -> Vector:
    """Σ (1 − decay)^t over t < count, with a row for each decay. It never falls as the count grows."""
    decays = np.clip(decays, 1e-100, 1 - 1e-16)[:, None]
    return np.expm1(np.log1p(-decays) * counts) / -decays


def _last_safe(room: Vector, slopes: Vector, decays: Vector, first: int, last: int) -> int:
    """The largest k ≤ last such that room + slopes·sums(j) ≥ 0 for every j in (first, k]."""
    pieces = min(last - first, _PIECES)
    edges = [first + (last - first) * piece // pieces for piece in range(pieces + 1)]
    sums = _geometric_sums(decays, edges)
    if pieces == last - first:
        crossed = (room[:, None] + slopes @ sums[:, 1:] < 0).any(axis=0)
        return first + int(crossed.argmax()) if crossed.any() else last
    # Within a piece, rising terms are least at its start and falling ones at its end.
    doubtful = room[:, None] + np.maximum(slopes, 0) @ sums[:, :-1] + np.minimum(slopes, 0) @ sums[:, 1:] < 0
    for (begin, end), rows in zip(pairwise(edges), doubtful.T, strict=True):
        if rows.any() and (safe := _last_safe(room[rows], slopes[rows], decays, begin, end)) < end:
            return safe
    return last
