"""Potentials for weight matrices, made from a potential for single weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from mirrorlab.errors import InputError
from mirrorlab.potentials.base import Number, Potential, at_least_float32, fan_in
from mirrorlab.potentials.entropies import Entropy
from mirrorlab.potentials.parametric import ParametricPotential
from mirrorlab.potentials.pnorm import PNorm

_PLAIN = PNorm(2)


@dataclass(frozen=True)
class MatrixPotential(ParametricPotential):
    """A ψ that is built on `potential`. In an optimizer, biases and gains take plain steps beside it.

    A tensor counts as a matrix with a row for each index along its first dimension: see `as_matrix`.
    """

    potential: Potential

    def __post_init__(self) -> None:
        if not isinstance(self.potential, Potential):
            raise TypeError(f"{type(self).__name__} takes a Potential such as ElasticNet(1), got {self.potential!r}")
        object.__setattr__(self, "exact_zeros", self.potential.exact_zeros)

    def for_shape(self, shape: torch.Size) -> Potential:
        return self if len(shape) > 1 else _PLAIN

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return self.potential.dual_dtype(dtype)

    def scale_at(self, size: Tensor) -> Tensor:
        return self.potential.scale_at(size)

    def for_step(self, constant: Callable[[float], Number]) -> Potential:
        return self._copy_for_step(potential=self.potential.for_step(constant))


@final
@dataclass(frozen=True)
class MatricesOnly(MatrixPotential):
    """`potential` for every tensor of two or more dimensions, and plain steps for biases and gains.

    >>> MatricesOnly(PNorm(3)).mirror(torch.tensor([[2.0]])), MatricesOnly(PNorm(3)).mirror(torch.tensor([2.0]))
    (tensor([[4.]]), tensor([2.]))
    """

    def for_shape(self, shape: torch.Size) -> Potential:
        return self.potential if len(shape) > 1 else _PLAIN

    def value(self, w: Tensor) -> Tensor:
        return self.for_shape(w.shape).value(w)

    def mirror(self, w: Tensor) -> Tensor:
        return self.for_shape(w.shape).mirror(w)

    def inverse(self, z: Tensor) -> Tensor:
        return self.for_shape(z.shape).inverse(z)

    def check(self, w: Tensor) -> None:
        self.for_shape(w.shape).check(w)


@final
@dataclass(frozen=True)
class Grouped(MatrixPotential):
    """ψ(W) = φ(the lengths of W's rows). Each map turns a row r into f(‖r‖) r / ‖r‖, where f is that map of φ.

    With a φ that gives zeros, whole rows are zero: a layer's neurons or output channels, or a linear model's features.

    Args:
        potential: φ, which must be a sum over the weights of one even function.

    >>> from mirrorlab import ElasticNet
    >>> Grouped(ElasticNet(2.5)).inverse(torch.tensor([[3.0, 4.0], [1.0, 2.0]]))
    tensor([[1.5000, 2.0000],
            [0.0000, 0.0000]])

    With the elastic net, this is the group sparsity of Bungert, Roith, Tenbrinck and Burger (arXiv 2105.04319).
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require_even_sum(self)

    def value(self, w: Tensor) -> Tensor:
        return self.potential.value(row_lengths(w.double()))

    def mirror(self, w: Tensor) -> Tensor:
        return _with_lengths(self.potential.mirror, self._widened(w))

    def inverse(self, z: Tensor) -> Tensor:
        return _with_lengths(self.potential.inverse, at_least_float32(z))

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        """A row's map has the slope f′(‖r‖) along the row, and f(‖r‖) / ‖r‖ across it."""
        lengths = row_lengths(as_matrix(z))
        along = self.potential.curvature(lengths, torch.ones_like(lengths))
        across = torch.where(lengths > 0, self.potential.inverse(lengths) / lengths, along)
        units, changes = as_matrix(z) / lengths.where(lengths > 0, 1), rows.reshape(-1, *as_matrix(z).shape)
        radial = (changes * units).sum(-1, keepdim=True) * units
        return (along * radial + across * (changes - radial)).reshape(rows.shape)

    def norm(self, w: Tensor) -> Tensor:
        return self.potential.norm(row_lengths(w.double()))

    def size_factor(self, shape: torch.Size) -> float:
        return math.sqrt(fan_in(shape))


def require_even_sum(psi: MatrixPotential) -> None:
    """Lengths and singular values have no sign and no order, and may be 0."""
    if not psi.potential.separable or isinstance(psi.potential, Entropy):
        raise InputError(
            f"{type(psi).__name__} needs a potential that sums one even function over the weights, "
            f"such as PNorm or ElasticNet, got {psi.potential}"
        )


def as_matrix(w: Tensor) -> Tensor:
    """A convolution has a row for each output channel, and a vector is one column."""
    return w.flatten(1) if w.ndim > 1 else w.reshape(-1, 1)


def row_lengths(w: Tensor) -> Tensor:
    """In a shape that broadcasts against `w`."""
    if w.ndim < 2:
        return w.abs()
    # In float64, because the duals of a large q have squares that float32 can't hold.
    return torch.linalg.vector_norm(w, dim=tuple(range(1, w.ndim)), keepdim=True, dtype=torch.float64).to(w.dtype)


def _with_lengths(f: Callable[[Tensor], Tensor], w: Tensor) -> Tensor:
    lengths = row_lengths(w)
    return w / lengths.where(lengths > 0, 1) * f(lengths)
