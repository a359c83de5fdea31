"""The limit that the theorem names, by Newton's method on the conditions that define it."""

import math
from collections.abc import Iterator

import numpy as np

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Vector, dot, norm, numerics
from mirrorlab.linear._numerics.features import as_data, stored
from mirrorlab.linear._numerics.line_search import line_minimum
from mirrorlab.linear._numerics.steps import Iterate
from mirrorlab.linear.regression.small_weights import resolve_small_weights
from mirrorlab.linear.regression.system import TOLERANCE, System
from mirrorlab.linear.results import Solution
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import PNorm, Potential

Iterates = Iterator[tuple[Vector, Vector, float]]
"""Each w, its z, and its relative error in the condition that the method does not keep exact."""

_PATIENCE = 100


def project(
    X: Array, y: Array, psi: Potential, w0: Array | None = None, *, tol: float = TOLERANCE, max_iter: int = 1000
) -> Solution:
    """argmin D_ψ(w, w₀) subject to Xw = y, with its feasibility and optimality residuals.

    If no w fits, it is the least-squares fit nearest w₀, with the status "inconsistent".

    Args:
        X: n samples by m features, as a NumPy array, a SciPy sparse matrix or a tensor. A tensor gives tensors.
        y: n targets, or a column of them for each of k outputs, which makes w an m × k matrix.
        psi: any potential.
        w0: the start. None is argmin ψ, which makes the answer the fit of least ψ.
        tol: the relative residual to reach.
        max_iter: the most Newton steps.

    >>> from mirrorlab import PNorm
    >>> project([[1.0, 4.0]], [9.0], PNorm(3)).w.round(6)
    array([1., 2.])
    """
    require(max_iter >= 1, "max_iter", max_iter, "at least 1")
    data = as_data(X, y, 1, 2)
    with numerics(stored(data[0]).size):
        system = System(*data, psi, w0, tol)
        found = _project(system, max_iter, X)
        if found.status == STOPPED_SHORT and system.aim_inside_domain():
            return _project(system, max_iter, X)
        return found


def _project(system: System, max_iter: int, like: Array) -> Solution:
    points, counts = zip(*(_newton(part, max_iter) for part in system.outputs()), strict=True)
    point, steps = system.join(list(points)), max(counts)
    limit = resolve_small_weights(system, point, lambda part: _newton(part, max_iter)[0])
    ending = f"max_iter = {max_iter} was reached" if steps == max_iter else "Newton's method stalled"
    return system.conclude(limit or point, limit, steps, ending, like)


def _newton(system: System, max_iter: int) -> tuple[Iterate, int]:
    """Newton's method needs a smooth function. Above q = 2 that is ψ, and for most other potentials its conjugate."""
    psi = system.maps.psi
    methods = [_on_weights, _on_multipliers] if isinstance(psi, PNorm) and psi.q > 2 else [_on_multipliers, _on_weights]
    best, steps = (system.w0, system.z0, system.gap(system.residual(system.w0), system.w0)), 0
    for method in methods:
        iterates, least, idle = method(system), math.inf, 0
        while best[2] > system.tolerance and steps < max_iter and idle < _PATIENCE and (point := next(iterates, None)):
            steps, idle = steps + 1, 0 if point[2] < least else idle + 1
            least, best = min(least, point[2]), point if point[2] <= best[2] else best
    return Iterate(best[0], best[1]), steps


def _on_multipliers(system: System) -> Iterates:
    """Minimize ψ*(z₀ + Qᵀu) − target·u over u. Every iterate is optimal, and the last is feasible."""
    maps, rows, w, z = system.maps, system.rows, system.w0, system.z0
    residual, solve = system.residual(w), None
    while True:
        step = residual if solve is None else solve(residual)
        move, size = rows.basis.T @ step, norm(step)
        # The change of w on the line of `move` that would fit along `step`.
        wanted = dot(step / size, residual) * (move / norm(move)) * np.divide(size, norm(move))
        guess = np.divide(norm(maps.mirror(w + wanted) - z), norm(move)) if solve is None else 1.0
        if not (found := line_minimum(maps.inverse, z, w, move, wanted, guess)):
            return
        length, (z, w) = found
        residual = system.residual(w)
        yield w, z, system.gap(residual, w)
        # The Hessian vanishes wherever weights are zero, so it is damped, less and less as the residual falls.
        solve = rows.newton_solver(maps.tangent(z), 0.1 * norm(residual) / max(norm(z - system.z0), length * size))


def _on_weights(system: System) -> Iterates:
    """Minimize ψ(w) − z₀·w over the fits. Every iterate is feasible, and the last is optimal."""
    maps, rows = system.maps, system.rows
    w = system.w0 + rows.shortest(system.residual(system.w0))
    damping, stride = math.inf, float(len(system.target) < len(w))
    while True:
        w = w + rows.shortest(system.residual(w))
        z = maps.mirror(w)
        gradient = rows.outside(z - system.z0)
        error = norm(gradient) / (max(norm(z), norm(system.z0)) or 1.0)
        if not math.isfinite(error):
            return
        # A few huge duals can hide the error of the others, so the weights must have come to rest as well.
        yield w, z, max(error, min(stride * 1e-3, 2 * system.tolerance))
        size = norm(w) or norm(system.w0)
        # ψ is flat near a zero weight, so the Hessian is damped, less and less as the gradient vanishes.
        curvature = maps.tangent(z, 0.1 * min(norm(gradient), damping) / size)
        if (solve := rows.newton_solver(curvature)) is None:
            return
        reduced = gradient - rows.basis.T @ solve(rows.basis @ curvature.times(gradient))
        move = rows.outside(-curvature.times(reduced))
        if not (found := line_minimum(maps.mirror, w, z, move, -gradient)):
            yield w, z, error
            return
        length, (w, _) = found
        damping, stride = float(dot(-move / norm(move), gradient)), length * norm(move) / size
