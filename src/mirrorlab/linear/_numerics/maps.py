"""A potential's maps and curvature, on NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Vector, as_float64
from mirrorlab.potentials import Potential

ROUNDING = 1e-13
"""Changes of z below this share of the way that it has come are rounding error."""


@dataclass(frozen=True, eq=False)
class Curvature:
    """The matrix that turns a small change of z into the change of w: ∇²ψ*, or a stand-in for it."""

    shape: tuple[int, ...]
    """Of the weights."""
    times: Callable[[Vector], Vector]
    """For one change of z, or a stack of them."""
    slopes: Vector | None = None
    """Its diagonal, if it has no other entries."""
    identity: bool = False

    @classmethod
    def of_slopes(cls, slopes: Vector) -> Self:
        return cls(slopes.shape, slopes.__mul__, slopes)


class Maps:
    """ψ for weights of one shape: a vector, or a matrix with a column for each output."""

    def __init__(self, psi: Potential, shape: tuple[int, ...]) -> None:
        require(isinstance(psi, Potential), "psi", psi, "a Potential, such as PNorm(3)")
        self.psi, self._unchecked, self.shape = psi, psi.for_step(float), shape

    @cached_property
    def diagonal(self) -> bool:
        """Whether ∇²ψ* is diagonal. A subclass need not say so, and only the choice of steps rests on it."""
        if self.psi.separable:
            return True
        w, probe = np.random.default_rng(0).uniform(0.1, 0.9, (2, *self.shape))
        z = self.mirror(w)  # at a dual point whose weights are 0, any curvature would pass for diagonal
        return bool(np.allclose(self._jacobian_times(z, probe), probe * self.slopes(z), rtol=1e-12, atol=0))

    def value(self, w: Vector) -> float:
        return float(self._unchecked.value(torch.from_numpy(w)))

    def mirror(self, w: Vector) -> Vector:
        return w if self.psi.euclidean else self._unchecked.mirror(torch.from_numpy(w)).numpy(force=True)

    def inverse(self, z: Vector) -> Vector:
        return z if self.psi.euclidean else self._unchecked.inverse_of_array(z)

    def _jacobian_times(self, z: Vector, changes: Vector) -> Vector:
        stack = torch.from_numpy(np.ascontiguousarray(changes))
        return self.psi.curvature(torch.from_numpy(z), stack).numpy(force=True)

    @cached_property
    def _identity(self) -> Curvature:
        return Curvature(self.shape, lambda changes: changes, np.ones(self.shape), identity=True)

    def slopes(self, z: Vector) -> Vector:
        """dw/dz for each weight, if the curvature is diagonal."""
        slopes = self._jacobian_times(z, np.ones_like(z))
        return np.where(np.isnan(slopes), np.inf, slopes)  # autograd's 0 × ∞ where the map is vertical

    def tangent(self, z: Vector, flatness: float = 0.0) -> Curvature:
        """The curvature at z. If it is diagonal, `flatness` is added to ψ″, which keeps the slopes finite."""
        if self.psi.euclidean:
            return self._identity
        if self.diagonal:
            return Curvature.of_slopes(1 / (1 / self.slopes(z) + flatness))
        return Curvature(self.shape, partial(self._jacobian_times, z))

    def secant(self, w: Vector, z: Vector, predicted: Vector, rounding: float) -> Curvature:
        """The curvature between w and the `predicted` weights. A tangent overshoots where the inverse map is steep."""
        if self.psi.euclidean or not self.diagonal:
            return self.tangent(z)
        chords = (predicted - w) / (self.mirror(predicted) - z)
        usable = (chords > 0) & (np.abs(predicted - w) > 1e-6 * np.abs(w))
        return Curvature.of_slopes(
            np.fmin(np.where(usable, chords, self.slopes(z)), np.abs(predicted).max() / rounding)
        )

    def snap(self, z: Vector, predicted: Vector, rounding: Vector) -> Vector:
        """Where rounding error in z spans many w, as it does near 0 for a large q, the z of the weight aimed at."""
        predicted_dual = self.mirror(predicted)
        return np.where(np.abs(predicted_dual - z) < rounding, predicted_dual, z)

    def start(self, w0: Array | None) -> tuple[Vector, Vector]:
        """The first weights and their dual point. None stands for argmin ψ."""
        if w0 is None:
            self.psi.check(least := self.psi.inverse(torch.zeros(self.shape, dtype=torch.float64)))
            return least.numpy(force=True), np.zeros(self.shape)
        w = as_float64(w0, "w0", len(self.shape)).copy()
        require(len(w) == self.shape[0], "the length of w0", len(w), f"{self.shape[0]}, the number of columns of X")
        require(w.shape == self.shape, "the shape of w0", w.shape, f"{self.shape}, with a column for each column of y")
        self.psi.check(torch.from_numpy(w))
        z = self.mirror(w)
        require(bool(np.isfinite(z).all()), "the largest |w0|", float(np.abs(w).max()), "within ψ's range in float64")
        return w, z
