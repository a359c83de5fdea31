"""The quick way to the least nuclear norm: fit the known entries at a low rank, then look for a proof that it is least.

For a fit U Σ Vᵀ, the proof is a matrix Z that is 0 wherever an entry is missing, with Z V = U, Zᵀ U = V and no singular
value above 1 (Candès and Recht, arXiv 0805.4471). Neither step decomposes the matrix at each iteration.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from mirrorlab.linear._numerics.arrays import Matrix, Vector, norm
from mirrorlab.linear.completion.observed import Observed

_MOST_SWEEPS, _MOST_REPAIRS = 300, 40
_STALLED = 0.9  # a sweep that leaves more than this share of the residual calls for a higher rank
_TURNED = 0.1  # the angle by which a basis may turn before its Gram matrices are made anew
_LEVEL = 0.97  # a repair aims the singular values of Z a little below 1, so that a few repairs bring them under it


class Proof(NamedTuple):
    w: Vector
    z: Vector
    rank: int
    at_most: float
    """A bound on the nuclear norm of w, once the known entries are put into it."""
    sweeps: int


class LowRankSearch:
    """Both steps alternate between least squares for the rows and for the columns, on the known entries alone."""

    def __init__(self, observed: Observed) -> None:
        self.shape, self.places = observed.known.shape, np.flatnonzero(observed.known)
        self.entries = observed.values.take(self.places)
        starts = np.searchsorted(self.places, np.arange(self.shape[0] + 1) * self.shape[1])
        self.pattern = sparse.csr_array((np.ones(len(self.places)), self.places % self.shape[1], starts), self.shape)
        self.rows, self.columns = _LeastSquares(self.pattern), _LeastSquares(self.pattern.T)
        self.product = np.empty(self.shape)

    def run(self, tol: float) -> Proof | None:
        """None if no low rank fits, or if no proof is found. Each of three errors gets a part of the gap `tol`."""
        # Beyond this rank the entries are too few to prove a fit, or the Gram matrices outweigh the matrix.
        fewest = min(self.pattern.sum(0).min(), self.pattern.sum(1).min())
        most = min(fewest, len(self.entries) / (1.5 * sum(self.shape)), math.sqrt(10 * min(self.shape)))
        a, right = np.zeros((self.shape[0], 0)), np.zeros((self.shape[1], 0))
        residual, stalled = self.entries, True
        for sweep in range(1, _MOST_SWEEPS + 1):
            if stalled:
                wider = np.linalg.qr(np.hstack([right, _leading(self._sparse(residual), 16 + right.shape[1])]))[0]
                a, right = a @ (right.T @ wider), wider
                if right.shape[1] > most:
                    return None
            stride, last = 1.0 if stalled else self._over_relaxation(right.shape[1]), norm(residual)
            a = a + stride * self.rows.solve(self._sparse(residual) @ right, right)
            left, triangle = np.linalg.qr(a)
            wanted = self._sparse(self.entries - self._sample(a, right)).T @ left
            right, sizes, turn = np.linalg.svd(right @ triangle.T + stride * self.columns.solve(wanted, left), False)
            left = left @ turn.T
            residual = self.entries - self._sample(a := left * sizes, right)
            # The nuclear norm is at most the root of the rank times the Euclidean one.
            if (misfit := math.sqrt(min(self.shape)) * norm(residual)) <= tol / 4 * sizes.sum():
                kept = sizes > misfit + 1e-14 * sizes[0]
                z = self._certificate(left[:, kept], right[:, kept], tol)
                return None if z is None else Proof(a @ right.T, z, int(kept.sum()), sizes.sum() + misfit, sweep)
            stalled = norm(residual) > _STALLED * last
        return None

    def _certificate(self, left: Vector, right: Vector, tol: float) -> Vector | None:
        """The shortest Z that meets the two equations, repaired until no singular value is too large."""
        z, bound = self._aligned(np.zeros_like(self.entries), left, right, tol), 1 + tol / 4
        allowance = norm(z) ** 2  # for the squared lengths of the repairs, which blow up if there is no such Z
        for _ in range(_MOST_REPAIRS):
            if not allowance > 0:
                break
            dense = self._sparse(z).toarray()
            gram = dense.T @ dense
            if _has_no_eigenvalue_above(gram, bound**2):
                return dense / bound
            # Polyak's step, on the part of the singular values that lies above the level.
            squares, directions = linalg.eigh(gram, subset_by_value=(_LEVEL**2, np.inf))
            excess = (dense @ directions - left @ (right.T @ directions)) * (1 - _LEVEL / np.sqrt(squares))
            change = self._aligned(z - self._sample(excess, directions), left, right, tol) - z
            change *= 1.5 * np.divide(norm(excess), norm(change)) ** 2
            z, allowance = self._aligned(z + change, left, right, tol), allowance - norm(change) ** 2
        return None

    def _aligned(self, z: Vector, left: Vector, right: Vector, tol: float) -> Vector:
        """The nearest entries to `z` with Z V = U and Zᵀ U = V. They are NaN if the sweeps are too slow."""
        stride = self._over_relaxation(left.shape[1])
        for _ in range(_MOST_SWEEPS):
            z = z + self._sample(stride * self.rows.solve(error := left - self._sparse(z) @ right, right), right)
            z += self._sample(left, stride * self.columns.solve(other := right - self._sparse(z).T @ left, left))
            if not min(norm(error), norm(other)) > tol:
                return z
        return z * np.nan

    def _over_relaxation(self, rank: int) -> float:
        """Young's best stride, given that a plain sweep leaves about twice the unknowns' share of the entries."""
        return 2 / (1 + math.sqrt(1 - min(2 * rank * sum(self.shape) / len(self.entries), 0.7)))

    def _sample(self, a: Vector, b: Vector) -> Vector:
        """The known entries of a·bᵀ."""
        return np.matmul(a, b.T, out=self.product).take(self.places)

    def _sparse(self, entries: Vector) -> Matrix:
        return sparse.csr_array((entries, self.pattern.indices, self.pattern.indptr), self.shape)


class _LeastSquares:
    """For each row of `pattern`, the normal equations of a fit to its known entries by the columns of a basis."""

    def __init__(self, pattern: Matrix) -> None:
        self.pattern, self.basis = pattern, np.zeros((pattern.shape[1], 0))
        self.inverses = np.zeros((pattern.shape[0], 0, 0))

    def solve(self, wanted: Vector, basis: Vector) -> Vector:
        """The answer is rough, as the Gram matrices of an earlier basis serve while it spans about the same space."""
        rank = basis.shape[1]
        if basis.shape != self.basis.shape or rank - norm(basis.T @ self.basis) ** 2 > rank * _TURNED**2:
            first, second = np.triu_indices(rank)
            place = np.empty((rank, rank), np.intp)
            place[first, second] = place[second, first] = np.arange(len(first))
            grams = (self.pattern @ (basis[:, first] * basis[:, second])).take(place, axis=1)
            self.basis, self.inverses = basis, np.linalg.inv(grams + 1e-14 * np.eye(rank))
        turn = basis.T @ self.basis
        return np.einsum("ijk,ik->ij", self.inverses, wanted @ turn) @ turn.T


def _leading(residual: Matrix, count: int) -> Vector:
    """Roughly, the right singular vectors of the singular values that stand out, by subspace iteration."""
    image = residual.T @ np.random.default_rng(0).normal(size=(residual.shape[0], count))
    for _ in range(3):
        image = residual.T @ np.linalg.qr(residual @ image)[0]
    directions, sizes, _ = np.linalg.svd(image, full_matrices=False)
    drops = (sizes >= 0.6 * sizes[0]) * -np.diff(sizes, append=sizes[-1])
    return directions[:, : max(drops.argmax() + 1, (sizes >= 0.8 * sizes[0]).sum())]


def _has_no_eigenvalue_above(gram: Vector, bound: float) -> bool:
    """By a Cholesky factorization, which is ten times as fast as finding them."""
    room = np.negative(gram)
    room.flat[:: len(room) + 1] += bound
    return not linalg.lapack.dpotrf(room.T, clean=False, overwrite_a=True)[1]
