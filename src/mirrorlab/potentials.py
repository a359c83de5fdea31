"""Potentials ψ, their mirror maps and the inverses. No other module holds these formulas."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, final

import torch
from torch import Tensor

Number = float | Tensor

MIN_Q, MAX_Q = 1.01, 20.0
# A tensor that starts at or near zero (a bias, a residual gate) says nothing of the size that it will reach.
NEAR_ZERO, ASSUMED_SIZE = 0.002, 0.1


class Potential(ABC):
    """A strictly convex function ψ of one tensor.

    Mirror descent takes its gradient steps on z = ∇ψ(w). To add a potential, subclass this and
    write `value`, `mirror` and `inverse` in torch operations.
    """

    separable: ClassVar[bool] = False
    """True if ψ is a sum over the weights, so that each z depends on its own w alone."""

    @abstractmethod
    def value(self, w: Tensor) -> Tensor:
        """ψ(w), a scalar."""

    @abstractmethod
    def mirror(self, w: Tensor) -> Tensor:
        """The dual point z = ∇ψ(w)."""

    @abstractmethod
    def inverse(self, z: Tensor) -> Tensor:
        """The weights w with ∇ψ(w) = z."""

    def divergence(self, a: Tensor, b: Tensor) -> Tensor:
        """The Bregman divergence ψ(a) − ψ(b) − ∇ψ(b)·(a − b), in float64 because its terms cancel."""
        if a.shape != b.shape:
            raise ValueError(f"a divergence needs equal shapes, got {tuple(a.shape)} and {tuple(b.shape)}")
        a, b = a.double(), b.double()
        return (self.value(a) - self.value(b) - (self.mirror(b) * (a - b)).sum()).clamp_min(0)

    @property
    def euclidean(self) -> bool:
        """True if z = w, so that an optimizer needs no dual state."""
        return False

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The type in which an optimizer keeps z, for weights of type `dtype`."""
        return torch.promote_types(dtype, torch.float32)

    def scale_for(self, start: Tensor) -> Tensor:
        """The s of `Scaled` for a tensor that starts at `start`: its root mean square."""
        size = start.square().mean().sqrt()
        return torch.where(size > NEAR_ZERO, size, ASSUMED_SIZE)

    def for_step(self, constant: Callable[[float], Number]) -> "Potential":
        """The form that an optimizer's inner loop uses, with its numbers passed through `constant`."""
        return self

    def describe(self) -> dict[str, Any]:
        """Plain data that names this potential in a `state_dict`."""
        return {"name": type(self).__name__}


def _signed_power(x: Tensor, exponent: Number) -> Tensor:
    size = x.abs()
    has_own_kernel = not isinstance(exponent, Tensor) and exponent in (0.5, 1.0, 2.0)
    if has_own_kernel or x.dtype != torch.float32 or (x.requires_grad and torch.is_grad_enabled()):
        return size.pow(exponent).copysign(x)
    # Faster than pow in float32, and within a few roundings of it.
    return size.log2_().mul_(exponent).exp2_().copysign_(x)


class _Power(Potential):
    """The q-norm's formulas, in the type of their argument.

    The exponents may be tensors, so that one compiled step serves every q.
    """

    separable = True

    def __init__(self, to_dual: Number, to_weights: Number) -> None:
        self.to_dual, self.to_weights = to_dual, to_weights

    def value(self, w: Tensor) -> Tensor:
        q = self.to_dual + 1
        return w.abs().pow(q).sum() / q

    def mirror(self, w: Tensor) -> Tensor:
        return _signed_power(w, self.to_dual)

    def inverse(self, z: Tensor) -> Tensor:
        return _signed_power(z, self.to_weights)


@final
@dataclass(frozen=True)
class PNorm(Potential):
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
            raise ValueError(f"q must be from {MIN_Q} to {MAX_Q:g}, got {self.q}: {reason}")
        object.__setattr__(self, "q", float(self.q))

    def value(self, w: Tensor) -> Tensor:
        return self.for_step(float).value(w.double())

    def mirror(self, w: Tensor) -> Tensor:
        return self.for_step(float).mirror(w.to(torch.float64 if self.q > 3 else self.dual_dtype(w.dtype)))

    def inverse(self, z: Tensor) -> Tensor:
        return self.for_step(float).inverse(z.to(torch.promote_types(z.dtype, torch.float32)))

    @property
    def euclidean(self) -> bool:
        return self.q == 2

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        # Above 10, useful steps are themselves near float32's smallest number. Below 1.1, every z is
        # near ±1, where float32 would round useful steps away.
        return super().dual_dtype(dtype) if 1.1 <= self.q <= 10 else torch.float64

    def scale_for(self, start: Tensor) -> Tensor:
        """The s at which ψ'' = 1 for a weight of typical size, so that it moves as it would under SGD."""
        stretch = math.e if self.euclidean else (self.q - 1) ** (1 / (self.q - 2))
        return super().scale_for(start) * stretch

    def for_step(self, constant: Callable[[float], Number]) -> Potential:
        return _Power(constant(self.q - 1), constant(1 / (self.q - 1)))

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "q": self.q}


class Scaled(Potential):
    """s² ψ(w / s): the potential `base` with weights measured in units of `scale`."""

    def __init__(self, base: Potential, scale: Tensor) -> None:
        self.base, self.scale = base, scale

    def value(self, w: Tensor) -> Tensor:
        return self.scale.double() ** 2 * self.base.value(w / self.scale)

    def mirror(self, w: Tensor) -> Tensor:
        return self.scale * self.base.mirror(w / self.scale)

    def inverse(self, z: Tensor) -> Tensor:
        return self.scale * self.base.inverse(z / self.scale)
