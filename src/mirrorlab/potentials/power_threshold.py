"""A threshold that gives exact zeros and barely shrinks the weights which pass it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from mirrorlab.errors import require
from mirrorlab.potentials.base import Number, Potential, at_least_float32
from mirrorlab.potentials.parametric import ParametricPotential
from mirrorlab.potentials.power import signed_power


@final
@dataclass(frozen=True)
class PowerThreshold(ParametricPotential):
    """The ψ whose inverse map is w = sgn(z) (|z|^p − t^p)₊^(1/p), so that ψ′(w) = sgn(w) (|w|^p + t^p)^(1/p).

    A weight is exactly 0 while its dual lies within ±t. At p = 1 this is `ElasticNet(t)`, which takes t off every
    other weight. At a larger p, those well past the threshold keep nearly the value of their dual.

    Args:
        threshold: t, above 0.
        p: from 1 to 8.

    >>> PowerThreshold(3.0, p=2).inverse(torch.tensor([-5.0, 2.0]))
    tensor([-4.,  0.])

    Glentis Georgoulakis, Retsinas and Maragos (Feather, arXiv 2310.02448) prune with the map at p = 3.
    """

    threshold: float
    p: float = 3.0
    separable = True
    exact_zeros = True

    def __post_init__(self) -> None:
        require(0 < self.threshold < math.inf, "threshold", self.threshold, "finite and above 0")
        require(1 <= self.p <= 8, "p", self.p, "from 1 to 8")
        super().__post_init__()

    def value(self, w: Tensor) -> Tensor:
        from scipy.special import hyp2f1

        w, t, p = w.double(), self.threshold, self.p
        x = w.abs() / t
        if p == 2:  # where SciPy's function loses its digits
            return t * t * (x * (1 + x * x).sqrt() + x.asinh()).sum() / 2
        fixed = x.detach()
        mean_slope = torch.as_tensor(hyp2f1(-1 / p, 1 / p, 1 + 1 / p, -(fixed**p).numpy(force=True)), device=w.device)
        # The second term is 0. It gives autograd the slope, which it can't follow through SciPy.
        return t * t * (fixed * mean_slope + (1 + fixed**p) ** (1 / p) * (x - fixed)).sum()

    def mirror(self, w: Tensor) -> Tensor:
        w = self._widened(w)
        larger, smaller = w.abs().clamp_min(self.threshold), w.abs().clamp_max(self.threshold)
        return w.sign() * larger * (1 + (smaller / larger) ** self.p) ** (1 / self.p)

    def inverse(self, z: Tensor) -> Tensor:
        z = at_least_float32(z)
        excess = self._excess(z)
        # A CPU takes ten times as long over the power of 0, and most of these are 0.
        return z * excess.sign() * signed_power(excess.clamp_min(1e-30), 1 / self.p)

    def _excess(self, z: Tensor) -> Tensor:
        """(1 − (t/|z|)^p)₊, in which no power can overflow."""
        return 1 - (self.threshold / z.abs()).clamp_max(1) ** self.p

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        excess = self._excess(z)
        return rows * torch.where(excess > 0, excess ** (1 / self.p - 1), 0)

    def for_step(self, constant: Callable[[float], Number]) -> Potential:
        return self._copy_for_step(threshold=constant(self.threshold))
