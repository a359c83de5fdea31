"""A matrix of features X, dense or sparse, and the few operations that differ between the two."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from mirrorlab.errors import InputError, require
from mirrorlab.linear._numerics.arrays import Array, Matrix, Vector, as_float64, check_shape, from_tensor


class Centred(LinearOperator):  # type: ignore[misc]
    """Sparse features less their columns' means, which are only ever subtracted from a product."""

    def __init__(self, uncentred: Matrix) -> None:
        super().__init__(np.float64, uncentred.shape)
        self.uncentred = uncentred

    def _matmat(self, w: Vector) -> Vector:
        scores = self.uncentred @ w
        return scores - scores.mean(axis=0)

    def _rmatmat(self, u: Vector) -> Vector:
        return self.uncentred.T @ (u - u.mean(axis=0))

    _matvec, _rmatvec = _matmat, _rmatmat


def stored(X: Matrix) -> Matrix:
    """The dense or sparse array behind X."""
    return X.uncentred if isinstance(X, Centred) else X


def as_features(X: Array) -> Matrix:
    """Checked float64 features, as a NumPy array or a CSR array. They may share memory with X."""
    if isinstance(X, Centred):
        return X
    if not sparse.issparse(X := from_tensor(X)):
        return as_float64(X, "X", 2)
    check_shape(X.shape, "X", 2)
    require(X.dtype.kind != "c", "the type of X", X.dtype, "real")
    X = sparse.csr_array(X, dtype=np.float64)
    if not X.has_canonical_format:  # SciPy would sort the caller's arrays in place
        X = X.copy()
        X.sum_duplicates()
    if not (finite := np.isfinite(X.data)).all():
        place = [int(axis[finite.argmin()]) for axis in X.tocoo().coords]
        raise InputError(f"X must be finite, got {X.data[finite.argmin()]} at X{place}")
    return X


def as_data(X: Array, y: Array, *dimensions: int) -> tuple[Matrix, Vector]:
    """Checked features, and targets with one of these numbers of dimensions."""
    X, y = as_features(X), as_float64(y, "y", *dimensions)
    require(len(y) == X.shape[0], "the length of y", len(y), f"{X.shape[0]}, the number of rows of X")
    return X, y


def column_sizes(X: Matrix) -> Vector:
    """The largest absolute value in each column."""
    if not sparse.issparse(X):
        return np.maximum(X.max(axis=0), -X.min(axis=0))
    sizes = np.zeros(X.shape[1])
    np.maximum.at(sizes, X.indices, np.abs(X.data))
    return sizes


def typical(sizes: Vector) -> float:
    """The median of those that are not 0."""
    positive = sizes[sizes > 0]
    middle = (len(positive) - 1) // 2
    return float(np.partition(positive, middle)[middle]) if middle >= 0 else 1.0


def without_offsets(X: Matrix) -> tuple[Matrix, Vector]:
    """X less a row of offsets, and that row. Beside an intercept, large offsets would only cost digits.

    A constant column becomes exactly zero. A sparse X stays as sparse, since only its full columns are shifted.
    """
    if not sparse.issparse(X):
        shifted = X - X[0]
        means = shifted.mean(axis=0)
        shifted -= means
        return shifted, X[0] + means
    offsets, first = np.zeros(X.shape[1]), slice(X.indptr[1])
    offsets[X.indices[first]] = X.data[first]
    offsets[np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]] = 0
    if offsets.any():
        X = sparse.csr_array((X.data - offsets[X.indices], X.indices, X.indptr), X.shape)
    return X, offsets


def centred(values: Matrix, like: Matrix = None) -> Matrix:
    """Features in which an intercept cancels, or targets to go with the features `like`.

    The n centred rows are dependent only up to rounding, which an exact fit would magnify. So dense ones are
    reflected into n − 1 orthonormal combinations.
    """
    if sparse.issparse(values):
        return Centred(without_offsets(values)[0])
    if sparse.issparse(like) or len(values) == 1:
        return without_offsets(values)[0]
    rest = values[1:] - values[0]  # a constant feature becomes exactly zero
    root = np.sqrt(len(values))
    rest -= rest.sum(axis=0) / (root * (root + 1))
    return rest


def scaled_columns(X: Matrix, factors: Vector) -> Matrix:
    """X · diag(factors), of the same kind as X."""
    if isinstance(X, Centred):
        return Centred(scaled_columns(X.uncentred, factors))
    if sparse.issparse(X):
        return sparse.csr_array((X.data * factors[X.indices], X.indices, X.indptr), X.shape)
    return X * factors
