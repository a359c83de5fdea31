"""`solve` beside jaxopt at its best constant rate, `project` beside CVXPY, and both on a large system."""

import math
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.linear_peers import cvxpy_projection, jaxopt_descent
from benchmarks.timing import POTENTIALS, race, show
from mirrorlab import PNorm
from mirrorlab.linear import descend, project, solve
from mirrorlab.linear.problems import Design, Problem

NEAR, MOST_ITERATIONS = 1e-6, 30_000


def distance(w: np.ndarray, limit: np.ndarray) -> float:
    return float(np.linalg.norm(w - limit) / np.linalg.norm(limit))


def best_constant_rate(problem: Problem, psi: PNorm, limit: np.ndarray) -> tuple[float, int, float]:
    """The rate, on a grid of steps of 2^¼, that gets near soonest, its iterations, and the distance that it reaches."""

    def distances(rates: np.ndarray, iterations: int) -> np.ndarray:
        curves = descend([problem] * len(rates), psi, rates, [1.0] * len(rates), iterations)
        return np.array([math.inf if curve.diverged_at else distance(curve.w, limit) for curve in curves])

    coarse = 2.0 ** np.arange(-24, 2)
    rates = coarse[distances(coarse, 1000).argmin()] * 2 ** (np.arange(-6, 5) / 4)
    if not (reached := distances(rates, MOST_ITERATIONS)).min() <= NEAR:
        return rates[reached.argmin()], MOST_ITERATIONS, reached.min()
    rates, too_few, enough = rates[reached <= NEAR], 1, MOST_ITERATIONS
    while enough > 1.05 * too_few + 1:
        middle = math.ceil(math.sqrt(too_few * enough))
        if (near := distances(rates, middle) <= NEAR).any():
            rates, enough = rates[near], middle
        else:
            too_few = middle
    return rates[0], enough, NEAR


def to_the_limit(rows: str, q: float) -> list[str]:
    X, y, start = problem = Design(rows=rows).draw(100, seed=7)
    psi = PNorm(q)
    limit = project(X, y, psi, start).w
    rate, iterations, _ = best_constant_rate(problem, psi, limit)
    peer = partial(jaxopt_descent(problem, q, 1.0, iterations), rate)
    ours = partial(solve, X, y, psi, start, tol=NEAR / 10)  # both stop near the limit, not at it
    assert distance(ours().w, limit) <= NEAR
    theirs, mine = race({"jaxopt": peer, "solve": ours}, rounds=3 if iterations > 5000 else 15).values()
    left = distance(peer(), limit)
    ratio = f"{'' if left <= NEAR else 'over '}{theirs / mine:.{0 if theirs > 10 * mine else 1}f}×"
    cells = [f"{1e3 * theirs:.1f}", f"{left:.0e}", f"{1e3 * mine:.1f}", f"{distance(ours().w, limit):.0e}"]
    return [rows, f"{q:g}", *cells, ratio]


def exact(samples: int, weights: int, q: float) -> list[str]:
    X, y, _ = Design(weights).draw(samples, seed=7)
    ours = partial(project, X, y, PNorm(q))
    with warnings.catch_warnings(action="ignore"):
        theirs, mine = race({"cvxpy": partial(cvxpy_projection, X, y, q), "project": ours}, rounds=3).values()
    residual = max((found := ours()).feasibility, found.optimality)
    cells = [f"{1e3 * theirs:.0f}", f"{1e3 * mine:.1f}", f"{theirs / mine:.0f}×", f"{residual:.0e}"]
    return [f"{samples} × {weights:,}", f"{q:g}", *cells]


def cost(work: Callable[[], object], X: np.ndarray) -> tuple[Any, str]:
    """The result, with its time and the peak of array memory, X included, as a multiple of X."""
    tracemalloc.start()
    began = time.perf_counter()
    result = work()
    spent, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, f"{spent:.1f} s, {1 + peak / X.nbytes:.2f} X"


def large(q: float, samples: int = 1000, weights: int = 100_000) -> list[str]:
    X, y, _ = problem = Design(weights, [samples]).draw(samples, seed=7)
    (exact, first), (run, second) = (cost(partial(solver, X, y, PNorm(q)), X) for solver in (project, solve))
    _, third = cost(partial(descend, [problem], PNorm(q), [1e-6], [1.0], 20), X)
    assert exact.converged
    assert run.converged
    return [f"{q:g}", first, second, f"{distance(run.w, exact.w):.0e}", third]


if __name__ == "__main__":
    chosen, qs = sys.argv[1:] or ["solve", "project", "large"], list(POTENTIALS.values())
    if "solve" in chosen:
        header = ["Rows", "q", "jaxopt (ms)", "its distance", "solve (ms)", "its distance", "Speed-up"]
        show("To within 1e-6", header, [to_the_limit(rows, q) for rows in ("uniform", "gaussian") for q in qs], "cpu")
    if "project" in chosen:
        header = ["X", "q", "CVXPY (ms)", "project (ms)", "Speed-up", "Larger residual"]
        show("The exact limit", header, [exact(*shape, q) for shape in ((20, 200), (100, 1000)) for q in qs], "cpu")
    if "large" in chosen:
        header = ["q", "project", "solve", "Distance between them", "20 steps of a sweep"]
        show("1,000 × 100,000", header, [large(1.1), large(10)], "cpu")
