"""A matrix of which only some entries are known, from any of the forms in which users hold one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mirrorlab.errors import InputError, require
from mirrorlab.linear._numerics.arrays import Array, Vector, as_float64, check_shape, from_tensor

MOST_ENTRIES = 10**8


class Observed(NamedTuple):
    values: Vector
    """The matrix, with 0 for what is missing."""
    known: NDArray[np.bool_]


def as_observed(M: Array) -> Observed:
    """An entry is missing if it is NaN or masked, or if a sparse matrix does not store it."""
    if hasattr(M, "shape"):  # before anything of that size is made
        _check_size(tuple(M.shape))
    M = from_tensor(M)
    values, known = _from_sparse(M) if sparse.issparse(M) else _from_dense(M)
    values = as_float64(values, "M", 2)
    for axis, name in enumerate(("row", "column")):
        if len(empty := np.flatnonzero(~known.any(axis=1 - axis))):
            others = f" (nor in {len(empty) - 1} more)" if len(empty) > 1 else ""
            raise InputError(f"nothing is observed in {name} {empty[0]} of M{others}: leave it out, or give it a value")
    return Observed(np.ascontiguousarray(values), np.ascontiguousarray(known))


def _from_dense(M: Array) -> Observed:
    try:
        entries = np.ma.asarray(M)
        known = ~(np.ma.getmaskarray(entries) | np.isnan(entries.data.real.astype(np.float64, copy=False)))
    except (TypeError, ValueError) as error:
        raise InputError(f"M must be a matrix of real numbers, with NaN for what is missing: {error}") from error
    _check_size(entries.shape)
    return Observed(np.where(known, entries.data, 0), known)


def _from_sparse(M: Array) -> Observed:
    stored = M.tocoo()
    given = ~np.isnan(stored.data)
    places = np.ravel_multi_index(stored.coords, M.shape)[given]
    values, known = np.zeros(M.shape, np.promote_types(M.dtype, np.float64)), np.zeros(M.shape, bool)
    values.put(places, stored.data[given])
    known.put(places, True)
    if np.count_nonzero(known) < len(places):  # SciPy would add them up, which is wrong for two ratings of one film
        place = [*map(int, np.unravel_index(np.bincount(places).argmax(), M.shape))]
        raise InputError(f"M{place} is given more than once: keep one value, such as their mean")
    return Observed(values, known)


def _check_size(shape: tuple[int, ...]) -> None:
    check_shape(shape, "M", 2)
    wanted = f"of at most {MOST_ENTRIES:,} entries, as the completion is dense"
    require(shape[0] * shape[1] <= MOST_ENTRIES, "the shape of M", shape, wanted)
