"""Losses ℓ(r) of a residual. Each is convex, with its only root at 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from mirrorlab.linear._numerics.arrays import Matrix, Vector, norm
from mirrorlab.linear._numerics.line_search import line_minimum
from mirrorlab.linear._numerics.sparse_rows import least_squares


class Loss(NamedTuple):
    value: Callable[[Vector], Vector]
    slope: Callable[[Vector], Vector]
    curvature: Callable[[Vector], Vector]
    weight: Callable[[Vector], Vector]
    """ℓ′(r) / r: how much a sample counts, beside what it would under the squared loss."""

    def least(self, residual: Vector, axes: Matrix, accuracy: float) -> Vector:
        """The residual of least loss that differs from this one only along the `axes`, by Newton's method."""
        for _ in range(500):
            slope = self.slope(residual)
            roots = np.sqrt(self.curvature(residual) + 1e-8 * self.weight(residual) + 1e-300)
            weighted = aslinearoperator(sparse.diags_array(roots)) @ aslinearoperator(axes)
            move = -(axes @ least_squares(weighted, slope / roots)[0])
            if not (found := line_minimum(self.slope, residual, slope, move, -slope)):
                break
            length, (residual, _) = found
            if length * norm(move) <= accuracy:
                break
        return residual


SQUARED = Loss(lambda r: r * r / 2, lambda r: r, np.ones_like, np.ones_like)
LOSSES = {
    "squared": SQUARED,
    "huber": Loss(
        lambda r: np.where(np.abs(r) <= 1, r * r / 2, np.abs(r) - 0.5),
        lambda r: r / np.maximum(np.abs(r), 1),
        lambda r: (np.abs(r) <= 1).astype(np.float64),
        lambda r: 1 / np.abs(r).clip(min=1),
    ),
    "quartic": Loss(lambda r: np.square(r * r) / 4, lambda r: r * r * r, lambda r: 3 * r * r, np.square),
}
