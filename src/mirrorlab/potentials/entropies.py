"""The potentials whose steps multiply a weight: entropy, and hypentropy for weights of either sign."""

import math
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from mirrorlab.errors import InputError, require
from mirrorlab.potentials.base import at_least_float32, exp_gap
from mirrorlab.potentials.parametric import ParametricPotential

# Stands for log 0, as weight decay would turn −∞ into NaN. Its exponential is 0 in every type.
_LOG_OF_ZERO = -1000.0


@final
@dataclass(frozen=True)
class Hypentropy(ParametricPotential):
    """ψ(w) = Σ w asinh(w/β) − √(w² + β²), whose mirror map is asinh(w/β).

    Weights far above β change by a factor, and weights far below it as under SGD at the rate β·lr.

    Args:
        beta: above 0. The fit tends to the least ℓ1 norm as β → 0, and to the least ℓ2 norm as β → ∞.

    >>> Hypentropy(0.5).mirror(torch.tensor([-2.0, 0.0]))
    tensor([-2.0947,  0.0000])
    """

    beta: float
    separable = True

    def __post_init__(self) -> None:
        require(0 < self.beta < math.inf, "beta", self.beta, "finite and above 0")
        super().__post_init__()

    def value(self, w: Tensor) -> Tensor:
        w = w.double()
        return (w * self.mirror(w) - (w * w + self.beta**2).sqrt()).sum()

    def mirror(self, w: Tensor) -> Tensor:
        return (at_least_float32(w) / self.beta).asinh()

    def inverse(self, z: Tensor) -> Tensor:
        z = at_least_float32(z)
        if z.dtype != torch.float32 or (z.requires_grad and torch.is_grad_enabled()):
            return self.beta * z.sinh()
        # sinh by way of expm1, whose CPU kernel is many times faster.
        grown = z.abs().expm1_()
        return grown.addcdiv_(grown, grown + 1).mul_(self.beta / 2).copysign_(z)

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        return rows * (self.beta * z.cosh())

    def norm(self, w: Tensor) -> Tensor:
        return w.double().abs().sum()

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        # The divergence of β cosh between the duals, whose difference t comes from the identity for sinh t.
        dual, same_sign = self.mirror(a), a * b > 0
        across = torch.where(same_sign, b * dual.cosh() + a * z.cosh(), 1)
        t = torch.where(same_sign, ((b - a) * (b + a) / (self.beta * across)).asinh(), z - dual)
        return self.beta / 2 * (dual.exp() * exp_gap(t) + (-dual).exp() * exp_gap(-t)).sum()


@final
@dataclass(frozen=True)
class Entropy(ParametricPotential):
    """ψ(w) = Σ w log w − w for w > 0, whose mirror map is log w. It prefers the fit of least KL divergence to w₀.

    Args:
        simplex: keep the sum of all the tensor's weights at 1. The inverse is then a softmax.

    >>> Entropy(simplex=True).inverse(torch.tensor([5.0, 5.0]))
    tensor([0.5000, 0.5000])
    """

    simplex: bool = False

    def __post_init__(self) -> None:
        require(isinstance(self.simplex, bool), "simplex", self.simplex, "true or false")
        object.__setattr__(self, "separable", not self.simplex)

    def check(self, w: Tensor) -> None:
        _refuse(w, w <= 0)
        total = float(w.detach().sum(dtype=torch.float64)) if self.simplex else 1
        if abs(total - 1) > max(1e-5, 2 * torch.finfo(w.dtype if w.is_floating_point() else torch.float32).eps):
            raise InputError(f"weights on the simplex must sum to 1, got {total:.6g}")

    def value(self, w: Tensor) -> Tensor:
        if not self._in_step:
            _refuse(w, w < 0)  # ψ itself extends to 0, which weights reach by underflow
        w = w.double()
        return (torch.xlogy(w, w) - w).sum()

    def mirror(self, w: Tensor) -> Tensor:
        if not self._in_step:
            self.check(w)
        return at_least_float32(w).log().clamp_min(_LOG_OF_ZERO)

    def inverse(self, z: Tensor) -> Tensor:
        # torch's softmax adds up in order, which in float32 leaves a million weights 1e-4 off the simplex.
        w = self.canonical(at_least_float32(z)).exp()
        return w / w.sum() if self.simplex else w

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        w = self.inverse(z)
        weighted = rows * w
        return weighted - weighted.sum(tuple(range(-z.ndim, 0)), keepdim=True) * w if self.simplex else weighted

    def canonical(self, z: Tensor) -> Tensor:
        # The softmax ignores a shift, but one that grew over a long run would use up z's digits.
        return z - z.max() if self.simplex else z

    def norm(self, w: Tensor) -> Tensor:
        return w.double().abs().sum()

    def divergence(self, a: Tensor, b: Tensor, dual: Tensor | None = None) -> Tensor:
        if dual is None:
            self.check(b)  # before widening, so that its sum is judged at its own precision
            dual = b.double().log()
        elif self.simplex:
            dual = dual.double() - dual.double().flatten().logsumexp(0)
        return super().divergence(a, b, dual)

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        near = (a - b).abs() < b / 2
        log_ratio = (torch.where(near, a - b, 0) / torch.where(near, b, 1)).log1p()
        return torch.where(near, a * exp_gap(-log_ratio), torch.xlogy(a, a) - a * z - a + b).sum()

    def scale_at(self, size: Tensor) -> Tensor:
        # On the simplex, the sum already sets the scale.
        return torch.ones_like(size) if self.simplex else size


def _refuse(w: Tensor, outside: Tensor) -> None:
    if count := int(outside.sum()):
        raise InputError(
            f"the entropy needs positive weights, and {count} of {w.numel()} are not (the least is "
            f"{float(w.detach().min()):.3g}). Hypentropy is its counterpart for either sign"
        )
