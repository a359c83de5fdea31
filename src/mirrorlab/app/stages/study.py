"""Run one of the studies in conf/studies/."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from mirrorlab.app.paths import Layout
from mirrorlab.app.potential_config import build
from mirrorlab.app.tracking import Tracker
from mirrorlab.app.version import code_version
from mirrorlab.files import Record, read_json, write_json


def run(layout: Layout, name: str) -> None:
    run_job(read_json(layout.config(f"study-{name}")), layout.results / "studies" / f"{name}.json")


def run_job(job: Record, file: Path) -> None:
    name, seeds = job["name"], job["seeds"]
    study = import_module(f"mirrorlab.studies.{name}")
    potentials = {key: build(plain) for key, plain in job["potentials"].items()}
    findings = asdict(study.run(study.Settings(**job["settings"]), potentials, seeds))
    write_json(file, {"config": job, "code_version": code_version(), **findings}, indent=None)

    tracker = Tracker(name)
    for one in findings["runs"]:
        with tracker.run(one["name"], {"study": job["settings"], "seeds": seeds, **one["params"]}, {}) as tracked:
            tracked.log_curve(one["curve"], "step")
            tracked.end(one)
    claims = findings["claims"]
    tally = f", {sum(claim['holds'] for claim in claims)} of {len(claims)} claims hold" if claims else ""
    print(f"{name}: {len(findings['runs'])} runs{tally} -> {file}")
    for claim in claims:
        if not claim["holds"]:
            print(f"  fails: {claim['claim']} (measured {claim['measured']}, tolerance {claim['tolerance']:g})")
