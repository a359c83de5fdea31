"""The linear sweep (4 potentials × 5 ratios) beside a plain NumPy loop."""

from benchmarks import textbook
from benchmarks.timing import POTENTIALS, race, show
from mirrorlab import PNorm
from mirrorlab.app.config import compose
from mirrorlab.linear.problems import Design
from mirrorlab.studies.linear_sweep import Protocol, run_sweep


def measure(weights: int, iterations: int) -> list[str]:
    """The published ratios and rates, at another size if `weights` is not 1000."""
    rates = {name: compose([f"potential={name}"]).potential.linear_rates for name in POTENTIALS}
    problems = [Design(weights).draw(max(n * weights // 1000, 1), seed=0) for n in rates["l2"]]
    factor = min(1, 1000 / weights)  # the curvature grows with the number of samples

    def ours() -> None:
        for name, q in POTENTIALS.items():
            run_sweep(problems, PNorm(q), list(rates[name].values()), Protocol(iterations, rate_factor=factor), 0)

    def plain() -> None:
        for name, q in POTENTIALS.items():
            for problem, schedule in zip(problems, rates[name].values(), strict=True):
                textbook.linear_run(problem, q, factor * schedule.rate / q, schedule.decay, iterations)

    times = race({"plain": plain, "ours": ours}, rounds=3)
    cells = [f"{times['plain']:.2f}", f"{times['ours']:.2f}", f"{times['plain'] / times['ours']:.1f}×"]
    return [f"{weights:,}", f"{iterations:,}", *cells]


if __name__ == "__main__":
    rows = [measure(200, 10_000), measure(1000, 10_000), measure(3000, 500)]
    show("Linear sweep", ["Weights", "Iterations", "NumPy loop (s)", "mirrorlab (s)", "Speed-up"], rows, "cpu")
