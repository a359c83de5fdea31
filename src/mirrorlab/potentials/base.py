"""What every potential offers, and all that follows from its three formulas."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.polynomial.legendre import leggauss
from numpy.typing import NDArray
from torch import Tensor

from mirrorlab.errors import InputError

Number = float | Tensor

# A divergence this much smaller than the terms that it is the difference of has lost digits.
_CANCELLED = 1e-4


class Potential(ABC):
    """A strictly convex function ψ of one tensor.

    Mirror descent takes its gradient steps on z = ∇ψ(w). To add a potential, subclass this and
    write `value`, `mirror` and `inverse` in torch operations.
    """

    separable: bool = False
    """True if ψ sums one function over the weights. Steps may then split and join tensors, which is faster."""

    exact_zeros: bool = False
    """True if a whole range of duals gives the weight 0, so that `mirror` can't tell where such a weight stands."""

    decomposes: bool = False
    """True if the maps decompose a matrix. A step then applies only one, and allows for its rounding error."""

    @abstractmethod
    def value(self, w: Tensor) -> Tensor:
        """ψ(w), a scalar."""

    @abstractmethod
    def mirror(self, w: Tensor) -> Tensor:
        """The dual point z = ∇ψ(w)."""

    @abstractmethod
    def inverse(self, z: Tensor) -> Tensor:
        """The weights w with ∇ψ(w) = z."""

    def check(self, w: Tensor) -> None:  # noqa: B027 (most potentials take any weights)
        """Raise a ValueError that says why, if `w` is outside ψ's domain."""

    def norm(self, w: Tensor) -> Tensor:
        """The norm that ψ grows like, in which margins are measured. By default it is the Euclidean one."""
        return torch.linalg.vector_norm(w.double())

    def divergence(self, a: Tensor, b: Tensor, dual: Tensor | None = None) -> Tensor:
        """The Bregman divergence ψ(a) − ψ(b) − ∇ψ(b)·(a − b), in float64, accurate between near points too.

        `dual` is the stored z of `b`. It matters where `mirror` can't recover it, as at the elastic net's zeros.
        """
        if a.shape != b.shape:
            raise ValueError(f"a divergence needs equal shapes, got {tuple(a.shape)} and {tuple(b.shape)}")
        a, b = a.double(), b.double()
        z = self.mirror(b) if dual is None else dual.double()
        at_a, at_b, tangent = self.value(a), self.value(b), (z * (a - b)).sum()
        direct = at_a - at_b - tangent
        if direct < _CANCELLED * (at_a.abs() + at_b.abs() + tangent.abs()):
            return self._near_divergence(a, b, z).clamp_min(0)
        return direct

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        """∫ (∇ψ(b + t(a − b)) − z)·(a − b) dt over [0, 1], which cancels half as many digits as the definition."""
        step, total = a - b, a.new_zeros(())
        for node, share in zip(*leggauss(8), strict=True):
            total = total + share / 2 * ((self.mirror(b + (node + 1) / 2 * step) - z) * step).sum()
        return total

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        """Each of `rows` times ∇²ψ*(z), the Jacobian of `inverse`. `rows` is like `z`, or a stack of such."""
        with torch.inference_mode(False):
            _, times_jacobian = torch.func.vjp(self.inverse, z.clone())[:2]
            if self.separable:
                return rows * times_jacobian(torch.ones_like(z))[0]
            return torch.func.vmap(times_jacobian)(rows.reshape(-1, *z.shape).clone())[0].reshape(rows.shape)

    @property
    def euclidean(self) -> bool:
        """True if z = w, so that an optimizer needs no dual state."""
        return False

    def canonical(self, z: Tensor) -> Tensor:
        """The dual point to store, where several give the same weights for ever after."""
        return z

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The type in which an optimizer keeps z, for weights of type `dtype`."""
        return torch.promote_types(dtype, torch.float32)

    def scale_at(self, size: Tensor) -> Tensor:
        """The s of `Scaled` for weights whose typical size is `size`."""
        return size

    def scale_for(self, start: Tensor) -> Tensor:
        """The s of `Scaled` for a tensor that starts at `start`. The typical size is its root mean square.

        A zero or small start says nothing of the size that the weights must reach, so that size has a floor.
        """
        size = root_mean_square(start).clamp_min(self._least_size(start.shape))
        return self.scale_at(self.size_factor(start.shape) * size)

    def size_factor(self, shape: torch.Size) -> float:
        """How many times larger than a typical weight the things are that ψ measures, such as the lengths of rows."""
        return 1.0

    def _least_size(self, shape: torch.Size) -> float:
        """For a layer's weights, just under the size at which PyTorch starts them. For biases and gains, 0.1."""
        return 0.5 / math.sqrt(fan_in(shape)) if len(shape) > 1 else 0.1

    def for_shape(self, shape: torch.Size) -> "Potential":
        """The potential that an optimizer gives a tensor of this shape.

        One that is defined on matrices can hand biases and gains to another. Return the same object at every call.
        """
        return self

    def for_step(self, constant: Callable[[float], Number]) -> "Potential":
        """A copy for inner loops, which skips checks, keeps its argument's type and has its numbers from `constant`.

        When `constant` makes tensors of them, one compiled step serves every member of a family.
        """
        return self

    def inverse_of_array(self, z: NDArray[np.float64]) -> NDArray[np.float64]:
        """`inverse` for the linear solvers, which work in NumPy."""
        return self.inverse(torch.from_numpy(z)).numpy(force=True)

    def describe(self) -> dict[str, Any]:
        """Plain data that names this potential in a `state_dict`."""
        return {"name": type(self).__name__}


class Scaled(Potential):
    """s² ψ((w − origin) / s): the potential `base`, with weights measured from `origin` in units of `scale`."""

    def __init__(self, base: Potential, scale: Tensor, origin: Tensor | None = None) -> None:
        self.base, self.scale, self.origin = base, scale, origin

    def _in_units(self, w: Tensor) -> Tensor:
        return (w if self.origin is None else w - self.origin) / self.scale

    def value(self, w: Tensor) -> Tensor:
        return self.scale.double() ** 2 * self.base.value(self._in_units(w))

    def mirror(self, w: Tensor) -> Tensor:
        return self.scale * self.base.mirror(self._in_units(w))

    def inverse(self, z: Tensor) -> Tensor:
        w = self.scale * self.base.inverse(z / self.scale)
        return w if self.origin is None else w + self.origin

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        return self.scale.double() ** 2 * self.base.divergence(self._in_units(a), self._in_units(b), z / self.scale)


def check_inverse(psi: Potential, w: Tensor) -> None:
    """Refuse a user's potential whose two maps disagree, as it would move idle weights or certify a wrong fit."""
    kind = type(psi.base if isinstance(psi, Scaled) else psi)
    own = not kind.__module__.startswith("mirrorlab.")
    if own and (psi.inverse(psi.mirror(w)) - w).norm() > 0.01 * w.norm() + 1e-6:
        raise InputError(f"{kind.__name__}.inverse does not undo its mirror on these weights")


def root_mean_square(w: Tensor) -> Tensor:
    return at_least_float32(w).square().mean().sqrt()


def fan_in(shape: torch.Size) -> int:
    """The number of inputs that each output of a linear or convolutional layer adds up."""
    return max(1, math.prod(shape[1:]))


def at_least_float32(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.to(torch.promote_types(x.dtype, torch.float32))


def exp_gap(t: Tensor) -> Tensor:
    """eᵗ − 1 − t, to full precision near 0."""
    series = torch.ones_like(t)
    for order in range(9, 2, -1):
        series = 1 + series * t / order
    return torch.where(t.abs() < 0.05, series * t * t / 2, t.expm1() - t)
