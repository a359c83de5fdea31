"""Losses ℓ(r) of a residual. Each is convex, with its only root at 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Vector


class Loss(NamedTuple):
    value: Callable[[Vector], Vector]
    slope: Callable[[Vector], Vector]
    curvature: Callable[[Vector], Vector]
    weight: Callable[[Vector], Vector]
    """ℓ′(r) / r: how much a sample counts, beside what it would under the squared loss."""


SQUARED = Loss(lambda r: r * r / 2, lambda r: r, np.ones_like, np.ones_like)
LOSSES = {
    "squared": SQUARED,
    "huber": Loss(
        lambda r: np.where(np.abs(r) <= 1, r * r / 2, np.abs(r) - 0.5),
        lambda r: np.clip(r, -1, 1),
        lambda r: (np.abs(r) <= 1).astype(np.float64),
        lambda r: 1 / np.maximum(np.abs(r), 1),
    ),
    "quartic": Loss(lambda r: np.square(r * r) / 4, lambda r: r * r * r, lambda r: 3 * r * r, np.square),
}


def loss_named(name: str) -> Loss:
    require(name in LOSSES, "loss", name, " or ".join(LOSSES))
    return LOSSES[name]
