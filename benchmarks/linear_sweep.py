"""Sweeps of linear runs at given rates, beside JAX with its compile time left out."""

import sys
from functools import partial

import numpy as np

from benchmarks.linear_peers import jax_samples, jaxopt_descent
from benchmarks.timing import POTENTIALS, race, show
from mirrorlab import PNorm
from mirrorlab.app.potentials import compose_potential
from mirrorlab.linear import descend
from mirrorlab.linear.problems import Design


def published(weights: int, iterations: int) -> list[str]:
    """The 20 published cells, with the same ratios at another size if `weights` is not 1000."""
    factor = min(1, 1000 / weights)  # the curvature grows with the number of samples
    problems = {n: Design(weights).draw(max(n * weights // 1000, 1), seed=0) for n in Design().samples}
    cells = [
        (problems[n], PNorm(q), factor * schedule.rate / q, schedule.decay)
        for name, q in POTENTIALS.items()
        for n, schedule in compose_potential(name).linear_rates.items()
    ]
    peers = [partial(jaxopt_descent(problem, psi.q, decay, iterations), rate) for problem, psi, rate, decay in cells]
    apart = [cells[first : first + len(problems)] for first in range(0, len(cells), len(problems))]
    ends = {}
    contenders = {
        "jaxopt": lambda: ends.update(jaxopt=[peer() for peer in peers]),
        "together": lambda: ends.update(ours=descend(*zip(*cells, strict=True), iterations)),
        "apart": lambda: [descend(*zip(*some, strict=True), iterations) for some in apart],
    }
    peer, *ours = race(contenders, rounds=1 if iterations * weights >= 10**7 else 3).values()
    for (_, psi, *_), theirs, curve in zip(cells, ends["jaxopt"], ends["ours"], strict=True):
        # Above q = 2 the iterates can be chaotic.
        assert psi.q > 2 or np.linalg.norm(curve.w - theirs) <= 1e-6 * np.linalg.norm(theirs)
    return [f"{weights:,}", f"{iterations:,}", f"{peer:.2f}", *(f"{time:.2f} ({peer / time:.1f}×)" for time in ours)]


def per_sample(q: float, runs: int, steps: int = 10_000) -> list[str]:
    problem, rate = Design().draw(100, seed=0), 0.01 / q if q < 10 else 1e-5
    chosen = np.random.default_rng(0).integers(100, size=(runs, steps))
    contenders = {
        "scan": jax_samples(problem, q, rate, chosen, vmap=False),
        "vmap": jax_samples(problem, q, rate, chosen, vmap=True),
        "ours": lambda: descend([problem] * runs, PNorm(q), [rate] * runs, [1.0] * runs, steps, 1, range(runs)),
    }
    scan, vmap, ours = (1e6 * time / steps / runs for time in race(contenders, rounds=1).values())
    return [
        f"{q:g}",
        str(runs),
        f"{scan:.1f}",
        f"{vmap:.1f}",
        f"{ours:.1f}",
        *(f"{peer / ours:.1f}×" for peer in (scan, vmap)),
    ]


if __name__ == "__main__":
    if "per-sample" not in sys.argv:
        rows = [published(200, 10_000), published(1000, 10_000), published(2000, 300)]
        header = ["Weights", "Iterations", "jaxopt (s)", "One batch (s)", "A batch a potential (s)"]
        show("The 20 published cells", header, rows, "cpu")
    if "published" not in sys.argv:
        rows = [per_sample(q, runs) for q in (1.1, 10) for runs in (1, 4, 16, 64)]
        header = ["q", "Runs", "scan (µs a step)", "scan under vmap", "mirrorlab", "Against scan", "Against vmap"]
        show("Per-sample runs", header, rows, "cpu")
