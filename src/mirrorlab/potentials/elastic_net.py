"""The elastic net, whose soft threshold gives exact zeros."""

import math
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from mirrorlab.errors import require
from mirrorlab.potentials.base import at_least_float32
from mirrorlab.potentials.parametric import ParametricPotential


@final
@dataclass(frozen=True)
class ElasticNet(ParametricPotential):
    """ψ(w) = λ‖w‖₁ + ‖w‖²/2, whose inverse map is the soft threshold. Mirror descent is then linearized Bregman.

    A weight is exactly 0 while its dual lies within ±λ. `mirror` can't tell where in that range, so the
    stored dual is the state. `value` and `mirror` return float64, as λ would swallow a small weight's digits.

    Args:
        l1: λ, at least 0.

    >>> ElasticNet(1.0).inverse(torch.tensor([-3.0, 0.5]))
    tensor([-2.,  0.])
    """

    l1: float
    separable = True
    exact_zeros = True

    def __post_init__(self) -> None:
        require(0 <= self.l1 < math.inf, "l1", self.l1, "finite and at least 0")
        super().__post_init__()

    def value(self, w: Tensor) -> Tensor:
        w = w.double()
        return (self.l1 * w.abs() + w * w / 2).sum()

    def mirror(self, w: Tensor) -> Tensor:
        w = self._widened(w)
        return w + self.l1 * w.sign()

    def inverse(self, z: Tensor) -> Tensor:
        z = at_least_float32(z)
        return z - z.clamp(-self.l1, self.l1)

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        return rows * (z.abs() >= self.l1)

    def _near_divergence(self, a: Tensor, b: Tensor, z: Tensor) -> Tensor:
        subgradient = torch.where(b == 0, z, self.l1 * b.sign())
        return ((a - b).square() / 2 + (self.l1 * a.abs() - subgradient * a)).sum()
