"""Run one of the studies in conf/studies/."""

import math
import re
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from mirrorlab.app.config.potentials import build
from mirrorlab.app.paths import Layout
from mirrorlab.app.tracking import Tracker
from mirrorlab.app.version import code_version
from mirrorlab.files import Record, read_json, write_json


def run(layout: Layout, name: str) -> None:
    run_job(read_json(layout.config(f"study-{name}")), layout.study(name))


def run_job(job: Record, file: Path) -> None:
    name, seeds = job["name"], job["seeds"]
    study = import_module(f"mirrorlab.studies.{name}")
    potentials = {key: build(plain) for key, plain in job["potentials"].items()}
    findings = _plain(asdict(study.run(study.Settings(**job["settings"]), potentials, seeds)))
    write_json(file, {"config": job, "code_version": code_version(), **findings}, indent=None)

    tracker = Tracker(name)
    for one in findings["runs"]:
        config = {"study": job["settings"], "seeds": seeds, **_loggable(one["params"])}
        with tracker.run(one["name"], config, {}) as tracked:
            tracked.log_curve([_loggable(row) for row in one["curve"]], "step")
            tracked.end(one | {"metrics": _loggable(one["metrics"])})
    claims = findings["claims"]
    tally = f", {sum(claim['holds'] for claim in claims)} of {len(claims)} claims hold" if claims else ""
    print(f"{name}: {len(findings['runs'])} runs{tally} -> {file}")
    for claim in claims:
        if not claim["holds"]:
            measured = "nothing" if claim["measured"] is None else f"{claim['measured']:.3g}"
            print(f"  fails: {claim['claim']} (measured {measured}, tolerance {claim['tolerance']:g})")


def _plain(value: Any) -> Any:
    """As JSON holds it, so that an array, a tensor or a NaN among the findings does not cost the whole run."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _loggable(values: Record) -> Record:
    """MLflow refuses a whole run for one missing value, or one name such as "error (%)"."""
    return {re.sub(r"[^\w .-]", "_", str(key)): value for key, value in values.items() if value is not None}
