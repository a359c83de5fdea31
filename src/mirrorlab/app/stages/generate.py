"""Draw the synthetic data sets. Every potential gets the same data and the same start."""

from dataclasses import dataclass

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.files import read_model, write_arrays
from mirrorlab.linear.problems import Design


@dataclass(frozen=True)
class SyntheticJob:
    synthetic: Design
    seed: int


def run(paths: PipelinePaths) -> None:
    job = read_model(paths.config("generate"), SyntheticJob)
    for samples in job.synthetic.samples:
        write_arrays(paths.problem(samples), job.synthetic.draw(samples, job.seed)._asdict())
