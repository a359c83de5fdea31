"""The rows of X, recombined so that repeated, dependent and badly scaled ones are harmless."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from mirrorlab.linear._numerics.arrays import Matrix, Vector, pieces
from mirrorlab.linear._numerics.features import column_sizes, typical
from mirrorlab.linear._numerics.gram import Solver, cholesky_solver, conjugate_gradients, curved_gram, weighted_gram
from mirrorlab.linear._numerics.maps import Curvature

# Relative to the largest, a singular value or a line of X below these is rounding error, such as centring leaves.
RANK_TOLERANCE, EMPTY = 1e-11, 1e-14
# XXᵀ squares the condition number, so its much cheaper factorization serves only up to this one.
_GRAM_CONDITION = 1e7
# A direction is weak if its singular value is below this share of the largest.
_WEAK = 1e-5
# Columns that differ by more than this can hide each other's directions.
_SPREAD = 1e6
# With a matrix of weights, a Newton system of more unknowns than this is not formed.
_MOST_UNKNOWNS = 300


@dataclass
class RowSpace:
    """basis = whitener · X has orthonormal rows, and X = loadings · basis."""

    basis: Matrix
    loadings: Matrix
    whitener: Matrix

    def target(self, y: Vector) -> Vector:
        """basis · w, for the least-squares fits w of y."""
        target = self.whitener @ y
        return target + self.whitener @ (y - self.loadings @ target)

    def shortest(self, residual: Vector) -> Vector:
        """The change of w of least length that changes basis · w by `residual`."""
        return self.basis.T @ residual

    def outside(self, vector: Vector) -> Vector:
        """The part of `vector` at right angles to every row."""
        for _ in range(2):  # the second pass removes what the basis's own rounding let through
            vector = vector - self.basis.T @ (self.basis @ vector)
        return vector

    def multipliers(self, vector: Vector) -> Vector:
        """The v for which Xᵀv is nearest to `vector`."""
        return self.whitener.T @ (self.basis @ vector)

    def column_space(self) -> Matrix:
        """Well-conditioned columns that span those of X."""
        return np.linalg.qr(self.loadings)[0]

    def slack_gram(self, ridge: Vector) -> Vector:
        """whitener · diag(ridge) · whitenerᵀ."""
        return weighted_gram(self.whitener, ridge)

    def newton_solver(self, curvature: Curvature, damping: float = 0.0, ridge: Vector | None = None) -> Solver | None:
        """The inverse of basis · (curvature + damping) · basisᵀ + `slack_gram`. None if that is singular."""
        rank = self.basis.shape[0]
        added = damping * np.eye(rank) + (0 if ridge is None else self.slack_gram(ridge))
        if curvature.identity:
            return cholesky_solver(np.eye(rank) + added)
        if len(curvature.shape) == 1:
            return cholesky_solver(curved_gram(self.basis, curvature) + added)
        if rank * (outputs := curvature.shape[1]) <= _MOST_UNKNOWNS:
            solve = cholesky_solver(curved_gram(self.basis, curvature) + np.kron(added, np.eye(outputs)))
            return solve and (lambda residual: solve(residual.ravel()).reshape(residual.shape))
        return self._iterative_solver(curvature, added)

    def _iterative_solver(self, curvature: Curvature, added: Matrix) -> Solver:
        def times(u: Vector) -> Vector:
            return self.basis @ curvature.times(self.basis.T @ u) + added @ u

        return lambda residual: conjugate_gradients(times, residual, lambda r: r, _MOST_UNKNOWNS)[0]


def dense_row_space(X: Vector, slacks: bool = False) -> RowSpace:
    """With a rank that the columns' units don't decide, even for a timestamp beside a concentration."""
    rows, sizes = _factored(X, slacks), column_sizes(X)
    empty = sizes <= EMPTY * typical(sizes)
    if len(rows.basis) in (0, min(X.shape)) or sizes.max() < _SPREAD * sizes[~empty].min():
        # At q = 10, rounding error of 1e-17 here would give an empty feature a weight of 0.01.
        rows.basis[:, empty] = 0
        return rows
    del rows
    # Householder's method keeps the digits of every column if it pivots, and meets the largest first.
    used = np.argsort(-sizes)[: np.sum(~empty)]
    even = _factored(X[:, used] / sizes[used], slacks)
    axes, triangle, order = linalg.qr((even.basis * sizes[used]).T, mode="economic", pivoting=True, overwrite_a=True)
    basis = np.zeros((len(triangle), X.shape[1]))
    basis[:, used] = axes.T
    whitener = linalg.solve_triangular(triangle, even.whitener[order], trans="T")
    return RowSpace(basis, even.loadings[:, order] @ triangle.T, whitener)


def _factored(X: Vector, slacks: bool) -> RowSpace:
    return _of_tall(X, slacks) if X.shape[0] > X.shape[1] else _of_independent_rows(X) or _of_wide(X)


def divisors(sizes: Vector) -> Vector:
    """What brings lines of these sizes to one size, without magnifying the empty ones."""
    return np.where(sizes > EMPTY * sizes.max(), sizes, sizes.max() or 1.0)


def _of_independent_rows(X: Vector) -> RowSpace | None:
    gram = weighted_gram(X)
    sizes = np.sqrt(gram.diagonal())
    if not max(EMPTY * sizes.max(), 1e-140) < sizes.min() <= sizes.max() < 1e140:
        return None
    gram /= np.outer(sizes, sizes)
    factor, failed = lapack.dpotrf(gram, lower=True)
    if failed or lapack.dpocon(factor, np.abs(gram).sum(axis=0).max(), uplo="L")[0] < 1 / _GRAM_CONDITION:
        return None
    whitener = lapack.dtrtri(factor, lower=True)[0] / sizes
    basis = blas.dtrmm(1.0, whitener, X.T, side=1, lower=True, trans_a=True).T  # whitener · X, in half the time
    return RowSpace(basis, factor * sizes[:, None], whitener)


def _of_wide(X: Vector) -> RowSpace:
    sizes = divisors(column_sizes(X.T))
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


def _of_tall(X: Vector, slacks: bool) -> RowSpace:
    sizes = divisors(column_sizes(X))
    left, values, right = _leading_axes(X / sizes)
    basis, mix, unmix = tall_basis(values, right, sizes, slacks)
    return RowSpace(basis, X if unmix is None else (left * values) @ unmix, (mix / values) @ left.T)


def tall_basis(values: Vector, right: Vector, sizes: Vector, slacks: bool) -> tuple[Vector, Vector, Vector | None]:
    """A tall X's basis, the matrix that gives it from `right` · diag(sizes), and its inverse unless the basis is I.

    `right` holds the right singular vectors of X / sizes, for its falling singular `values`. Whitening magnifies the
    rounding of `slacks` along a weak direction, so then that gets an axis of its own, where it can't reach the others.
    """
    if len(right) == len(sizes) and not (slacks and values[-1] < _WEAK * values[0]):
        return np.eye(len(sizes)), right.T / sizes[:, None], None
    order = np.argsort(-sizes)  # Householder's method keeps the digits of small features if it meets the large first
    columns, triangle = np.linalg.qr((right.T * sizes[:, None])[order])
    return columns[np.argsort(order)].T, linalg.solve_triangular(triangle, np.eye(len(right)), trans="T"), triangle.T


def _leading_axes(matrix: Vector) -> tuple[Vector, Vector, Vector]:
    """The singular value decomposition, cut at the rank."""
    left, values, right = linalg.svd(matrix, full_matrices=False, overwrite_a=True, check_finite=False)
    rank = int((values > RANK_TOLERANCE * values[0]).sum())
    return left[:, :rank], values[:rank], right[:rank]
