"""The q-norm."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mirrorlab.errors import InputError
from mirrorlab.potentials.base import Number, Potential, at_least_float32, exp_gap
from mirrorlab.potentials.parametric import ParametricPotential
from mirrorlab.potentials.power import signed_power

MIN_Q, MAX_Q = 1.01, 20.0


@final
@dataclass(frozen=True)
class PNorm(ParametricPotential):
    """ψ(w) = Σ |w|^q / q, whose mirror map is sgn(w) |w|^(q−1). It prefers the fit of least ℓq norm.

    `value` and `divergence` return float64. So does `mirror` for q > 3, where float32 would underflow,
    and for q < 1.1, where it would lose digits.

    Args:
        q: from 1.01 (nearly ℓ1) to 20 (nearly ℓ∞). At 2, mirror descent is SGD.

    >>> PNorm(3).mirror(torch.tensor([-2.0, 0.5]))
    tensor([-4.0000,  0.2500])

    Azizan and Hassibi (arXiv 1806.00952) analyse it. Code that leaves out the 1/q has rates q times ours.
    """

    q: float
    separable = True

    def __post_init__(self) -> None:
        if not MIN_Q <= self.q <= MAX_Q:
            reason = "ψ is not strictly convex" if self.q <= 1 else "its powers leave floating point's range"
            raise InputError(f"q must be from {MIN_Q} to {MAX_Q:g}, got {self.q}: {reason}")
        super().__post_init__()

    @cached_property
    def _to_dual(self) -> Number:
        return self.q - 1

    @cached_property
    def _to_weights(self) -> Number:
        return 1 / (self.q - 1)

    def value(self, w: Tensor) -> Tensor:
        return w.double().abs().pow(self.q).sum() / self.q

    def mirror(self, w: Tensor) -> Tensor:
        narrow = self._in_step or 1.1 <= self.q <= 3
        return signed_power(at_least_float32(w) if narrow else w.double(), self._to_dual)

    def inverse(self, z: Tensor) -> Tensor:
        return signed_power(at_least_float32(z), self._to_weights)

    def inverse_of_array(self, z: NDArray[np.float64]) -> NDArray[np.float64]:
        # NumPy's float64 power takes half the time of PyTorch's.
        size = np.abs(z)
        size **= float(self._to_weights)
        return np.copysign(size, z, out=size)

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        return rows * (self._to_weights * z.abs().pow(self._to_weights - 1))

    def norm(self, w: Tensor) -> Tensor:
        return torch.linalg.vector_norm(w.double(), self.q)

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        q, near = self.q, (a - b).abs() < b.abs() / 2
        log_ratio = (torch.where(near, a - b, 0) / torch.where(near, b, 1)).log1p()
        close = b.abs().pow(q) * (exp_gap(q * log_ratio) / q - exp_gap(log_ratio))
        return torch.where(near, close, (a.abs().pow(q) - b.abs().pow(q)) / q - z * (a - b)).sum()

    @property
    def euclidean(self) -> bool:
        return self.q == 2

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        # Above 10, useful steps are themselves near float32's smallest number. Below 1.1, every z is
        # near ±1, where float32 would round useful steps away.
        return super().dual_dtype(dtype) if 1.1 <= self.q <= 10 else torch.float64

    def scale_at(self, size: Tensor) -> Tensor:
        """The s at which ψ'' = 1 for a weight of that size, so that it moves as it would under SGD."""
        return size * (math.e if self.euclidean else (self.q - 1) ** (1 / (self.q - 2)))

    def _least_size(self, shape: torch.Size) -> float:
        # Below q = 2 a weight speeds up as it grows, and under a large scale a layer would be slow to leave zero.
        return super()._least_size(shape) / (3 if self.q < 2 and len(shape) > 1 else 1)

    def for_step(self, constant: Callable[[float], Number]) -> Potential:
        if self.euclidean:  # as plain numbers, its exponents of 1 cost nothing
            constant = float
        return self._copy_for_step(_to_dual=constant(self.q - 1), _to_weights=constant(1 / (self.q - 1)))
