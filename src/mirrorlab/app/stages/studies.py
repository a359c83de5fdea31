"""Run the chosen studies side by side, and keep the results of those whose settings and code are unchanged.

They are one stage because DVC runs one stage at a time, and can't make a stage for each file of a folder.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import joblib

from mirrorlab.app.paths import PACKAGE, Layout
from mirrorlab.app.stages import run_stage
from mirrorlab.files import read_model, write_text

# The code that any study may compute with, besides its own folder. tests/test_layers.py checks that this is all.
LIBRARY = ["*.py", "app/stages/study.py", "studies/*.py"]
LIBRARY += [f"{package}/**/*.py" for package in ("deep", "linear", "optim", "potentials")]


@dataclass(frozen=True)
class StudiesJob:
    fingerprints: dict[str, str]  # by study


def code_files(name: str) -> list[Path]:
    """The files that decide a study's result. Its section.py only draws it."""
    files = {file for pattern in (*LIBRARY, f"studies/{name}/**/*.py") for file in PACKAGE.glob(pattern)}
    return sorted(file for file in files if file.name not in ("section.py", "sections.py"))


def fingerprint(name: str, job: str) -> str:
    """A hash of a study's job, given as JSON, and of its code."""
    return _hash([job.encode(), *(file.read_bytes() for file in code_files(name))])


def run(layout: Layout) -> None:
    fingerprints = read_model(layout.config("studies"), StudiesJob).fingerprints
    current = [name for name in fingerprints if _is_current(layout.study(name), fingerprints[name])]
    kept = {file for name in current for file in (layout.study(name), _stamp_file(layout.study(name)))}
    layout.studies.mkdir(parents=True, exist_ok=True)
    if "DVC_STAGE" in os.environ and kept == set(layout.studies.iterdir()) and len(current) == len(fingerprints):
        current, kept = [], set()  # with nothing changed, DVC runs a stage only under --force
    for path in set(layout.studies.iterdir()) - kept:  # as DVC does with the outputs of other stages
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if current:
        print(f"Unchanged: {', '.join(current)}", flush=True)
    if waiting := [name for name in fingerprints if name not in current]:
        workers = joblib.Parallel(min(len(waiting), joblib.cpu_count(only_physical_cores=True)), batch_size=1)
        workers(joblib.delayed(_run_study)(layout, name, fingerprints[name]) for name in waiting)


def _run_study(layout: Layout, name: str, fingerprint: str) -> None:
    run_stage(layout, "study", name)
    write_text(_stamp_file(layout.study(name)), _stamp(layout.study(name), fingerprint))


def _is_current(result: Path, fingerprint: str) -> bool:
    try:
        return _stamp_file(result).read_text(encoding="utf-8") == _stamp(result, fingerprint)
    except FileNotFoundError:
        return False


def _stamp(result: Path, fingerprint: str) -> str:
    """Ties a result's bytes to the job and the code that made them."""
    return _hash([fingerprint.encode(), result.read_bytes()])


def _stamp_file(result: Path) -> Path:
    return result.with_name(f".{result.stem}.stamp")


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
