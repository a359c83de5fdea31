"""The least ψ among the matrices with the known entries, by Douglas–Rachford splitting with Anderson acceleration.

It is the alternating form of the augmented Lagrangian method. One matrix x = w + weight·z holds both unknowns: the
completion where entries are missing, and the multipliers where they are known.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Vector, norm
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear.completion.observed import Observed
from mirrorlab.potentials import Potential

Shrink = Callable[[Vector, float], Vector]
"""From a tall x and a weight to the w that minimizes weight·ψ(w) + ‖w − x‖²/2, where (x − w) / weight is a gradient."""

_MOST_REMEMBERED, _MOST_REMEMBERED_ENTRIES = 15, 10**8
_SHORTEST_ROUND, _LONGEST_ROUND, _ROUND_GAIN = 20, 200, 1e-3
# The Gram matrix is decomposed about three times as fast, but blurs singular values below this share of the norm.
_SHARP = 1e-3


class Round(NamedTuple):
    """A completion and a gradient of ψ there. At the limit, w has the known entries and z is 0 at all others."""

    w: Vector
    z: Vector
    moved: float
    """How far w came in this round, relative to its size. It estimates the distance that was left before it."""
    iterations: int


def rounds(observed: Observed, shrink: Shrink, weight: float, max_iter: int) -> Iterator[Round]:
    """The point after each round of iterations. In between, the weight is set so that w and z move equally far."""
    values, known = observed
    w, z, iterations = values, np.zeros_like(values), 0
    while iterations < max_iter:
        length = min(np.clip(iterations // 3, _SHORTEST_ROUND, _LONGEST_ROUND), max_iter - iterations)
        x, anderson = np.where(known, values + weight * z, w), _Anderson(values.size)
        last_w, last_z, least, enough = w, z, np.inf, 0.0
        for _ in range(length):
            iterations += 1
            near = shrink(x, weight)
            step = np.where(known, values - near, near - x)
            if (size := norm(step)) < least:
                w, z, least, enough = near, (x - near) / weight, size, enough or _ROUND_GAIN * size
            if size <= enough:
                break
            x = anderson.extrapolate(x + step, step)
        if least <= 1e-15 * norm(w + weight * z):  # nothing is left but rounding error
            yield Round(w, z, 0.0, iterations)
            return
        yield Round(w, z, norm(w - last_w) / (norm(w) or 1.0), iterations)
        balance = np.divide(norm(~known * (w - last_w)), weight * norm(known * (z - last_z)))
        weight *= float(np.sqrt(np.clip(np.nan_to_num(balance, nan=1.0), 0.01, 100)))


class _Anderson:
    """Speeds up x ← x + step(x), by the mix of the last few iterates whose steps most nearly cancel."""

    def __init__(self, entries: int) -> None:
        memory = int(np.clip(_MOST_REMEMBERED_ENTRIES // entries, 1, _MOST_REMEMBERED))
        self.moves, self.step_changes = np.empty((2, memory, entries))
        self.gram = np.zeros((memory, memory))
        self.count = 0
        self.last: tuple[Vector, Vector] | None = None

    def extrapolate(self, stepped: Vector, step: Vector) -> Vector:
        """The next x, given x + step and the step."""
        last, self.last = self.last, (stepped, step)
        if last is None:
            return stepped
        if not norm(step) <= 2 * norm(last[1]):  # a plain step never grows, so go back to the last one
            self.count, self.last = 0, None
            return last[0]
        place, held = self.count % len(self.gram), slice(self.count + 1)
        self.count += 1
        self.moves[place], self.step_changes[place] = (stepped - last[0]).ravel(), (step - last[1]).ravel()
        self.gram[place, held] = self.gram[held, place] = self.step_changes[held] @ self.step_changes[place]
        gram = self.gram[held, held]
        ridge = 1e-10 * (gram.trace() + norm(step) ** 2) * np.eye(len(gram))
        mix = np.linalg.solve(gram + ridge, self.step_changes[held] @ step.ravel())
        return stepped - (mix @ self.moves[held]).reshape(step.shape)


def soft_threshold(x: Vector, weight: float) -> Vector:
    """The `Shrink` of the nuclear norm."""
    if weight > _SHARP * norm(x):
        squares, directions = np.linalg.eigh(x.T @ x)
        sizes, directions = np.sqrt(squares[kept := squares > weight**2]), directions[:, kept]
        return (x @ directions * (1 - weight / sizes)) @ directions.T
    left, sizes, right = np.linalg.svd(x, full_matrices=False)
    return (left * np.maximum(sizes - weight, 0)) @ right


def shrink_spectral(phi: Potential, x: Vector, weight: float) -> Vector:
    """For `Spectral(phi)`. Each singular value s becomes the w with w + weight·z = s, by Newton steps on z = φ′(w)."""
    left, sizes, right = np.linalg.svd(x, full_matrices=False)
    maps = Maps(phi, sizes.shape)
    # One of the two terms is at least half of s, and neither is more than s.
    low, high = (np.minimum(share * sizes / weight, maps.mirror(share * sizes)) for share in (0.5, 1.0))
    z = high
    for _ in range(100):
        excess = maps.inverse(z) + weight * z - sizes
        low, high = np.where(excess < 0, z, low), np.where(excess > 0, z, high)
        change = excess / (maps.slopes(z) + weight)
        z = np.where((low <= z - change) & (z - change <= high), z - change, np.sqrt(low) * np.sqrt(high))
        if (np.abs(change) <= 1e-14 * z).all():
            break
    return (left * (sizes - weight * z)) @ right
