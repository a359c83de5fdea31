"""Run one potential's cells of the linear studies."""

from dataclasses import asdict

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.potentials import build
from mirrorlab.app.tracking import Tracker
from mirrorlab.app.version import code_version
from mirrorlab.files import read_arrays, read_model, write_model
from mirrorlab.linear.problems import Problem
from mirrorlab.studies.linear_sweep import Sweep, SweepJob, run_sweep


def run(paths: PipelinePaths, name: str) -> None:
    job = read_model(paths.config(f"linear-{name}"), SweepJob)
    problems = [Problem(**read_arrays(paths.problem(n))) for n in job.synthetic.samples]
    cells = run_sweep(problems, build(job.potential), job.schedules, job.linear, job.seed)
    write_model(paths.linear(name), Sweep(job, code_version(), cells), indent=None)

    tracker = Tracker("linear")
    shared = {"potential": job.potential.model_dump(), "synthetic": asdict(job.synthetic), "linear": asdict(job.linear)}
    for cell in cells:
        title = f"{job.potential.run_name()} n={cell.samples}"
        own = {"seed": job.seed, "samples": cell.samples, "ratio": cell.ratio, "lr": cell.lr, "decay": cell.decay}
        with tracker.run(title, shared | own, {"potential": name, "data_hash": cell.data_hash}) as tracked:
            tracked.log_curve([asdict(point) for point in cell.curve], "iteration")
            tracked.finish(cell.status, cell.reason, cell.metrics)
        print(f"{title}: {cell.status} ({cell.reason})")
