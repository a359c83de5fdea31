"""Proximal maps on a tall matrix's singular values: the w that minimizes weight·ψ(w) + ‖w − x‖²/2."""

import numpy as np

from mirrorlab.linear._numerics.arrays import Vector, norm
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.potentials import Potential

# The Gram matrix is decomposed about three times as fast, but blurs singular values below this share of the norm.
_SHARP = 1e-3


def soft_threshold(x: Vector, weight: float) -> Vector:
    """For the nuclear norm."""
    if weight > _SHARP * norm(x):
        squares, directions = np.linalg.eigh(x.T @ x)
        sizes, directions = np.sqrt(squares[kept := squares > weight**2]), directions[:, kept]
        return (x @ directions * (1 - weight / sizes)) @ directions.T
    left, sizes, right = np.linalg.svd(x, full_matrices=False)
    return (left * np.maximum(sizes - weight, 0)) @ right


def shrink(phi: Potential, x: Vector, weight: float) -> Vector:
    """For `Spectral(phi)`. Each singular value s becomes the w with w + weight·z = s, by Newton steps on z = φ′(w)."""
    left, sizes, right = np.linalg.svd(x, full_matrices=False)
    maps = Maps(phi, sizes.shape)
    # One of the two terms is at least half of s, and neither is more than s.
    low, high = (np.minimum(share * sizes / weight, maps.mirror(share * sizes)) for share in (0.5, 1.0))
    z = high
    for _ in range(100):
        excess = maps.inverse(z) + weight * z - sizes
        low, high = np.where(excess < 0, z, low), np.where(excess > 0, z, high)
        change = excess / (maps.slopes(z) + weight)
        z = np.where((low <= z - change) & (z - change <= high), z - change, np.sqrt(low) * np.sqrt(high))
        if (np.abs(change) <= 1e-14 * z).all():
            break
    return (left * (sizes - weight * z)) @ right
