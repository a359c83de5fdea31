"""The border between users' arrays or tensors and the float64 NumPy arrays that the solvers work on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas
from threadpoolctl import ThreadpoolController

from mirrorlab.errors import InputError, require

Vector = NDArray[np.float64]
Indices = NDArray[np.intp]
Array = Any
"""A NumPy array (or anything that converts to one), or a tensor."""
Matrix = Any
"""What can be multiplied with @: a float64 array, a SciPy sparse array or a LinearOperator."""

# Below this many entries, BLAS's threads spend longer waiting for each other than they save.
_THREADED_ENTRIES = 10_000_000
_PIECE_ENTRIES = 2**20


def from_tensor(value: Array) -> Array:
    """A tensor as a NumPy array or, if it is a sparse matrix, as SciPy's. Anything else is left as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().to("cpu", torch.promote_types(value.dtype, torch.float64))
    if value.layout == torch.strided or value.ndim != 2:
        return value.to_dense().numpy()
    entries = value.to_sparse_coo()
    return sparse.coo_array((entries._values().numpy(), entries._indices().numpy()), tuple(value.shape))


def as_float64(value: Array, name: str, *dimensions: int) -> Vector:
    """The checked values, which may share memory with `value` and so must not be written to."""
    if isinstance(value, torch.Tensor):
        value = from_tensor(value.to_dense())
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries: fill them, or leave their samples out")
    require(not sparse.issparse(value), name, type(value).__name__, "a dense array")
    try:
        array = np.asarray(value)
        require(not np.iscomplexobj(array), f"the type of {name}", array.dtype, "real")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    check_shape(array.shape, name, *dimensions)
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name} must be finite, got {array[tuple(place)]} at {name}{place}")
    return array


def check_shape(shape: tuple[int, ...], name: str, *dimensions: int) -> None:
    wanted = "- or ".join(map(str, dimensions))
    require(len(shape) in dimensions, f"the shape of {name}", shape, f"{wanted}-dimensional")
    require(0 not in shape, f"the shape of {name}", shape, "non-empty")


def same_kind(array: Vector, like: Array) -> Array:
    """`array` as a tensor on `like`'s device if that is a tensor. It stays float64, as its certificate needs."""
    return torch.from_numpy(array).to(like.device) if isinstance(like, torch.Tensor) else array


def norm(values: Vector) -> float:
    """The Euclidean norm of all entries, safe where the squares would overflow, as those of a q = 10 dual point do."""
    return float(blas.dnrm2(values.ravel())) if values.size else 0.0


def dot(a: Vector, b: Vector) -> float:
    """The inner product of two vectors, or of two matrices entry by entry."""
    return np.vdot(a, b)


def pieces(count: int, width: int) -> Iterator[slice]:
    """Slices of range(count), so that work on a matrix of count × width never copies all of it."""
    step = max(_PIECE_ENTRIES // max(width, 1), 1)
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def numerics(entries: int = 0) -> Iterator[None]:
    """For a solver's loop on a matrix of this size. Overflow is an outcome there, which the status reports."""
    limits = {"blas": 1 if entries < _THREADED_ENTRIES else None, "openmp": 1}
    with np.errstate(all="ignore"), _thread_pools().limit(limits=limits):
        yield
