"""The linear system behind each Newton step on the samples' multipliers, for features of any shape and sparsity."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mirrorlab.linear._numerics.arrays import Matrix, Vector
from mirrorlab.linear._numerics.features import column_sizes, scaled_columns, typical
from mirrorlab.linear._numerics.gram import (
    ROUGH,
    Solver,
    cholesky_solver,
    conjugate_gradients,
    curved_gram,
    weighted_gram,
)
from mirrorlab.linear._numerics.maps import Curvature

# A sparse system is factored if it has few samples or few features. Otherwise it goes to conjugate gradients, and is
# factored only if those are slow and the matrix is not too large.
FEW_SAMPLES, FEW_FEATURES, _MOST_SAMPLES = 300, 2000, 6000
# A column this many times the size of a typical one would drown the others in a Gram matrix.
_DOMINANT = 1e3


class Direction(NamedTuple):
    """The changes of the multipliers, the dual point and the intercepts."""

    v: Vector
    z: Vector
    b: Vector


class NewtonSystem:
    """X·S·dz + E·db + D·dv = r, with dz = Xᵀdv + shift and Eᵀdv = 0.

    S is the curvature, D is diagonal, and E has a column for each intercept. Most columns of X enter through the
    n × n matrix M = X·S·Xᵀ + D. The others join E in a border, whose unknowns come from a Schur complement: all
    columns if there are fewer than rows, and else those of dominant size. That needs D > 0, which `soft` promises.
    """

    def __init__(self, X: Matrix, E: Vector, *, diagonal_curvature: bool, soft: bool = True) -> None:
        (samples, features), dense = X.shape, not sparse.issparse(X)
        self.X, self.E, self.inner, self.sizes = X, E, X, column_sizes(X)
        self.tall = soft and features < samples and (dense or features <= FEW_FEATURES)
        self.iterative = not (dense or self.tall) and samples > FEW_SAMPLES
        self.in_border = np.arange(features if self.tall else 0)
        if soft and diagonal_curvature and not self.tall:
            self.in_border = np.flatnonzero(self.sizes > _DOMINANT * typical(self.sizes))[:FEW_FEATURES]
        self.border = E
        if len(self.in_border):
            columns = X if self.tall else X[:, self.in_border]
            self.border = np.hstack([columns, E]) if dense else sparse.hstack([columns, sparse.csr_array(E)], "csr")
            if not self.tall:
                self.inner = scaled_columns(X, np.isin(np.arange(features), self.in_border, invert=True).astype(float))
        self.transposed = self.inner.T  # SciPy takes a third as long to transpose as to multiply
        # At q = 2 the curvature never changes, so neither do these.
        self.gram, self.gram_diagonal = lru_cache(1)(self._gram), lru_cache(1)(self._gram_diagonal)

    @cached_property
    def _squares(self) -> Matrix:
        return sparse.csr_array((self.inner.data**2, self.inner.indices, self.inner.indptr), self.X.shape)

    def _gram_diagonal(self, curvature: Curvature) -> Vector:
        return self._squares @ (np.ones(curvature.shape) if curvature.slopes is None else curvature.slopes)

    def _gram(self, curvature: Curvature) -> Vector:
        """M without D. Since Eᵀdv = 0, adding a multiple of EEᵀ changes no solution, and keeps it definite."""
        gram = curved_gram(self.inner, curvature)
        return gram + typical(gram.diagonal()) * self.E @ self.E.T if self.E.size else gram


class NewtonSolver:
    """A NewtonSystem at one S and D. It works on dv stacked on the border's unknowns: their dw, and then db."""

    def __init__(self, system: NewtonSystem, curvature: Curvature, diagonal: Vector, accuracy: float = ROUGH) -> None:
        self.system, self.curvature, self.diagonal, self.samples = system, curvature, diagonal, len(diagonal)
        self.accuracy = accuracy

    def solve(self, r: Vector, shift: Vector | None = None) -> Direction:
        """A singular system gives NaN."""
        system, samples, count = self.system, self.samples, len(self.system.in_border)
        wanted = np.concatenate([r, np.zeros(system.border.shape[1])])
        if shift is not None:
            wanted[samples : samples + count] = shift[system.in_border]
            if not system.tall:
                wanted[:samples] -= system.inner @ self.curvature.times(shift)
        found = self._iterate(wanted) if system.iterative else self._exact(wanted)
        dv, dw, db = found[:samples], found[samples : samples + count], found[samples + count :]
        dz = system.transposed @ dv if shift is None else system.transposed @ dv + shift
        if count:
            dz[system.in_border] = self._hessian @ dw  # Xᵀdv would lose these to cancellation
        return Direction(dv, dz, db)

    @cached_property
    def _hessian(self) -> Vector:
        """S⁻¹ for the border's columns. A weight that does not respond to z counts as very stiff."""
        columns, slopes = self.system.in_border, self.curvature.slopes
        if slopes is not None or not len(columns):
            return np.diag([] if slopes is None else 1 / np.fmax(slopes[columns], 1e-30 * slopes.max() or 1e-100))
        values, vectors = np.linalg.eigh(np.nan_to_num(self.curvature.times(np.eye(len(columns)))))
        return vectors / np.fmax(values, 1e-12 * abs(values[-1]) or 1e-100) @ vectors.T

    def _bordered(self, divide: Solver, coupling: Vector) -> Solver:
        """The stacked system's solver, given M⁻¹ and borderᵀ·M⁻¹·border."""
        border, count = self.system.border, len(self._hessian)
        coupling[:count, :count] += self._hessian
        schur = _or_nan(cholesky_solver(coupling))

        def solve(wanted: Vector) -> Vector:
            r = wanted[: self.samples]
            unknowns = schur(border.T @ divide(r) + wanted[self.samples :])
            return np.concatenate([divide(r - border @ unknowns), unknowns])

        return solve

    def _with_diagonal(self, entries: Vector) -> Solver:
        weights = np.where(entries < 1e18 * entries.min(), 1 / entries, 0)  # the others would be lost in rounding
        return self._bordered(lambda r: r / entries, weighted_gram(self.system.border.T, weights))

    @cached_property
    def _exact(self) -> Solver:
        if self.system.tall:
            return self._with_diagonal(self.diagonal)
        gram, border = self.system.gram(self.curvature), self.system.border
        # Where D is 0, this keeps repeated and empty rows from making M singular.
        least = np.where(gram.diagonal() > 0, 1e-15 * gram.diagonal(), 1)
        divide = _or_nan(cholesky_solver(gram + np.diag(np.where(self.diagonal > 0, self.diagonal, least))))
        if not border.shape[1]:
            return divide
        return self._bordered(divide, border.T @ divide(border @ np.eye(border.shape[1])))

    @cached_property
    def _preconditioner(self) -> Solver:
        """The solver for M's diagonal alone. It meets the border's equations exactly."""
        entries = self.diagonal + self.system.gram_diagonal(self.curvature)
        return self._with_diagonal(np.where(entries > 0, entries, typical(entries)))

    def _times(self, stacked: Vector) -> Vector:
        X, dv, unknowns = self.system.inner, stacked[: self.samples], stacked[self.samples :]
        product = (
            X @ self.curvature.times(self.system.transposed @ dv) + self.diagonal * dv + self.system.border @ unknowns
        )
        return np.concatenate([product, np.zeros_like(unknowns)])

    def _iterate(self, wanted: Vector) -> Vector:
        """Projected conjugate gradients: the start meets the border's equations, and every direction keeps them."""
        of_samples = np.arange(len(wanted)) < self.samples
        start = self._preconditioner(wanted * ~of_samples)
        residual = (wanted - self._times(start) if start.any() else wanted) * of_samples
        change, left = conjugate_gradients(
            self._times, residual, self._preconditioner, self.samples // 2, self.accuracy
        )
        if left is None and self.samples <= _MOST_SAMPLES:
            self.system.iterative = False
            return self._exact(wanted)
        # The iterations don't see a residual that the border alone can remove.
        return start + change + (0 if left is None else self._preconditioner(left) * ~of_samples)


def _or_nan(solver: Solver | None) -> Solver:
    return solver or (lambda values: values * np.nan)
