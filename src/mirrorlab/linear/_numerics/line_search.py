"""The line search for the length of a mirror step."""

import math
from collections.abc import Callable

from mirrorlab.linear._numerics.arrays import Vector, dot, norm

_TRIES = 100


def search[Point](
    progress: Callable[[float], tuple[float, Point]], guess: float, slack: float = 0.1, far: float = math.inf
) -> tuple[float, Point] | None:
    """A rate at which `progress`, which rises from 0 and may overflow, is within `slack` of 1, with its point.

    Failing that, the largest rate found to fall short. Progress can go as any power of the rate, so the
    search interpolates between logarithms. It can also level off near 1, as when the entropy's weights
    vanish, so a rate above `far` is too high if a much lower one gets as far.
    """
    rate = guess if 0 < guess < math.inf else 1.0
    low, high, at_low, at_high, short, leap = 0.0, math.inf, 0.0, math.inf, None, 2.0
    for attempt in range(_TRIES):
        value, point = progress(rate)
        if abs(value - 1) <= slack:
            if not (rate > far and progress(rate / 16)[0] >= 1 - slack):
                return rate, point
            value = math.inf
        if value < 1:
            low, at_low, short = rate, value, (rate, point)
        else:
            high, at_high = rate, value
        if low == 0 or high == math.inf:
            wanted = 1 / value if 0 < value < math.inf else leap**2 if value < 1 else leap**-2
            rate *= min(max(wanted, leap), leap**4) if value < 1 else max(min(wanted, 1 / leap), leap**-4)
            leap = min(leap * leap, 1e20) if attempt else leap
            if not 0 < rate < math.inf:
                return None
        elif high <= low * (1 + 1e-12):
            break
        else:
            share = 0.5
            if at_low > 0 and at_high < math.inf and attempt % 3 != 2:
                share = min(max(math.log(at_low) / (math.log(at_low) - math.log(at_high)), 0.1), 0.9)
            rate = low ** (1 - share) * high**share
    return short if at_high < math.inf else None


def line_minimum(
    gradient: Callable[[Vector], Vector], start: Vector, first: Vector, move: Vector, wanted: Vector, guess: float = 1.0
) -> tuple[float, tuple[Vector, Vector]] | None:
    """Roughly the minimum along `move` of f(x) − (first + wanted)·x, or None if that rises from the start.

    f is convex, with this `gradient`, which is `first` at the start. It gives the length, the x and its gradient.
    """
    along = move / norm(move)
    fall = dot(along, wanted)

    def progress(length: float) -> tuple[float, tuple[Vector, Vector]]:
        there = gradient(point := start + length * move)
        return float(dot(along, there - first) / fall), (point, there)

    return search(progress, guess, 0.01) if fall > 0 else None
