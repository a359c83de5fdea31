"""Runs a study from its own file in conf/studies/, and presents it as the report would."""

import io
from importlib import import_module

from mirrorlab.app.config.studies import study_job, with_study_files
from mirrorlab.app.potentials import build
from mirrorlab.findings import StudyResult, Verdict, study_result
from mirrorlab.report.parts import Plate, Slider, Table


def job_of(name, **changes):
    return study_job(name, with_study_files({name: changes})[name], seed=0)


def settings_of(name, **changes):
    return job_of(name, **changes).settings


def stored_result(name, potentials=(), repeats=1, **changes):
    """As its section gets it, after the round trip through JSON."""
    job = job_of(name, potentials=list(potentials), repeats=repeats, **changes)
    study, built = import_module(f"mirrorlab.studies.{name}"), {k: build(v) for k, v in job.potentials.items()}
    result = study_result(job, study.run(job.settings, built, job.seeds), "test")
    return StudyResult[study.Settings, study.Data].model_validate_json(result.model_dump_json())


def drawn_section(result):
    section = import_module(f"mirrorlab.studies.{result.config.name}.section").section(result)
    for part in section.parts:
        if isinstance(part, Plate):
            part.figure.savefig(io.BytesIO(), format="png", dpi=30)
        elif isinstance(part, Slider):
            part.frames[-1][1].savefig(io.BytesIO(), format="png", dpi=30)
        elif isinstance(part, Table):
            assert part.note
            assert all(len(row) == len(part.header) for row in part.rows)
    return section


def failed(result, kind=None):
    return [claim.claim for claim in result.claims if claim.verdict == Verdict.FAILS and kind in (None, claim.kind)]


def verdicts(result):
    return [claim.holds for claim in result.claims]
