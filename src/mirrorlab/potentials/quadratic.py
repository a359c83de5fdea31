"""The quadratic potential, under which mirror descent is the scaled gradient method."""

import math
from typing import Any, final

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mirrorlab.errors import InputError, require
from mirrorlab.files import digest
from mirrorlab.potentials.base import Potential, at_least_float32

_ASYMMETRY = 1e-4  # of √(HᵢᵢHⱼⱼ), which bounds an entry: what inverting a matrix in float32 can leave


@final
class Quadratic(Potential):
    """ψ(w) = wᵀHw / 2, whose mirror map is Hw. It prefers the fit of least H-norm.

    A tensor is read as one vector, in row order. A full H is factored once, and its maps return float64.

    Args:
        H: a symmetric positive definite matrix, or the positive diagonal of one.
        condition: in place of H, for tensors of any size: a diagonal that rises evenly from 1 to this.

    >>> Quadratic([[2.0, 1.0], [1.0, 2.0]]).inverse(torch.tensor([3.0, 3.0]))
    tensor([1.0000, 1.0000], dtype=torch.float64)
    """

    def __init__(self, H: ArrayLike | Tensor | None = None, *, condition: float | None = None) -> None:
        if H is None:
            require(1 <= (condition or 0) < math.inf, "without H, condition", condition, "finite and at least 1")
        self.condition = condition if H is None else None
        self.H = None if H is None else _validated(H)
        self.factor = _cholesky(self.H) if self.H is not None and self.H.ndim == 2 else None
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def check(self, w: Tensor) -> None:
        if self.H is not None and w.numel() != len(self.H):
            raise InputError(f"H is for {len(self.H)} weights, got {w.numel()}: each tensor needs an H of its size")

    def value(self, w: Tensor) -> Tensor:
        return (w * self.mirror(w.double())).sum() / 2

    def mirror(self, w: Tensor) -> Tensor:
        self.check(w)
        if self.factor is None:
            return w * self._constant(at_least_float32(w))
        w = w.double()
        factor = self._constant(w)
        return (factor @ (w.flatten() @ factor)).reshape(w.shape)

    def norm(self, w: Tensor) -> Tensor:
        return (2 * self.value(w)).sqrt()

    def inverse(self, z: Tensor) -> Tensor:
        return self.curvature(z, z)

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        self.check(z)
        if self.factor is None:
            return rows / self._constant(at_least_float32(z))
        factor, columns = self._constant(z.double()), rows.double().reshape(-1, z.numel()).T
        # Unlike cholesky_solve, these read the factor where it lies.
        halfway = torch.linalg.solve_triangular(factor, columns, upper=False)
        return torch.linalg.solve_triangular(factor.T, halfway, upper=True).T.reshape(rows.shape)

    def _constant(self, like: Tensor) -> Tensor:
        """The Cholesky factor, or the diagonal in the shape of `like`, on its device and in its type."""
        if self.H is None:
            assert self.condition is not None
            ramp = torch.linspace(1, self.condition, like.numel(), dtype=like.dtype, device=like.device)
            return ramp.reshape(like.shape)
        source, key = self.H if self.factor is None else self.factor, (like.device, like.dtype)
        if key not in self._copies:
            with torch.inference_mode(False):
                self._copies[key] = source.to(*key)
        return self._copies[key].reshape(like.shape) if self.factor is None else self._copies[key]

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        return self.value(a - b)

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        # Solving loses as many digits as H's condition number has, and z is small beside H.
        return super().dual_dtype(dtype) if self.factor is None else torch.float64

    def describe(self) -> dict[str, Any]:
        known_by = {"condition": self.condition} if self.H is None else {"H": digest(self.H.numpy())}
        return {**super().describe(), **known_by}

    def __repr__(self) -> str:
        given = f"condition={self.condition}" if self.H is None else f"H of shape {tuple(self.H.shape)}"
        return f"Quadratic({given})"


def _validated(given: ArrayLike | Tensor) -> Tensor:
    try:
        given = given if isinstance(given, Tensor) else np.array(given, np.float64)  # torch refuses a reversed view
        H = torch.asarray(given, dtype=torch.float64, device="cpu", copy=True, requires_grad=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"H must be an array of numbers: {error}") from error
    if not H.numel() or H.shape not in ((H.numel(),), (math.isqrt(H.numel()),) * 2):
        raise InputError(f"H must be a square matrix or its diagonal, got shape {tuple(H.shape)}")
    if not H.isfinite().all():
        raise InputError("H must be finite, and it holds NaN or infinity")
    if H.ndim == 1:
        if H.min() <= 0:
            raise InputError(f"H is not positive definite: entry {int(H.argmin())} of its diagonal is {H.min():g}")
        return H
    sizes = H.diagonal().abs().sqrt()
    gaps = (H - H.T).abs() - _ASYMMETRY * sizes.outer(sizes)
    if gaps.max() > 0:
        i, j = divmod(int(gaps.argmax()), len(H))
        raise InputError(f"H is not symmetric: H[{i}, {j}] is {H[i, j]:g} and H[{j}, {i}] is {H[j, i]:g}")
    return (H + H.T) / 2


def _cholesky(H: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(H)
    # Rounding can carry the factorization of a singular matrix through, on a pivot that is all noise.
    if failed or (factor.diagonal().square() <= len(H) * torch.finfo(H.dtype).eps * H.diagonal()).any():
        least, greatest = torch.linalg.eigvalsh(H)[[0, -1]].tolist()
        raise InputError(f"H is not positive definite: its eigenvalues run from {least:.3g} to {greatest:.3g}")
    return factor
