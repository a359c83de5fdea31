"""Projected gradient on the SVM's dual, beside a plain NumPy loop over the same iterations."""

import numpy as np

from benchmarks.timing import race, show
from mirrorlab.linear.svm import descend_dual
from mirrorlab.stats import log_spaced
from mirrorlab.studies.early_termination.trial import Settings, Split, draw

PENALTY = 1e-5


def plain_loop(problems: list[Split], iterations: int) -> list[np.ndarray]:
    """Every seed in one batch, through the low-rank factors of its Gram matrix."""
    signed = np.stack([problem.y[:, None] * problem.X for problem in problems])
    norms = np.linalg.norm(signed, 2, axis=(1, 2), keepdims=True)
    rows, rates, cap = signed / norms, norms**-2, 1 / (PENALTY * signed.shape[1])
    columns, a = rows.swapaxes(1, 2).copy(), np.zeros((*signed.shape[:2], 1))
    for _ in range(iterations):
        a -= rows @ (columns @ a)
        a += rates
        a.clip(0, cap, out=a)
    return list((a * signed).sum(axis=1))


def measure(seeds: int, samples: int, degree: int, iterations: int) -> list[str]:
    settings = Settings(samples, 2, 2, 0.35, degree, PENALTY, iterations, 10, [1])
    problems = [draw(settings, seed)[0] for seed in range(100, 100 + seeds)]
    recorded = log_spaced(iterations, 73)
    ends: dict[str, list[np.ndarray]] = {}

    def ours() -> None:
        ends["ours"] = [descend_dual(problem.X, problem.y, PENALTY, recorded).weights[-1] for problem in problems]

    times = race({"plain": lambda: ends.update(plain=plain_loop(problems, iterations)), "ours": ours}, rounds=1)
    gap = np.linalg.norm(np.subtract(ends["ours"], ends["plain"])) / np.linalg.norm(ends["plain"])
    cells = [f"{times['plain']:.2f}", f"{times['ours']:.2f}", f"{times['plain'] / times['ours']:.1f}×", f"{gap:.0e}"]
    return [str(seeds), str(samples), str(degree), f"{iterations:,}", *cells]


if __name__ == "__main__":
    sizes = [(10, 100, 6, 10**6), (1, 40, 6, 10**6), (1, 1000, 8, 10**6), (10, 100, 6, 10**4)]
    header = ["Seeds", "Samples", "Degree", "Iterations", "NumPy loop (s)", "mirrorlab (s)", "Speed-up", "Difference"]
    show("SVM", header, [measure(*size) for size in sizes], "cpu")
