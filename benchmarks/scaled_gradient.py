"""The scaled gradient method, beside a plain NumPy loop that runs to 1e-8 and beside the closed form itself."""

import numpy as np
from scipy import linalg

from benchmarks.timing import race, show
from mirrorlab.linear.scaled_gradient import scaled_gradient
from mirrorlab.studies.scaled_gradient import Settings, draw
from mirrorlab.studies.scaled_gradient.convergence import closed_form


def plain_loop(A: np.ndarray, b: np.ndarray, H: np.ndarray, limit: np.ndarray) -> None:
    """It is told the limit, so that it stops as early as it can."""
    directions = linalg.cho_solve(linalg.cho_factor(H), A.T)
    directions /= linalg.eigvalsh(A @ directions)[-1]
    x = np.zeros(len(H))
    while np.linalg.norm(x - limit) > 1e-8 * np.linalg.norm(limit):
        for _ in range(20):
            x -= directions @ (A @ x - b)


def measure(samples: int, weights: int, condition: float) -> list[str]:
    problem = draw(Settings(weights, samples, [condition], 0.01, 0), seed=100)
    A, b, H, zero = problem.A, problem.A @ problem.planted, problem.scaling(condition, "full"), np.zeros(weights)
    limit = closed_form(A, b, H, zero)
    contenders = {
        "plain": lambda: plain_loop(A, b, H, limit),
        "formula": lambda: closed_form(A, b, H, zero),
        "ours": lambda: scaled_gradient(A, b, H),
    }
    times = race(contenders, rounds=3)
    return [f"{samples} × {weights}", f"{condition:,.0f}", *(f"{1000 * time:,.1f}" for time in times.values())]


if __name__ == "__main__":
    rows = [measure(50, 100, 100), measure(50, 100, 1e6), measure(100, 1000, 1e6), measure(500, 2000, 1e6)]
    header = ["A", "Condition of a full H", "NumPy loop (ms)", "Closed form alone (ms)", "mirrorlab (ms)"]
    show("Scaled gradient", header, rows, "cpu")
