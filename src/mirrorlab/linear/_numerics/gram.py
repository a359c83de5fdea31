"""Gram matrices A·S·Aᵀ, and ways to solve the positive definite systems that they make."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mirrorlab.linear._numerics.arrays import Matrix, Vector, dot, pieces
from mirrorlab.linear._numerics.features import scaled_columns
from mirrorlab.linear._numerics.maps import Curvature

Solver = Callable[[Vector], Vector]
"""Multiplies by the inverse of a matrix."""

# Newton's method needs its steps only roughly.
ROUGH = 1e-3


def weighted_gram(rows: Matrix, weights: Vector | None = None) -> Vector:
    """rows · diag(weights) · rowsᵀ for weights ≥ 0, or 1. Columns of no weight cost nothing."""
    if sparse.issparse(rows):
        rows = rows.tocsr()
        weighted, columns = rows if weights is None else scaled_columns(rows, weights), rows.T.tocsr()
        return np.vstack([(weighted[piece] @ columns).toarray() for piece in pieces(*2 * [rows.shape[0]])])
    if weights is None:
        return rows @ rows.T
    gram = np.zeros((len(rows), len(rows)))
    for piece in pieces(*rows.T.shape):
        used = (roots := np.sqrt(weights[piece])) > 0
        part = rows[:, piece] * roots if used.all() else rows[:, piece][:, used] * roots[used]
        gram += part @ part.T
    return gram


def curved_gram(rows: Matrix, curvature: Curvature) -> Vector:
    """rows · curvature · rowsᵀ. For a matrix of weights, it has a row for each pair of a row and an output."""
    (count, features), outputs = rows.shape, math.prod(curvature.shape[1:])
    if curvature.slopes is not None and curvature.slopes.ndim == 1:
        return weighted_gram(rows, None if curvature.identity else curvature.slopes)

    def times_each(matrix: Matrix, stack: Vector) -> Vector:
        side_by_side = matrix @ stack.swapaxes(0, 1).reshape(matrix.shape[1], -1)
        return side_by_side.reshape(matrix.shape[0], len(stack), outputs).swapaxes(0, 1)

    size, blocks = count * outputs, [np.zeros((0, count * outputs))]
    for piece in pieces(size, max(features, count) * outputs):
        units = np.eye(piece.stop - piece.start, size, piece.start).reshape(-1, count, outputs)
        changes = curvature.times(times_each(rows.T, units).reshape(-1, *curvature.shape))
        blocks.append(times_each(rows, changes.reshape(-1, features, outputs)).reshape(-1, size))
    return np.vstack(blocks)


def cholesky_solver(gram: Vector) -> Solver | None:
    """For a matrix that rounding or dependent rows leave just short of definite. None if it is far from it."""
    for lift in (0.0, 1e-14, 1e-11, 1e-8):
        factor, failed = lapack.dpotrf(gram + np.diag(lift * gram.diagonal()) if lift else gram, lower=True)
        if not failed:
            break
    if failed or not np.isfinite(factor.diagonal()).all():
        return None
    return lambda values: lapack.dpotrs(factor, values, lower=True)[0] if values.size else values


def conjugate_gradients(
    times: Solver, residual: Vector, precondition: Solver, most: int, accuracy: float = ROUGH
) -> tuple[Vector, Vector | None]:
    """A rough x with times(x) = residual, and the residual that it leaves. That is None if `most` steps were too few.

    Unlike SciPy's, it measures the residual through the preconditioner, which may so enforce a constraint on x.
    """
    direction = precondition(residual)
    solution, size = np.zeros_like(direction), dot(residual, direction)
    enough = accuracy**2 * size
    for _ in range(most):
        if not size > enough:
            return solution, residual
        product = times(direction)
        if not (curvature := dot(direction, product)) > 0:
            break
        solution, residual = solution + size / curvature * direction, residual - size / curvature * product
        last, size = size, dot(residual, preconditioned := precondition(residual))
        direction = preconditioned + size / last * direction
    return solution, None
