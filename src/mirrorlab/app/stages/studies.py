"""Run the chosen studies side by side, and keep the results of those whose settings and code are unchanged.

They are one stage because DVC runs one stage at a time, and can't make a stage for each file of a folder.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import joblib

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.stages import run_stage
from mirrorlab.files import read_model, write_text
from mirrorlab.own_code import short_hash


@dataclass(frozen=True)
class StudiesJob:
    fingerprints: dict[str, str]  # by study, a hash of its settings and its code


def run(paths: PipelinePaths) -> None:
    fingerprints = read_model(paths.config("studies"), StudiesJob).fingerprints
    current = [name for name in fingerprints if _is_current(paths.study(name), fingerprints[name])]
    kept = {file for name in current for file in (paths.study(name), _stamp_file(paths.study(name)))}
    paths.studies.mkdir(parents=True, exist_ok=True)
    if "DVC_STAGE" in os.environ and kept == set(paths.studies.iterdir()) and len(current) == len(fingerprints):
        current, kept = [], set()  # with nothing changed, DVC runs a stage only under --force
    for path in set(paths.studies.iterdir()) - kept:  # as DVC does with the outputs of other stages
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if current:
        print(f"Unchanged: {', '.join(current)}", flush=True)
    if waiting := [name for name in fingerprints if name not in current]:
        workers = joblib.Parallel(min(len(waiting), joblib.cpu_count(only_physical_cores=True)), batch_size=1)
        workers(joblib.delayed(_run_study)(paths, name, fingerprints[name]) for name in waiting)


def _run_study(paths: PipelinePaths, name: str, fingerprint: str) -> None:
    run_stage(paths, "study", name)
    write_text(_stamp_file(paths.study(name)), _stamp(paths.study(name), fingerprint))


def _is_current(result: Path, fingerprint: str) -> bool:
    try:
        return _stamp_file(result).read_text(encoding="utf-8") == _stamp(result, fingerprint)
    except FileNotFoundError:
        return False


def _stamp(result: Path, fingerprint: str) -> str:
    """A hash of a result and its fingerprint, which no longer matches once either has changed."""
    return short_hash(fingerprint.encode(), result.read_bytes())


def _stamp_file(result: Path) -> Path:
    return result.with_name(f".{result.stem}.stamp")
