"""A potential of a matrix's singular values."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from mirrorlab.potentials.base import at_least_float32, fan_in
from mirrorlab.potentials.matrices import MatrixPotential, as_matrix, require_even_sum
from mirrorlab.potentials.pnorm import PNorm


@final
@dataclass(frozen=True)
class Spectral(MatrixPotential):
    """ψ(W) = φ(the singular values of W). Each map turns U Σ Vᵀ into U f(Σ) Vᵀ, where f is that map of φ.

    With a φ near ℓ1 it prefers a low rank. `Spectral(ElasticNet(λ))` makes mirror descent singular value thresholding.

    Args:
        potential: φ, which must be a sum over the weights of one even function.

    >>> from mirrorlab import ElasticNet
    >>> Spectral(ElasticNet(2.0)).inverse(torch.tensor([[3.0, 2.0], [2.0, 3.0]]))  # singular values 5 and 1
    tensor([[1.5000, 1.5000],
            [1.5000, 1.5000]])

    Akhtiamov, Ghane and Hassibi (arXiv 2602.18997) analyse mirror descent on matrices.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require_even_sum(self)
        object.__setattr__(self, "decomposes", not self.euclidean)

    def value(self, w: Tensor) -> Tensor:
        return self.potential.value(_singular_values(w))

    def mirror(self, w: Tensor) -> Tensor:
        return _with_singular_values(self.potential.mirror, self._widened(w), at_least_float32(w).dtype)

    def inverse(self, z: Tensor) -> Tensor:
        z = at_least_float32(z)
        return _with_singular_values(self.potential.inverse, z, z.dtype)

    def curvature(self, z: Tensor, rows: Tensor) -> Tensor:
        """In the basis of z's singular vectors, each part of a change has its own slope.

        That is (fᵢ − fⱼ)/(σᵢ − σⱼ) for the symmetric part, (fᵢ + fⱼ)/(σᵢ + σⱼ) for the skew part, and fⱼ/σⱼ for what
        lies outside the basis. Their limits hold at repeated and zero singular values, where autograd gives NaN.
        """
        matrix = as_matrix(z)
        changes = rows.reshape(-1, *matrix.shape)
        if matrix.shape[0] < matrix.shape[1]:
            return self.curvature(matrix.mT, changes.mT).mT.reshape(rows.shape)
        left, sizes, right = _svd(matrix)
        # A zero is known only to rounding error, and above q = 2 its slope would be infinite.
        sizes = sizes.maximum(_rounding(matrix, z.dtype) * sizes[0].where(sizes[0] > 0, 1))
        mapped, slopes = self.potential.inverse(sizes), self.potential.curvature(sizes, torch.ones_like(sizes))
        gaps, sums = sizes[:, None] - sizes, sizes[:, None] + sizes
        apart = gaps.abs() > math.sqrt(torch.finfo(z.dtype).eps) * sums
        symmetric = torch.where(apart, (mapped[:, None] - mapped) / gaps, (slopes[:, None] + slopes) / 2)
        skew = (mapped[:, None] + mapped) / sums

        turned = changes @ right.mT
        inside = left.mT @ turned
        moved = left @ (symmetric * (inside + inside.mT) + skew * (inside - inside.mT)) / 2
        if matrix.shape[0] > matrix.shape[1]:
            moved += (turned - left @ inside) * (mapped / sizes)
        return (moved @ right).reshape(rows.shape)

    def norm(self, w: Tensor) -> Tensor:
        return self.potential.norm(_singular_values(w))

    @property
    def euclidean(self) -> bool:
        return self.potential.euclidean

    def dual_dtype(self, dtype: torch.dtype) -> torch.dtype:
        # All of z's singular values share one rounding error, which above q = 3 would swallow much of W in float32.
        return torch.float64 if self._q_above(3) else super().dual_dtype(dtype)

    def scale_at(self, size: Tensor) -> Tensor:
        # Above q = 2 the singular vectors move q − 1 times as fast as the values, so they are the ones to match SGD.
        return size if self._q_above(2) else super().scale_at(size)

    def size_factor(self, shape: torch.Size) -> float:
        return math.sqrt(max(math.prod(shape[:1]), fan_in(shape)))

    def _q_above(self, q: float) -> bool:
        return isinstance(self.potential, PNorm) and self.potential.q > q


def _with_singular_values(f: Callable[[Tensor], Tensor], w: Tensor, precision: torch.dtype) -> Tensor:
    """Singular values within the rounding error of `precision` count as 0, or a steep f would inflate them."""
    left, sizes, right = _svd(matrix := as_matrix(w))
    sizes = sizes.masked_fill(sizes <= _rounding(matrix, precision) * sizes[:1], 0)
    return ((left * f(sizes).to(w.dtype)) @ right).reshape(w.shape)


def _rounding(matrix: Tensor, precision: torch.dtype) -> float:
    """The error of a computed singular value, as a share of the largest."""
    return 2 * math.sqrt(max(matrix.shape)) * torch.finfo(precision).eps


def _svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The singular values are NaN if an entry is not finite, so that a run which diverges ends as any other does."""
    if matrix.shape[0] < matrix.shape[1]:  # LAPACK is faster on a tall matrix
        left, sizes, right = _svd(matrix.mT)
        return right.mT, sizes, left.mT
    finite = matrix.isfinite().all()
    left, sizes, right = torch.linalg.svd(matrix.where(finite, 0), full_matrices=False)
    return left, sizes.where(finite, math.nan), right


def _singular_values(w: Tensor) -> Tensor:
    finite = w.isfinite().all()
    return torch.linalg.svdvals(as_matrix(w.double()).where(finite, 0)).where(finite, math.nan)
