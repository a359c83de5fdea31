"""The least ψ among the matrices with the known entries, by Douglas–Rachford splitting with Anderson acceleration.

It is the alternating form of the augmented Lagrangian method. One matrix x = w + weight·z holds both unknowns: the
completion where entries are missing, and the multipliers where they are known.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mirrorlab.linear._numerics.arrays import Vector, norm
from mirrorlab.linear.completion.observed import Observed

Shrink = Callable[[Vector, float], Vector]
"""From x and a weight to the proximal point w, at which z = (x − w) / weight is a gradient of ψ."""

_MOST_REMEMBERED, _MOST_REMEMBERED_ENTRIES = 15, 10**8
_SHORTEST_ROUND, _LONGEST_ROUND, _ROUND_GAIN = 20, 200, 1e-3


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
