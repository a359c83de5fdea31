"""The weights that rounding error in z hides.

At q = 20, a weight a tenth the size of the largest has a dual 10⁻¹⁹ the size, which is lost when rows are added
up. The large weights are right all the same, and so is the small ones' joint contribution to Xw. Usually that
fixes each of them. Where it does not, they are the limit of a system of their own, in which they are large.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from mirrorlab.linear._numerics.arrays import Vector, norm
from mirrorlab.linear._numerics.features import stored
from mirrorlab.linear._numerics.rowspace import RowSpace
from mirrorlab.linear._numerics.sparse_rows import of_independent_columns
from mirrorlab.linear._numerics.steps import Iterate
from mirrorlab.linear.regression.system import NEAR_LIMIT, System
from mirrorlab.potentials import Spectral

# The error in w that rounding may cause at each scale, and the rounding in z, both relative to the largest.
_NEGLIGIBLE, _ROUNDING = 4e-9, 1e-14

Solve = Callable[[System], Iterate]
"""Runs a solver on a system."""


def resolve_small_weights(system: System, point: Iterate, method: Solve) -> Iterate | None:
    """The limit, from a point that fits. None if the point does not fit, or float64 can't locate the limit."""
    if not system.fits(point):
        return None
    # A square orthonormal basis leaves one fit only, and the gap is the distance from it.
    only_fit = isinstance(system.rows.basis, np.ndarray) and len(system.target) == len(point.w)
    if system.maps.psi.euclidean or (only_fit and not system.regularization):
        return point
    if isinstance(system.maps.psi, Spectral) and not system.z0.any():
        # w shares z's singular vectors, so it lies in the row space too, where the equations fix all of it.
        stray = system.rows.outside(point.w)
        return point if norm(stray) <= _NEGLIGIBLE * norm(point.w) else point._replace(w=point.w - stray)
    allowed = max(_NEGLIGIBLE, system.tolerance) * (norm(point.w) or norm(system.w0))
    limits = []
    for part, share in zip(system.outputs(), system.split(point), strict=True):
        if (limit := _resolve(part, share, method, allowed, np.ones(len(share.w), bool))) is None:
            return None
        limits.append(limit)
    return system.join(limits)._replace(slack=point.slack)


def _resolve(system: System, point: Iterate, method: Solve, allowed: float, free: NDArray[np.bool_]) -> Iterate | None:
    """Only the `free` features are still in doubt."""
    # Taking off a combination of X's own rows first shows the rounding in the basis too.
    moved = point.z - system.z0
    multipliers = system.rows.multipliers(moved)
    stray = system.rows.outside(moved - system.X.T @ multipliers)
    bounds = _error_bounds(system, point, np.abs(stray))
    if norm(bounds) <= allowed:
        return point
    order = np.argsort(bounds)
    hidden = np.zeros_like(free)
    hidden[order] = ~(np.cumsum(np.square(bounds[order] / allowed)) <= 1)
    tolerable = NEAR_LIMIT / _NEGLIGIBLE * allowed
    if rows := of_independent_columns(system.X, hidden):
        error = np.minimum(np.abs(_inherited_error(system, point, stray, hidden, rows)).T, bounds[hidden])
        return point if norm(error) <= tolerable else None
    if hidden.sum() < free.sum() and not isinstance(system.maps.psi, Spectral):  # it couples all the features
        part = system.restricted(hidden.astype(float), point.w)
        found = method(part)
        fitted = norm(part.rows.shortest(part.residual(found.w))) <= allowed
        usable = fitted and _spans_small_duals(part, multipliers)
        if usable and (limit := _resolve(part, found, method, allowed, hidden)) is not None:
            w, z = (np.where(hidden, new.T, old.T).T for new, old in zip(limit[:2], point[:2], strict=True))
            return Iterate(w, z)
    return point if norm(bounds) <= tolerable else None


def _spans_small_duals(part: System, multipliers: Vector) -> bool:
    """Whether the part's row space holds the small weights' duals.

    Duals that are small by cancellation lie along a weak direction of their columns, which may pass for rounding error.
    """
    terms = abs(stored(part.X)).T @ np.abs(multipliers)
    return norm(part.rows.outside(part.X.T @ multipliers)) <= _ROUNDING * norm(terms)


def _inherited_error(
    system: System, point: Iterate, stray: Vector, hidden: NDArray[np.bool_], rows: RowSpace
) -> Vector:
    """The error of the hidden weights, which make up for the residual and for the errors of the others.

    `rows` is the row space of their columns. Columns that are small beside the rest magnify both.
    """
    corrected = point.z - stray + system.X.T @ rows.multipliers(stray[hidden])
    w = np.where(hidden, point.w.T, system.maps.inverse(corrected).T).T
    left = system.X @ (point.w - w) if system.regularization else system.rows.loadings @ system.residual(w)
    return rows.shortest(rows.target(left))


def _error_bounds(system: System, point: Iterate, stray: Vector) -> Vector:
    """How far each feature's weights could move, given the part of z that is off the row space."""
    (w, z, _), moved = point, point.z - system.z0
    error = stray + system.rounding(stray.max() + _ROUNDING * np.abs(moved).max())
    if not system.maps.psi.separable:  # one that couples the weights may ignore an error with the same sign in each
        error *= np.random.default_rng(0).choice([-1, 1], z.shape)
    bounds = np.maximum(np.abs(system.maps.inverse(z + error) - w), np.abs(system.maps.inverse(z - error) - w))
    return np.nan_to_num(bounds.reshape(len(w), -1).max(axis=1), nan=np.inf)
