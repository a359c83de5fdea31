"""Draw the synthetic data sets. Every potential gets the same data and the same start."""

from dataclasses import dataclass

from mirrorlab.app.paths import Layout
from mirrorlab.files import read_model, write_arrays
from mirrorlab.linear.problems import Design


@dataclass(frozen=True)
class SyntheticJob:
    synthetic: Design
    seed: int


def run(layout: Layout) -> None:
    job = read_model(layout.config("generate"), SyntheticJob)
    for samples in job.synthetic.samples:
        write_arrays(layout.problem(samples), job.synthetic.draw(samples, job.seed)._asdict())
