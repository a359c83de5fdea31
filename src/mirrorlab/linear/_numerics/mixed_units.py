"""The row space of an X whose columns differ hugely in size, as a timestamp beside a concentration does."""

import numpy as np
from scipy import linalg

from mirrorlab.linear._numerics.arrays import Vector
from mirrorlab.linear._numerics.rowspace import RowSpace, row_space

# Columns that differ by more than this can hide each other's directions.
_SPREAD = 1e6
# Relative to the median column, one below this is rounding error, such as centring leaves.
_EMPTY = 1e-14


def row_space_in_any_units(X: Vector) -> RowSpace:
    """`row_space`, with a rank that the columns' units don't decide."""
    rows = row_space(X)
    if len(rows.basis) in (0, min(X.shape)):
        return rows
    sizes = np.maximum(X.max(axis=0), -X.min(axis=0))
    used = np.flatnonzero(sizes > _EMPTY * np.quantile(sizes[sizes > 0], 0.5, method="lower"))
    if sizes.max() < _SPREAD * sizes[used].min():
        return rows
    del rows
    # Householder's method keeps the digits of every column if it pivots, and meets the largest first.
    used = used[np.argsort(-sizes[used])]
    even = row_space(X[:, used] / sizes[used])
    axes, triangle, order = linalg.qr((even.basis * sizes[used]).T, mode="economic", pivoting=True, overwrite_a=True)
    basis = np.zeros((len(triangle), X.shape[1]))
    basis[:, used] = axes.T
    whitener = linalg.solve_triangular(triangle, even.whitener[order], trans="T")
    return RowSpace(basis, even.loadings[:, order] @ triangle.T, whitener)
