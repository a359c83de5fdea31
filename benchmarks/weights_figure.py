"""Draw docs/weights.png, the README's figure: the exact limit of mirror descent under each potential.

python -m benchmarks.weights_figure
"""

from pathlib import Path

import numpy as np

from mirrorlab import PNorm
from mirrorlab.linear import solve
from mirrorlab.linear.problems import Design
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.export import save_figure
from mirrorlab.studies.networks.results import PUBLISHED_EXPONENTS

if __name__ == "__main__":
    X, y, start = Design().draw(samples=100, seed=0)
    figure, [panels] = grid(1, len(PUBLISHED_EXPONENTS), 2.4)
    for panel, (name, q) in zip(panels, PUBLISHED_EXPONENTS.items(), strict=True):
        fit = solve(X, y, PNorm(q), start)
        if not fit.converged:
            raise SystemExit(f"{name} is not at its limit: {fit.reason}")
        print(f"{name}: {fit.reason}")
        panel.stairs(*np.histogram(fit.w, 61, np.abs(fit.w).max() * np.array([-1, 1])), fill=True, color=colour(name))
        panel.set(title=f"{name} (q = {q:g})", xlabel="weight")
        panel.locator_params(nbins=4)
    panels[0].set_ylabel("number of weights")
    save_figure(figure, Path("docs/weights.png"))
