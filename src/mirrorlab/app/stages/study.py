"""Run one of the studies in conf/studies/."""

from importlib import import_module
from pathlib import Path
from typing import Any

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.potentials import build
from mirrorlab.app.tracking import Tracker
from mirrorlab.app.version import code_version
from mirrorlab.errors import validated
from mirrorlab.files import read_model, write_model
from mirrorlab.findings import StudyJob, study_result


def run(paths: PipelinePaths, name: str) -> None:
    run_job(read_model(paths.config(f"study-{name}"), StudyJob[Any]), paths.study(name))


def run_job(job: StudyJob[Any], file: Path) -> None:
    """Run a study, store its result in `file`, log its runs to MLflow and print its verdicts."""
    study = import_module(f"mirrorlab.studies.{job.name}")
    potentials = {name: build(settings) for name, settings in job.potentials.items()}
    findings = study.run(validated(study.Settings, job.settings), potentials, job.seeds)
    result = study_result(job, findings, code_version())
    write_model(file, result, indent=None)

    tracker = Tracker(job.name)
    for one in result.runs:
        with tracker.run(one.name, {"study": result.config.settings, "seeds": job.seeds, **one.params}, {}) as tracked:
            tracked.log_curve(one.curve, "step")
            tracked.finish(one.status, one.reason, one.metrics)

    claims = result.claims
    tally = f", {sum(claim.holds for claim in claims)} of {len(claims)} claims hold" if claims else ""
    print(f"{job.name}: {len(result.runs)} runs{tally} -> {file}")
    for claim in claims:
        if not claim.holds:
            print(f"  {claim}")
