"""The largest margin under any potential, by Mehrotra's primal-dual interior-point method.

Each iteration takes a Newton step towards equal products αᵢsᵢ of the samples' multipliers and surpluses, at a level
that keeps falling. The number of iterations hardly depends on the number of samples.
"""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mirrorlab.linear._numerics.arrays import Vector, dot, norm
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.maps import ROUNDING, Maps
from mirrorlab.linear._numerics.newton_system import NewtonSolver
from mirrorlab.linear.classification.margin_problem import TOLERANCE, MarginProblem, Outcome, PrimalDual

# Near the answer, the run gives up after this many steps that come no nearer.
_PATIENCE = 15


def interior_point(problem: MarginProblem, max_iter: int) -> Outcome:
    if not (problem.ridge or problem.maps.psi.euclidean):
        # Samples that no weights at all separate show it soonest under the easiest ψ.
        for done, (point, scores) in enumerate(islice(_iterates(problem.euclidean), max_iter)):
            if scores.min() > 0:
                break
            if problem.euclidean.overlaps(point.alpha):
                return Outcome(None, math.inf, done)
    best, least, idle, last = None, math.inf, 0, np.zeros(problem.maps.shape)
    for done, (point, scores) in enumerate(_iterates(problem)):
        if problem.overlaps(point.alpha):
            break
        if (error := problem.error(point, scores)) <= max(least, TOLERANCE):
            best, least, idle = point, error, 0 if error < least / 2 else idle
        # Where a sample is on the margin with no weight on it, w settles only as the root of the error.
        finished = error <= TOLERANCE and norm(point.w - last) <= 1e-7 * norm(point.w)
        if finished or done == max_iter or (least < 1e-3 and idle > _PATIENCE) or math.isnan(error):
            return Outcome(best or point, least, done)
        last, idle = point.w, idle + 1
    return Outcome(None, math.inf, done)


def _iterates(problem: MarginProblem) -> Iterator[tuple[PrimalDual, Vector]]:
    """Each point, with its scores."""
    point = _start(problem)
    predicted = point.w
    while True:
        yield point, (scores := problem.scores(point))
        if point.alpha @ scores < point.alpha.sum() * problem.at / 2:
            point = _rescaled(problem, point)
            predicted, scores = point.w, problem.scores(point)
        point, predicted = _step(problem, point, scores, predicted)


def _start(problem: MarginProblem) -> PrimalDual:
    X, y, E, alpha = problem.X, problem.y, problem.E, np.ones(len(problem.y))
    for members in E.T > 0:  # an intercept needs the classes to weigh the same
        for label in (-1, 1):
            alpha[members & (y == label)] /= np.sum(y[members] == label)
    alpha /= np.abs(X.T @ (y * alpha)).max() or 1.0
    z = X.T @ (y * alpha)
    point = _rescaled(problem, PrimalDual(problem.maps.inverse(z), z, np.zeros(E.shape[1]), alpha, alpha))
    scores = problem.scores(point := point._replace(b=-(X @ point.w) @ E / E.sum(axis=0)))
    return point._replace(surplus=scores - scores.min() + problem.at)


def _rescaled(problem: MarginProblem, point: PrimalDual) -> PrimalDual:
    """With α times the factor that makes the mean score under it `at`, as it is at the answer.

    Newton's method alone would need many steps to grow α by the factors that a narrow margin asks for.
    """
    shares, signed_mean = point.alpha / point.alpha.sum(), point.z / point.alpha.sum()
    origin = dot(signed_mean, problem.maps.inverse(0 * signed_mean))

    def progress(factor: float) -> tuple[float, PrimalDual]:
        z, alpha = factor * point.z, factor * point.alpha
        w = problem.maps.inverse(z)
        reached = dot(signed_mean, w) - origin + problem.ridge * shares @ alpha
        return float(reached / (problem.at - origin)), point._replace(w=w, z=z, alpha=alpha)

    if not (origin < problem.at and (found := search(progress, 1.0))):
        return point
    scaled = found[1]._replace(b=point.b * (norm(found[1].w) / (norm(point.w) or 1.0)))
    return scaled._replace(surplus=point.surplus * (norm(problem.scores(scaled)) / (norm(problem.scores(point)) or 1)))


def _step(problem: MarginProblem, point: PrimalDual, scores: Vector, predicted: Vector) -> tuple[PrimalDual, Vector]:
    """The next point, and the weights at which a whole step would have landed if the mirror map were straight."""
    (w, z, b, alpha, surplus), y, maps = point, problem.y, problem.maps
    # The last term damps the step where the samples on the margin are dependent. It does not move the answer.
    diagonal = problem.ridge + surplus / alpha + 1e-9 * problem.at / alpha.max()
    curvature = maps.secant(w, z, w if problem.steep else predicted, ROUNDING * float(np.abs(z).max()))
    solver, drift = NewtonSolver(problem.system, curvature, diagonal), problem.drift(point)
    shortfall, total, gap = problem.at - scores, alpha.sum(), dot(alpha, surplus)

    def direction(wanted_surplus: Vector) -> tuple[Vector, Vector, Vector, Vector]:
        found = solver.solve(y * (shortfall + wanted_surplus), drift)
        return y * found.v, wanted_surplus - surplus - surplus / alpha * y * found.v, found.z, found.b

    # The predictor aims at products of 0. How far it gets sets the level that the corrector aims at.
    d_alpha, d_surplus, *_ = direction(np.zeros_like(alpha))
    length = min(_step_to_boundary(alpha, d_alpha), _step_to_boundary(surplus, d_surplus), 1)
    fall = min(dot(alpha + length * d_alpha, surplus + length * d_surplus) / gap, 1) ** 3
    # The products must not vanish before the errors that the map's curvature and rounding leave in the margins.
    fall = min(max(fall, (0.01 * np.ptp(shortfall + surplus) + 1e-13 * problem.at) * total / gap), 1)
    d_alpha, d_surplus, dz, db = direction((fall * gap / len(alpha) - length * d_alpha * d_surplus) / alpha)

    room = min(_step_to_boundary(alpha, d_alpha), _step_to_boundary(surplus, d_surplus))
    length, dw = min(room * (1 - min(max(fall, 1e-4), 0.01)), 1.0), curvature.times(dz)
    if problem.steep:
        landed = _onto_map(problem, w + length * dw, z + length * dz, total)
    else:
        length, moved = _shortened_step(maps, point, dw, dz, dot(d_alpha, diagonal * d_alpha), length)
        landed = moved, z + length * dz
    return PrimalDual(*landed, b + db, alpha + length * d_alpha, surplus + length * d_surplus), w + dw


def _onto_map(problem: MarginProblem, w: Vector, z: Vector, total: float) -> tuple[Vector, Vector]:
    """A straight step leaves the curve w = ψ.inverse(z). Each weight returns by the way that disturbs least.

    Moving w changes the margins, and moving z parts it from Σ αᵢyᵢxᵢ, where the α sum to `total`.
    """
    moved_w, moved_z, sizes = problem.maps.inverse(z), problem.maps.mirror(w), problem.sizes
    keep_w = np.abs(moved_z - z) / (sizes * total) < np.abs(moved_w - w) * sizes / problem.at
    return np.where(keep_w, w, moved_w), np.where(keep_w, moved_z, z)


def _shortened_step(
    maps: Maps, point: PrimalDual, dw: Vector, dz: Vector, stiffness: float, most: float
) -> tuple[float, Vector]:
    """The step's length, cut where the dual objective would rise again, and the weights there."""

    def progress(length: float) -> tuple[float, Vector]:
        moved = maps.inverse(point.z + length * dz)
        return float(np.divide(dot(dz, moved - point.w) + length * stiffness, dot(dz, dw) + stiffness)), moved

    reached, moved = progress(most)
    return (most, moved) if reached <= 1.3 else search(progress, most) or (0.0, point.w)


def _step_to_boundary(values: Vector, changes: Vector) -> float:
    """The length of a step at which the first of these positive values reaches 0."""
    return float(1 / max((-changes / values).max(), 1e-100))
