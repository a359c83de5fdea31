"""The row space of a sparse X, which is only ever multiplied with vectors or with itself."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, lsmr

from mirrorlab.linear._numerics.arrays import Matrix, Vector, norm, pieces
from mirrorlab.linear._numerics.features import Centred, column_sizes, scaled_columns, stored
from mirrorlab.linear._numerics.gram import Solver, weighted_gram
from mirrorlab.linear._numerics.maps import Curvature
from mirrorlab.linear._numerics.newton_system import FEW_FEATURES, NewtonSolver, NewtonSystem
from mirrorlab.linear._numerics.rowspace import RANK_TOLERANCE, RowSpace, dense_row_space, divisors, tall_basis

# Relative to the largest, an eigenvalue of XᵀX below this has lost half of its digits to rounding.
_BLURRED = 1e-8
_CANCELLATION = 1e3


def row_space(X: Matrix, slacks: bool = False) -> RowSpace:
    """For dense, sparse or centred sparse features. `slacks` says that the system has a regularization."""
    if isinstance(X, np.ndarray):
        return dense_row_space(X, slacks)
    return TallSparseRows(X, slacks) if X.shape[1] <= min(X.shape[0] - 1, FEW_FEATURES) else WideSparseRows(X)


def of_independent_columns(X: Matrix, chosen: NDArray[np.bool_]) -> RowSpace | None:
    """The row space of the chosen columns alone, or None if they are dependent."""
    if (count := int(chosen.sum())) > X.shape[0]:
        return None
    columns = Centred(X.uncentred[:, chosen]) if isinstance(X, Centred) else X[:, chosen]
    rows = dense_row_space(columns) if isinstance(X, np.ndarray) else TallSparseRows(columns)
    return rows if len(rows.basis) == count else None


class TallSparseRows(RowSpace):
    """With few features the basis is small, and comes from X's singular value decomposition."""

    def __init__(self, X: Matrix, slacks: bool = False) -> None:
        sizes = column_sizes(stored(X))
        self._left, values, right = _sparse_svd(scaled_columns(X, 1 / divisors(sizes)), sizes > 0)
        basis, mix, unmix = tall_basis(values, right, divisors(sizes), slacks)
        basis[:, sizes == 0], self._mix = 0, mix / values
        loadings = aslinearoperator(X) if unmix is None else self._left @ aslinearoperator(values[:, None] * unmix)
        super().__init__(basis, loadings, aslinearoperator(self._mix) @ self._left.H)

    def column_space(self) -> Matrix:
        return self._left

    def slack_gram(self, ridge: Vector) -> Vector:
        if not np.ptp(ridge):
            return ridge[0] * (self._mix @ self._mix.T)
        blocks = (self._left @ self._mix[piece].T for piece in pieces(*self.whitener.shape))
        return np.hstack([self.whitener @ (ridge[:, None] * block) for block in blocks])


def _sparse_svd(X: Matrix, used: NDArray[np.bool_]) -> tuple[Matrix, Vector, Vector]:
    """Of the `used` columns, from the eigenvectors of XᵀX, and cut at the rank.

    The left singular vectors are left as products with X, but for those of the weak directions that XᵀX blurs.
    """
    gram = weighted_gram(stored(X).T)
    if isinstance(X, Centred):
        gram -= np.outer(sums := X.uncentred.sum(axis=0), sums / X.shape[0])
    squares, axes = np.linalg.eigh(gram[np.ix_(used, used)])
    squares, vectors = squares[::-1], np.zeros((len(used), len(squares)))
    vectors[used] = axes[:, ::-1]
    clear = squares > _BLURRED * squares.max(initial=0)
    values, right, blurred = np.sqrt(squares[clear]), vectors.T[clear], vectors[:, ~clear]
    left, least = aslinearoperator(X) @ aslinearoperator(right.T / values), RANK_TOLERANCE * values.max(initial=0)
    # Columns that are exactly dependent, as one-hot ones are, need no more than this one product.
    if norm(X @ (blurred @ np.random.default_rng(0).standard_normal(size=len(blurred.T)))) <= least / 100:
        return left, values, right
    scores = X @ blurred
    for _ in range(2):  # the second pass removes what the first one's rounding let through
        scores -= left @ (shared := left.H @ scores)
        right = right + (shared / values[:, None]) @ blurred.T
    weak_left, weak, turn = np.linalg.svd(scores, full_matrices=False)
    kept = weak > least
    first, last = map(aslinearoperator, np.vsplit(np.eye(len(values) + kept.sum()), [len(values)]))
    left = left @ first + aslinearoperator(weak_left[:, kept]) @ last
    return left, np.append(values, weak[kept]), np.vstack([right, turn[kept] @ blurred.T])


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
        multipliers = self.multipliers(vector)
        rest = vector - self._X.T @ multipliers
        # Large multipliers cancel each other, as they do beside a column in large units, and leave their rounding.
        cancelled = norm(multipliers.T * self._lengths) > _CANCELLATION * norm(vector)
        return rest - self._X.T @ self.multipliers(rest) if cancelled else rest

    def multipliers(self, vector: Vector) -> Vector:
        return self.whitener @ least_squares(self.basis.T, vector)[0]

    def newton_solver(self, curvature: Curvature, damping: float = 0.0, ridge: Vector | None = None) -> Solver:
        ridge = np.zeros(len(self._lengths)) if ridge is None else ridge
        slopes = np.ones(self._X.shape[1]) if curvature.identity else curvature.slopes
        if slopes is None or slopes.ndim > 1:
            return self._iterative_solver(curvature, sparse.diags_array(damping + ridge / self._lengths**2))
        solver = NewtonSolver(self._system, Curvature.of_slopes(slopes + damping), ridge)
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
