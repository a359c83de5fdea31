"""The exact largest margin, by an active-set method whose subproblems are projections."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Maps, Vector, norm, numerics, same_kind
from mirrorlab.linear._numerics.margins import NOT_SEPARABLE, Separator, as_labelled, margin_gap, normalized_margin
from mirrorlab.linear._numerics.mixed_units import row_space_in_any_units
from mirrorlab.linear._numerics.system import CONVERGED
from mirrorlab.linear.projection import project
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import Entropy, Potential

_EXACT = 1e-8
_BLOCK_PIVOTS = 20


def max_margin(X: Array, y: Array, psi: Potential, *, intercept: bool = False, at: float = 1.0) -> Separator:
    """argmin ψ(w) subject to yᵢ(xᵢ·w + b) ≥ `at` for every sample, with b = 0 unless there is an `intercept`.

    For a q-norm that is the classifier of largest margin in the ℓq norm, and `at` only sets its scale.
    If there is none, the status is "not separable" and the weights are argmin ψ.

    >>> from mirrorlab import PNorm
    >>> round(max_margin([[3.0, 4.0], [-6.0, -8.0]], [1, -1], PNorm(2)).margin, 6)
    5.0
    """
    require(0 < at < math.inf, "at", at, "finite and above 0")
    rows, labels = as_labelled(X, y, intercept)
    with numerics():
        support = _Support(rows, labels, psi, intercept, at)
        if support.pivot_in_blocks() or ((start := support.any_separator()) is not None and support.walk_from(start)):
            status, reason = CONVERGED, f"{support.active.sum()} samples hold the margin"
        elif start is None:
            support.fit(np.zeros(len(labels), bool))
            status, reason = NOT_SEPARABLE, "no weights in ψ's domain give every sample that margin"
        else:
            status, reason = STOPPED_SHORT, "rounding error hid which samples hold the margin"
        w, z, b = support.w, support.z, support.b
        gap = margin_gap(support.margins, w, z, support.multipliers.sum()) if status == CONVERGED else math.inf
        margin = normalized_margin(rows, labels, w, psi, b)
    return Separator(same_kind(w, X), same_kind(z, X), b, margin, gap, status, reason, support.fits)


class _Support:
    """A guess at the samples that lie on the margin, and the least ψ that puts them there."""

    def __init__(self, X: Vector, y: Vector, psi: Potential, intercept: bool, at: float) -> None:
        self.X, self.y, self.psi, self.intercept, self.at, self.fits = X, y, psi, intercept, at, 0
        self.origin = Maps(psi, X.shape[1]).start(None)

    def fit(self, active: NDArray[np.bool_]) -> None:
        rows, wanted = self.X[active], self.at * self.y[active]
        self.active, self.multipliers, self.b, self.sound = active, np.zeros(len(active)), 0.0, True
        (self.w, self.z), self.fits = self.origin, self.fits + 1
        if self.intercept and active.any():  # which differences from one sample eliminate
            rows, wanted = rows[1:] - rows[0], wanted[1:] - wanted[0]
        pulls = np.zeros(0)
        if len(rows):
            found = project(rows, wanted, self.psi)
            self.w, self.z, self.sound = found.w, found.z, found.converged
            space = row_space_in_any_units(rows)
            pulls = space.basis @ found.z @ space.whitener
        if self.intercept and active.any():
            first = active.argmax()
            self.b, pulls = float(self.at * self.y[first] - self.X[first] @ self.w), np.append(-pulls.sum(), pulls)
        self.multipliers[active] = self.y[active] * pulls
        self.margins = self.y * (self.X @ self.w + self.b)
        self.violated = (self.margins < self.at * (1 - _EXACT)) & ~active
        self.pushing = self.multipliers < -_EXACT * norm(self.multipliers)

    def pivot_in_blocks(self) -> bool:
        """Correct every wrong sample at once. It may cycle, but with independent rows it seldom needs ten rounds."""
        active = np.ones(len(self.y), bool)
        for _ in range(_BLOCK_PIVOTS if len(self.y) <= self.X.shape[1] else 0):
            self.fit(active)
            if not self.sound or not (self.violated | self.pushing).any():
                return self.sound
            active = (active | self.violated) & ~self.pushing
        return False

    def any_separator(self) -> Vector | None:
        """The margins of some classifier that meets the constraints, by linear programming."""
        positive = isinstance(self.psi, Entropy)
        sizes = np.abs(self.X).max(axis=0) if positive else np.ones(1)  # the program's tolerances are absolute
        sizes[sizes == 0] = 1
        features = self.X / sizes if positive else np.linalg.qr(row_space_in_any_units(self.X).loadings)[0]
        count = features.shape[1]
        signed = self.y[:, None] * np.column_stack([features, np.full(len(self.y), float(self.intercept))])
        on_simplex = isinstance(self.psi, Entropy) and self.psi.simplex
        total = {"A_eq": [[*(sizes.max() / sizes), 0]], "b_eq": [sizes.max() / self.at]} if on_simplex else {}
        bounds = [(0 if positive else None, None)] * count + [(None, None)]
        found = optimize.linprog(np.zeros(count + 1), -signed, -np.ones(len(self.y)), bounds=bounds, **total)
        return self.at * np.maximum(signed @ found.x, 1) if found.success else None

    def walk_from(self, margins: Vector) -> bool:
        """Go towards each guess's fit until a sample blocks the way and joins. ψ falls, so this does not cycle."""
        active = np.zeros(len(self.y), bool)
        for _ in range(100 + 20 * len(self.y)):
            self.fit(active := active.copy())
            if self.violated.any():
                shares = np.where(self.violated, (margins - self.at) / (margins - self.margins), np.inf)
                margins = margins + max(shares.min(), 0) * (self.margins - margins)
                active[shares.argmin()] = True
            elif self.pushing.any():
                margins = self.margins
                active[self.multipliers.argmin()] = False
            else:
                return self.sound
        return False
