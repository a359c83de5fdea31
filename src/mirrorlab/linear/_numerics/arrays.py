"""The border between users' arrays or tensors and the float64 NumPy arrays that the solvers work on."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import blas
from threadpoolctl import ThreadpoolController

from mirrorlab.errors import InputError, require
from mirrorlab.potentials import Potential

Vector = NDArray[np.float64]
Result = TypeVar("Result")
Array = Any
"""A NumPy array (or anything that converts to one), or a tensor."""

# Below this many entries a product takes less time than thread pools spend competing for the cores.
_THREADED_ENTRIES = 2_000_000
_PIECE_ENTRIES = 2**20
_cores = ContextVar("cores", default=1)


def as_float64(value: Array, name: str, dimensions: int) -> Vector:
    """The checked values, which may share memory with `value` and so must not be written to."""
    if isinstance(value, torch.Tensor):
        value = value.detach().to("cpu", torch.promote_types(value.dtype, torch.float64)).to_dense().numpy()
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries: fill them, or leave their samples out")
    try:
        array = np.asarray(value)
        require(not np.iscomplexobj(array), f"the type of {name}", str(array.dtype), "real")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a dense array of real numbers: {error}") from error
    require(array.ndim == dimensions, f"the shape of {name}", array.shape, f"{dimensions}-dimensional")
    require(array.size > 0, f"the shape of {name}", array.shape, "non-empty")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name} must be finite, got {array[tuple(place)]} at {name}{place}")
    return array


def as_data(X: Array, y: Array) -> tuple[Vector, Vector]:
    X, y = as_float64(X, "X", 2), as_float64(y, "y", 1)
    require(len(y) == len(X), "the length of y", len(y), f"{len(X)}, the number of rows of X")
    return X, y


def same_kind(array: Vector, model: Array) -> Array:
    """`array` as a tensor on `model`'s device if that is a tensor. It stays float64, as its certificate needs."""
    return torch.from_numpy(array).to(model.device) if isinstance(model, torch.Tensor) else array


def norm(vector: Vector) -> float:
    """The Euclidean norm, safe where the squares would overflow, as those of a q = 10 dual point do."""
    return float(blas.dnrm2(vector)) if vector.size else 0.0


def centred(X: Vector) -> Vector:
    """Each column less its mean. A constant one becomes exactly zero."""
    shifted = X - X[0]
    shifted -= shifted.mean(axis=0)
    return shifted


def log_spaced(last: int, most: int) -> list[int]:
    """Up to `most` different counts from 1 to `last`, evenly spaced on a log scale."""
    return np.unique(np.geomspace(1, last, most).round().astype(int)).tolist()


def pieces(count: int, width: int) -> Iterator[slice]:
    """Slices of range(count), so that work on a matrix of count × width never copies all of it."""
    step = max(_PIECE_ENTRIES // max(width, 1), 1)
    return (slice(first, first + step) for first in range(0, count, step))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def numerics(entries: int = 0) -> Iterator[None]:
    """For a solver's loop on a matrix of this size. Overflow is an outcome there, which the status reports.

    A loop that alternates between NumPy, SciPy and PyTorch gives no size, as their thread pools compete at any size.
    """
    alone = entries < _THREADED_ENTRIES
    before = _cores.set(torch.get_num_threads() if alone else 1)
    try:
        with np.errstate(all="ignore"), _thread_pools().limit(limits=1 if alone else None):
            yield
    finally:
        _cores.reset(before)


def spread(work: Callable[[list[slice]], Result], parts: list[slice], most: int) -> list[Result]:
    """Deals NumPy products out to the cores that `numerics` left idle. Unlike those of BLAS, no thread spins."""
    count = min(_cores.get(), len(parts), most)
    if count < 2:
        return [work(parts)]
    with ThreadPoolExecutor(count) as pool:
        # The context carries NumPy's settings for floating-point errors.
        shares = [pool.submit(copy_context().run, work, parts[first::count]) for first in range(count)]
        return [share.result() for share in shares]


class Maps:
    """A potential's own methods, on NumPy arrays."""

    def __init__(self, psi: Potential, size: int) -> None:
        require(isinstance(psi, Potential), "psi", psi, "a Potential, such as PNorm(3)")
        self.psi, self._lean = psi, psi.for_step(float)
        self.size = size

    @cached_property
    def separable(self) -> bool:
        """Whether ∇²ψ* is diagonal. A subclass need not say so, and only the choice of steps rests on it."""
        if self.psi.separable:
            return True
        z, probe = np.random.default_rng(0).uniform(0.1, 0.9, (2, self.size))
        return bool(np.allclose(self.curvature(z, probe[None])[0], probe * self.slopes(z), rtol=1e-12, atol=0))

    def value(self, w: Vector) -> float:
        return float(self._lean.value(torch.from_numpy(w)))

    def mirror(self, w: Vector) -> Vector:
        return w if self.psi.euclidean else self._lean.mirror(torch.from_numpy(w)).numpy(force=True)

    def inverse(self, z: Vector) -> Vector:
        return z if self.psi.euclidean else self._lean.inverse_of_array(z)

    def curvature(self, z: Vector, rows: Vector) -> Vector:
        """Each row times ∇²ψ*(z)."""
        return self.psi.curvature(torch.from_numpy(z), torch.from_numpy(np.ascontiguousarray(rows))).numpy(force=True)

    def slopes(self, z: Vector) -> Vector:
        """dw/dz for each weight of a separable potential."""
        slopes = self.curvature(z, np.ones_like(z))
        return np.where(np.isnan(slopes), np.inf, slopes)  # autograd's 0 × ∞ where the map is vertical

    def start(self, w0: Array | None) -> tuple[Vector, Vector]:
        """The first weights and their dual point. None stands for argmin ψ."""
        size = self.size
        if w0 is None:
            self.psi.check(least := self.psi.inverse(torch.zeros(size, dtype=torch.float64)))
            return least.numpy(force=True), np.zeros(size)
        w = as_float64(w0, "w0", 1).copy()
        require(len(w) == size, "the length of w0", len(w), f"{size}, the number of columns of X")
        self.psi.check(torch.from_numpy(w))
        z = self.mirror(w)
        require(bool(np.isfinite(z).all()), "the largest |w0|", float(np.abs(w).max()), "within ψ's range in float64")
        return w, z
