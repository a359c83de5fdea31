"""The row space of a sparse X, which is only ever multiplied with vectors or with itself."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, lsmr

from mirrorlab.linear._numerics.arrays import Matrix, Vector, norm
from mirrorlab.linear._numerics.features import Centred, column_sizes, scaled_columns, stored
from mirrorlab.linear._numerics.gram import Solver, weighted_gram
from mirrorlab.linear._numerics.maps import Curvature
from mirrorlab.linear._numerics.newton_system import FEW_FEATURES, NewtonSolver, NewtonSystem
from mirrorlab.linear._numerics.rowspace import RowSpace, dense_row_space, divisors, tall_basis

# Relative to the largest, an eigenvalue of XᵀX below this is rounding error.
_RANK_TOLERANCE = 1e-13


def row_space(X: Matrix) -> RowSpace:
    """For dense, sparse or centred sparse features."""
    if isinstance(X, np.ndarray):
        return dense_row_space(X)
    return TallSparseRows(X) if X.shape[1] <= min(X.shape[0] - 1, FEW_FEATURES) else WideSparseRows(X)


def of_independent_columns(X: Matrix, chosen: NDArray[np.bool_]) -> RowSpace | None:
    """The row space of the chosen columns alone, or None if they are dependent."""
    if (count := int(chosen.sum())) > X.shape[0]:
        return None
    columns = Centred(X.uncentred[:, chosen]) if isinstance(X, Centred) else X[:, chosen]
    rows = dense_row_space(columns) if isinstance(X, np.ndarray) else TallSparseRows(columns)
    return rows if len(rows.basis) == count else None


class TallSparseRows(RowSpace):
    """With few features the basis is small, and comes from the eigenvectors of XᵀX."""

    def __init__(self, X: Matrix) -> None:
        sizes = column_sizes(stored(X))
        self._even = scaled_columns(X, 1 / divisors(sizes))
        values, vectors = np.linalg.eigh(self._column_gram(np.ones(X.shape[0])))
        kept = values > _RANK_TOLERANCE * values[-1]
        basis, mix = tall_basis(vectors.T[kept], divisors(sizes))
        basis[:, sizes == 0] = 0
        self._mix, self._to_orthonormal = (mix / values[kept]) @ vectors.T[kept], vectors[:, kept] / values[kept] ** 0.5
        loadings = aslinearoperator(X) @ aslinearoperator(basis.T)
        super().__init__(basis, loadings, aslinearoperator(self._mix) @ aslinearoperator(self._even.T))

    def _column_gram(self, weights: Vector) -> Vector:
        X = stored(self._even)
        gram = weighted_gram(X.T, weights)
        if isinstance(self._even, Centred):
            means = X.T @ np.full(len(weights), 1 / len(weights))
            cross = np.outer(means, X.T @ weights - weights.sum() / 2 * means)
            gram -= cross + cross.T
        return gram

    def column_space(self) -> Matrix:
        return aslinearoperator(self._even) @ aslinearoperator(self._to_orthonormal)

    def slack_gram(self, softness: Vector) -> Vector:
        return self._mix @ self._column_gram(softness) @ self._mix.T


class WideSparseRows(RowSpace):
    """An orthonormal basis would be dense. This one is the rows at unit length, and projections are iterative."""

    def __init__(self, X: Matrix) -> None:
        self._X, self._lengths = X, divisors(np.sqrt(stored(X).power(2).sum(axis=1)))
        whitener = sparse.diags_array(1 / self._lengths)
        super().__init__(aslinearoperator(whitener) @ aslinearoperator(X), sparse.diags_array(self._lengths), whitener)
        intercept = np.ones((X.shape[0], int(isinstance(X, Centred))))
        self._system = NewtonSystem(stored(X), intercept, diagonal_curvature=True, soft=False)

    def column_space(self) -> Matrix:
        return scaled_columns(self._X, 1 / divisors(column_sizes(stored(self._X))))

    def target(self, y: Vector) -> Vector:
        even, target = self.column_space(), self.whitener @ y
        # Rows at unit length find an exact fit soonest. If there is none, least squares weighs them as they are.
        for rows, wanted in ((aslinearoperator(self.whitener) @ aslinearoperator(even), target), (even, y)):
            w, finished = least_squares(rows, wanted)
            if not finished or norm((fitted := self.whitener @ (even @ w)) - target) <= 1e-11 * norm(target):
                return target
        return fitted

    def shortest(self, residual: Vector) -> Vector:
        return least_squares(self.basis, residual)[0]

    def outside(self, vector: Vector) -> Vector:
        return vector - self._X.T @ self.multipliers(vector)

    def multipliers(self, vector: Vector) -> Vector:
        return self.whitener @ least_squares(self.basis.T, vector)[0]

    def newton_solver(self, curvature: Curvature, damping: float = 0.0, softness: Vector | None = None) -> Solver:
        softness = np.zeros(len(self._lengths)) if softness is None else softness
        slopes = np.ones(self._X.shape[1]) if curvature.identity else curvature.slopes
        if slopes is None or slopes.ndim > 1:
            return self._iterative_solver(curvature, sparse.diags_array(damping + softness / self._lengths**2))
        solver = NewtonSolver(self._system, Curvature.of_slopes(slopes + damping), softness)
        return _by_column(lambda residual: self._lengths * solver.solve(self._lengths * residual).v)


def least_squares(A: Matrix, wanted: Vector) -> tuple[Vector, bool]:
    """The shortest x that minimizes ‖Ax − wanted‖, by LSMR, and whether that reached full precision."""
    most, stops = 1000 + 10 * min(A.shape), []

    def solve(column: Vector) -> Vector:
        size = norm(column) or 1.0
        x, _, iterations, *_ = lsmr(A, column / size, atol=1e-15, btol=1e-15, conlim=0, maxiter=most)
        stops.append(iterations)
        return size * x

    return _by_column(solve)(wanted), max(stops) < most


def _by_column(function: Callable[[Vector], Vector]) -> Solver:
    return lambda values: np.apply_along_axis(function, 0, values)
