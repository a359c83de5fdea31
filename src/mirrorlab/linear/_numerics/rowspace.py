"""An orthonormal basis of the rows of X, in which repeated, dependent and badly scaled rows are harmless."""

from functools import reduce
from itertools import product
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from mirrorlab.linear._numerics.arrays import Maps, Vector, pieces, spread

# Relative to the largest, a singular value or a line of X below these is rounding error, such as centring leaves.
_RANK_TOLERANCE, _EMPTY_LINE = 1e-11, 1e-14
# XXᵀ squares the condition number, so its much cheaper factorization serves only up to this one.
_GRAM_CONDITION = 1e7
# A thread pays from about this many entries of X. A band has enough rows for BLAS to run at full speed.
_THREAD_ENTRIES, _BAND = 2**17, 128


class RowSpace(NamedTuple):
    """basis = whitener · X has orthonormal rows, and X = loadings · basis."""

    basis: Vector
    loadings: Vector
    whitener: Vector

    def outside(self, vector: Vector) -> Vector:
        """The part of `vector` at right angles to every row."""
        for _ in range(2):  # the second pass removes what the basis's own rounding let through
            vector = vector - (self.basis @ vector) @ self.basis
        return vector


def row_space(X: Vector) -> RowSpace:
    rows = _of_tall(X) if X.shape[0] > X.shape[1] else _of_independent_rows(X) or _of_wide(X)
    # At q = 10, rounding error of 1e-17 here would give an empty feature a weight of 0.01.
    sizes = np.maximum(X.max(axis=0), -X.min(axis=0))
    rows.basis[:, sizes <= _EMPTY_LINE * sizes.max()] = 0
    return rows


def _sizes(X: Vector) -> Vector:
    """Divisors that bring all rows to one size, so that their units don't decide the rank."""
    sizes = np.maximum(X.max(axis=1), -X.min(axis=1))
    return np.where(sizes > _EMPTY_LINE * sizes.max(), sizes, sizes.max() or 1.0)


def _of_independent_rows(X: Vector) -> RowSpace | None:
    gram = weighted_gram(X)
    sizes = np.sqrt(gram.diagonal())
    if not max(_EMPTY_LINE * sizes.max(), 1e-140) < sizes.min() <= sizes.max() < 1e140:
        return None
    gram /= np.outer(sizes, sizes)
    factor, failed = lapack.dpotrf(gram, lower=True)
    if failed or lapack.dpocon(factor, np.abs(gram).sum(axis=0).max(), uplo="L")[0] < 1 / _GRAM_CONDITION:
        return None
    whitener = lapack.dtrtri(factor, lower=True)[0] / sizes
    basis = np.empty(X.shape)

    def fill(parts: list[slice]) -> None:
        for piece, first in product(parts, range(0, len(X), _BAND)):
            last = first + _BAND  # the whitener is lower triangular
            np.matmul(whitener[first:last, :last], X[:last, piece], basis[first:last, piece])

    spread(fill, list(pieces(*X.T.shape)), X.size // _THREAD_ENTRIES)
    return RowSpace(basis, factor * sizes[:, None], whitener)


def _of_wide(X: Vector) -> RowSpace:
    sizes = _sizes(X)
    scaled = np.divide(X, sizes[:, None], order="C")
    columns, triangle = linalg.qr(scaled.T, mode="economic", overwrite_a=True, check_finite=False)
    left, values, right = _leading_axes(triangle.T)
    rank = len(values)
    for piece in pieces(*columns.shape):
        columns[piece, :rank] = columns[piece] @ right.T
    if rank == len(X):
        unmix = left.T / sizes
    else:  # dependent rows may contradict each other, and least squares weighs them in their own units
        orthogonal, triangle = np.linalg.qr(left * sizes[:, None])
        unmix = linalg.solve_triangular(triangle, orthogonal.T)
    return RowSpace(columns[:, :rank].T, left * sizes[:, None] * values, unmix / values[:, None])


def _of_tall(X: Vector) -> RowSpace:
    sizes = _sizes(X.T)
    left, values, right = _leading_axes(X / sizes)
    left /= values
    if len(values) == X.shape[1]:
        return RowSpace(np.eye(len(values)), X, (right.T / sizes[:, None]) @ left.T)
    columns, triangle = np.linalg.qr(right.T * sizes[:, None])
    return RowSpace(columns.T, X @ columns, linalg.solve_triangular(triangle, left.T, trans="T"))


def _leading_axes(matrix: Vector) -> tuple[Vector, Vector, Vector]:
    """The singular value decomposition, cut at the rank."""
    left, values, right = linalg.svd(matrix, full_matrices=False, overwrite_a=True, check_finite=False)
    rank = int((values > _RANK_TOLERANCE * values[0]).sum())
    return left[:, :rank], values[:rank], right[:rank]


def weighted_gram(rows: Vector, weights: Vector | None = None) -> Vector:
    """rows · diag(weights) · rowsᵀ for weights ≥ 0, or 1. Columns of no weight cost nothing."""

    def square(piece: slice) -> Vector:
        part = rows[:, piece]
        if weights is not None:
            used = (roots := np.sqrt(weights[piece])) > 0
            part = part * roots if used.all() else part[:, used] * roots[used]
        return part @ part.T

    def total(parts: list[slice]) -> Vector:
        return reduce(iadd, map(square, parts))

    # Each thread holds a piece and two results, which must stay small beside the rows.
    most = rows.size // (8 * max(len(rows) ** 2, _THREAD_ENTRIES))
    return reduce(iadd, spread(total, list(pieces(*rows.T.shape)) or [slice(0)], most))


def curved_gram(rows: Vector, maps: Maps, z: Vector) -> Vector:
    """rows · ∇²ψ*(z) · rowsᵀ."""
    if maps.separable:
        return weighted_gram(rows, maps.slopes(z))
    return np.concatenate([maps.curvature(z, rows[piece]) @ rows.T for piece in pieces(*rows.shape)])


def cholesky(gram: Vector) -> Vector | None:
    """The lower factor of a matrix that rounding may have left just short of definite. None if it is far from it."""
    if np.isfinite(gram).all():
        for lift in (0.0, 1e-14, 1e-11, 1e-8):
            factor, failed = lapack.dpotrf(gram + np.diag(lift * gram.diagonal()) if lift else gram, lower=True)
            if not failed:
                return factor
    return None


def divide(factor: Vector, vector: Vector) -> Vector:
    """(factor · factorᵀ)⁻¹ · vector."""
    return lapack.dpotrs(factor, vector, lower=True)[0]
