"""Matrix completion: the matrix with the known entries that has the least nuclear norm, or spectral potential."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Vector, dot, norm, numerics, same_kind
from mirrorlab.linear._numerics.gram import conjugate_gradients
from mirrorlab.linear.completion.low_rank import LowRankSearch
from mirrorlab.linear.completion.observed import Observed, as_observed
from mirrorlab.linear.completion.splitting import Round, rounds, shrink_spectral, soft_threshold
from mirrorlab.linear.results import CONVERGED, Solution
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import PNorm, Spectral
from mirrorlab.potentials.base import check_inverse

_DISTANCE = 100  # `converged` allows w to be this many tolerances from the limit


def complete(M: Array, psi: Spectral | None = None, *, tol: float = 1e-8, max_iter: int = 10_000) -> Solution:
    """argmin ψ(W) subject to W = M wherever M is known. By default ψ is the nuclear norm, the sum of singular values.

    For the nuclear norm, `w` has the known entries exactly and `optimality` is a relative duality gap. The proof
    is `z`, which is 0 at the missing entries and has no singular value above 1, so no completion has a norm below
    Σ z·M. For a potential, `z` and the two residuals are those of `project`.

    Args:
        M: an array or tensor with NaN for each missing entry, or a sparse matrix that stores just the known ones,
            zeros included. A tensor gives tensors.
        psi: a spectral potential, such as `Spectral(PNorm(1.1))`. The answer is then mirror descent's limit from 0.
        tol: the relative gap or residuals to reach.
        max_iter: the most singular value decompositions.

    >>> complete([[1.0, 2.0, 1.0], [2.0, 4.0, 2.0], [1.0, 2.0, float("nan")]]).w.round(4)[2]
    array([1., 2., 1.])
    """
    require(
        psi is None or isinstance(psi, Spectral), "psi", psi, "None or a spectral potential, as Spectral(PNorm(1.1))"
    )
    require(0 < tol < 1, "tol", tol, "above 0 and below 1")
    require(max_iter >= 1, "max_iter", max_iter, "at least 1")
    values, known = as_observed(M)
    wide = values.shape[0] < values.shape[1]
    observed = Observed(values.T.copy(), known.T.copy()) if wide else Observed(values, known)
    with numerics(values.size * min(values.shape)):
        if not values.any():
            found = Solution(values, values.copy(), CONVERGED, "every known entry is 0", 0.0, 0.0, 0)
        elif psi is None:
            found = _least_nuclear_norm(observed, tol, max_iter)
        else:
            found = _least_potential(observed, psi, tol, max_iter)
    w, z = (part if part.shape == values.shape else part.T.copy() for part in (found.w, found.z))
    return replace(found, w=same_kind(w, M), z=same_kind(z, M))


def _least_nuclear_norm(observed: Observed, tol: float, max_iter: int) -> Solution:
    unit = np.abs(observed.values).max()
    scaled = values, known = observed._replace(values=observed.values / unit)

    def solution(w: Vector, z: Vector, gap: float, iterations: int, status: str, reason: str) -> Solution:
        w, gap = unit * w, max(float(gap), 0.0)
        np.copyto(w, observed.values, where=known)
        return Solution(w, z, status, f"{reason} (duality gap {gap:.1e})", 0.0, gap, iterations)

    proof = LowRankSearch(scaled).run(tol)
    if proof and (gap := 1 - dot(proof.z, values) / proof.at_most) <= tol:
        reason = f"the least nuclear norm is at rank {proof.rank}"
        return solution(proof.w, proof.z, gap, proof.sweeps, CONVERGED, reason)

    for point in rounds(scaled, soft_threshold, norm(values) / math.sqrt(values.shape[1]), max_iter):
        z = known * point.z
        z /= np.linalg.norm(z, 2) or 1.0
        gap = 1 - dot(z, values) / np.linalg.norm(np.where(known, values, point.w), "nuc")
        if gap <= tol and point.moved <= _DISTANCE * tol:
            reason = f"reached the least nuclear norm in {point.iterations} iterations"
            return solution(point.w, z, gap, point.iterations, CONVERGED, reason)
    return solution(point.w, z, gap, point.iterations, STOPPED_SHORT, _shortfall(point, max_iter))


def _least_potential(observed: Observed, psi: Spectral, tol: float, max_iter: int) -> Solution:
    values, known = observed
    check_inverse(psi.potential, sizes := torch.linalg.svdvals(torch.from_numpy(values)))
    largest, weight = float(sizes[0]), float(sizes[0] / psi.potential.mirror(sizes[:1]))
    require(0 < weight < math.inf, "the norm of M", largest, f"within the range of {psi} in float64")
    for point in rounds(observed, partial(shrink_spectral, psi.potential), weight, max_iter):
        feasibility = norm(values - known * point.w) / norm(values)
        optimality = norm(~known * point.z) / norm(point.z)
        near = max(feasibility, optimality, point.moved / _DISTANCE) <= tol
        if near and _is_located(observed, psi, point, _DISTANCE * tol):
            status, reason = CONVERGED, f"reached the limit in {point.iterations} iterations"
            break
    else:
        status, reason = STOPPED_SHORT, _shortfall(point, max_iter)
    reason += f" (feasibility {feasibility:.1e}, optimality {optimality:.1e})"
    return Solution(point.w, point.z, status, reason, feasibility, optimality, point.iterations)


def _is_located(observed: Observed, psi: Spectral, point: Round, distance: float) -> bool:
    """Above q = 2, ψ is so flat along small singular values that small residuals can hide a large error in w.

    That error is a Newton step on the missing entries. Random signs make it try the directions that rounding hides too.
    """
    if not (isinstance(psi.potential, PNorm) and psi.potential.q > 2):
        return True
    q, missing, size = psi.potential.q, ~observed.known, norm(point.w)
    conjugate, w = Spectral(PNorm(q / (q - 1))), torch.from_numpy(point.w / size)

    def hessian(change: Vector) -> Vector:
        return missing * conjugate.curvature(w, torch.from_numpy(change)).numpy()

    z = conjugate.inverse(w).numpy()
    error = np.abs(z) + 1e-16 * norm(z)
    error *= missing * np.random.default_rng(0).choice([-1, 1], z.shape)
    step, left = conjugate_gradients(hessian, error, lambda residual: residual, 1000)
    return left is not None and norm(step) <= distance


def _shortfall(point: Round, max_iter: int) -> str:
    if point.iterations == max_iter:
        return f"max_iter = {max_iter} was reached"
    return "rounding error hides the limit"
