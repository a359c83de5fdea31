"""The weights that rounding error in z hides.

At q = 20, a weight a tenth the size of the largest has a dual 10⁻¹⁹ the size, which is lost when rows are added
up. The large weights are right all the same, and so is the small ones' joint contribution to Xw. Usually that
fixes each of them. Where it does not, they are the limit of a system of their own, in which they are large.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from mirrorlab.linear._numerics.arrays import Vector, norm
from mirrorlab.linear._numerics.features import column_sizes, stored, typical
from mirrorlab.linear._numerics.rowspace import EMPTY
from mirrorlab.linear._numerics.sparse_rows import of_independent_columns
from mirrorlab.linear._numerics.system import NEAR_LIMIT, Iterate, System
from mirrorlab.potentials import Spectral

# The error in w that rounding may cause at each scale, and the rounding in z, both relative to the largest.
_NEGLIGIBLE, _ROUNDING = 4e-9, 1e-14

Method = Callable[[System], Iterate]
"""Runs a solver on a system."""


def resolve_small_weights(system: System, point: Iterate, method: Method) -> Iterate | None:
    """The limit, from a point that fits. None if the point does not fit, or float64 can't locate the limit."""
    if not system.fits(point):
        return None
    if system.maps.psi.euclidean:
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


def _resolve(system: System, point: Iterate, method: Method, allowed: float, free: NDArray[np.bool_]) -> Iterate | None:
    """Only the `free` features are still in doubt."""
    doubts = _doubts(system, point)
    if norm(doubts) <= allowed:
        return point
    order = np.argsort(doubts)
    hidden = np.zeros_like(free)
    hidden[order] = ~(np.cumsum(np.square(doubts[order] / allowed)) <= 1)
    tolerable = NEAR_LIMIT / _NEGLIGIBLE * allowed
    if rows := of_independent_columns(system.X, hidden):
        # These weights make up for the errors of the others, which small columns magnify.
        signs = np.random.default_rng(0).choice([-1, 1], len(doubts))
        inherited = rows.shortest(rows.target(system.X @ np.where(hidden, 0, signs * doubts)))
        return point if norm(np.minimum(np.abs(inherited), doubts[hidden])) <= tolerable else None
    if hidden.sum() < free.sum() and not isinstance(system.maps.psi, Spectral):  # it couples all the features
        part = system.restricted(hidden.astype(float), point.w)
        found = method(part)
        fitted = norm(part.rows.shortest(part.residual(found.w))) <= allowed
        if fitted and (limit := _resolve(part, found, method, allowed, hidden)) is not None:
            w, z = (np.where(hidden, new.T, old.T).T for new, old in zip(limit[:2], point[:2], strict=True))
            return Iterate(w, z)
    return point if norm(doubts) <= tolerable else None


def _doubts(system: System, point: Iterate) -> Vector:
    """How far each feature's weights could move, given the error in z."""
    w, z, _ = point
    moved, rows, sizes = z - system.z0, system.rows, column_sizes(stored(system.X))
    shares = np.where(sizes > EMPTY * typical(sizes), np.minimum(sizes / typical(sizes), 1), 0)
    # Taking off a combination of X's own rows first shows the rounding in the basis too.
    stray = np.abs(rows.outside(moved - system.X.T @ rows.multipliers(moved)))
    error = stray + (stray.max() + _ROUNDING * np.abs(moved).max()) * (np.ones_like(z).T * shares).T
    error *= np.random.default_rng(0).choice([-1, 1], z.shape)  # a potential that couples weights may ignore a pattern
    doubts = np.maximum(np.abs(system.maps.inverse(z + error) - w), np.abs(system.maps.inverse(z - error) - w))
    return np.nan_to_num(doubts.reshape(len(w), -1).max(axis=1), nan=np.inf)
