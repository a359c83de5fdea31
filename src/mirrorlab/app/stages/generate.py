"""Draw the synthetic data sets. Every potential gets the same data and the same start."""

from mirrorlab.app.paths import Layout
from mirrorlab.files import read_json, write_arrays
from mirrorlab.linear.problems import Design


def run(layout: Layout) -> None:
    config = read_json(layout.config("generate"))
    design = Design(**config["synthetic"])
    for samples in design.samples:
        write_arrays(layout.problem(samples), design.draw(samples, config["seed"])._asdict())
