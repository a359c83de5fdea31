"""The largest margin at q = 2, by guessing which samples lie on it.

For a given guess the equations are linear. Correcting every wrong sample at once may cycle, but with more features
than samples it seldom needs ten rounds, and is then several times faster than the interior-point method.
"""

import math

import numpy as np

from mirrorlab.linear._numerics.newton_system import NewtonSolver
from mirrorlab.linear.classification.margin_problem import TOLERANCE, MarginProblem, Outcome, PrimalDual

_ROUNDS = 20
# The accuracy of an iterative solve, while the guess keeps changing.
_ROUGH = 0.03


def active_set(problem: MarginProblem, max_iter: int) -> Outcome | None:
    """None if the problem does not suit the method, or the guesses don't settle."""
    y, E, system = problem.y, problem.E, problem.system
    if not problem.maps.psi.euclidean or len(system.in_border):
        return None
    w, b, alpha, scores = np.zeros(problem.maps.shape), np.zeros(E.shape[1]), np.zeros(len(y)), np.zeros(len(y))
    active, accuracy, errors = np.ones(len(y), bool), _ROUGH, [math.inf] * 3
    for rounds in range(1, min(_ROUNDS, max_iter) + 1):
        # A sample that is not active gets so large a ridge that its multiplier stays 0.
        solver = NewtonSolver(system, problem.maps.tangent(w), np.where(active, problem.ridge, 1e150), accuracy)
        change, _, db = solver.solve(y * (problem.at - scores) * active)
        alpha, b = alpha + y * change * active, b + db
        kept = alpha > 0
        alpha = np.where(kept, alpha, 0)
        alpha -= y * kept * (E @ ((y * alpha) @ E / (kept @ E)))  # the classes must weigh the same again
        w = system.transposed @ (y * alpha)
        scores = problem.scores(point := PrimalDual(w, w, b, alpha, alpha))
        if (error := problem.error(point, scores)) <= 10 * TOLERANCE and alpha.min() >= 0:
            return Outcome(point._replace(surplus=scores - problem.at), error, rounds)
        if not error < max(errors[-3:]):
            return None
        errors.append(error)
        active, last_guess = kept | (scores < problem.at), active
        accuracy = _ROUGH if (active != last_guess).any() else max(TOLERANCE / error, 1e-6)
    return None
