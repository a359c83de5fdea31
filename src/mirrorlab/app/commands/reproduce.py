"""`mirrorlab reproduce`: the stages of dvc.yaml, without DVC or a checkout."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.app.paths import RUNS, PipelinePaths, checkpoints, new_folder
from mirrorlab.app.stages import run_stage, stages_after_configure
from mirrorlab.app.stages.configure import Pipeline, resolve
from mirrorlab.deep.datasets import load_images
from mirrorlab.errors import InputError
from mirrorlab.files import read_model, write_model
from mirrorlab.own_code import short_hash


@dataclass(frozen=True)
class _Attempt:
    """Where a command writes, noted until it has finished."""

    root: Path


def reproduce(overrides: list[str]) -> None:
    pipeline = resolve(overrides, "mirrorlab reproduce study={}")
    images = load_images(pipeline.settings.data)  # before anything is written, so that bad data leaves nothing behind
    kept = checkpoints("reproduce") / short_hash(repr(overrides).encode())
    paths = PipelinePaths(_root(kept / "root.json", pipeline), kept)
    pipeline.write(paths)
    images.save(paths.images)
    for stage, *names in stages_after_configure(pipeline.chosen):
        if stage != "prepare":  # the images are there already
            run_stage(paths, stage, *names)
    shutil.rmtree(kept, ignore_errors=True)


def _root(note: Path, pipeline: Pipeline) -> Path:
    """The folder that this command left unfinished, or else one that holds no other results."""
    with suppress(InputError):
        earlier = PipelinePaths(read_model(note, _Attempt).root)
        trained = {name: job for name, job in pipeline.configs.items() if name.startswith("train-")}
        same = all(read_model(earlier.config(name), type(job)) == job for name, job in trained.items())
        if same and not (earlier.results / "report.html").exists():
            return earlier.root
    taken = any(Path(name).exists() for name in ("data", "results", "dvc.yaml"))
    root = new_folder(RUNS, f"{pipeline.settings.study.name}-all") if taken else Path()
    write_model(note, _Attempt(root))
    return root
