"""Training by hand: one network, or a Hydra sweep."""

import os
import shutil
import sys
from argparse import Action, ArgumentParser
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from mirrorlab.app import launchers, signals
from mirrorlab.app.config import checked, config_errors, register
from mirrorlab.app.config.settings import Settings
from mirrorlab.app.console import say, warn
from mirrorlab.app.paths import CONF, checkpoints, new_folder
from mirrorlab.app.process import short_errors
from mirrorlab.deep import processes
from mirrorlab.deep.datasets import ImageSet, load_images
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import NetworkJob
from mirrorlab.deep.result import RESULT_FILE, Result
from mirrorlab.errors import InputError, RunFailed
from mirrorlab.files import read_model, write_model
from mirrorlab.outcome import DIVERGED
from mirrorlab.own_code import short_hash

_PIPELINE_KEYS = ("potentials", "repeats", "together", "synthetic", "linear", "studies", "optimizers")
_STOPPED = "Stopped after a checkpoint of each job that was running. The same command resumes."


@dataclass(frozen=True)
class _FinishedCell:
    folder: Path  # of its result


def train(words: list[str]) -> None:
    # Without this, Hydra prints a traceback of its own and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    program = "python -m src.train" if sys.argv[0].endswith(".py") else "mirrorlab train"
    # Hydra takes no -m between two overrides.
    sys.argv[1:] = sorted(words, key=lambda word: word not in ("-m", "--multirun"))
    # Lists the finished cells of a sweep until it ends, so that repeating an interrupted one skips them.
    cells = [word for word in sys.argv[1:] if not word.lstrip("+").startswith(("hydra/launcher", "hydra.launcher"))]
    finished = checkpoints("sweeps") / short_hash(repr(cells).encode())

    @hydra.main(str(CONF), "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        _job(config, program, finished)

    with short_errors(), launchers.launching():
        try:
            with config_errors(), _help_as_text():
                register(sys.argv[1:])
                job()
        except Exception as error:
            if signals.stop_requested():
                raise signals.Paused(_STOPPED) from error
            if type(error).__module__.startswith(("submitit", "joblib")):
                raise RunFailed(f"{str(error).splitlines()[0]} The same command resumes the sweep.") from error
            if isinstance(error, InputError | RunFailed):
                _remove_sweep_notes(finished)
            raise
        _remove_sweep_notes(finished)


def _help_as_text() -> AbstractContextManager[object]:
    """Hydra 1.3 gives argparse a help that is no string, which Python refuses since 3.14."""

    def add_argument(parser: ArgumentParser, *names: str, help: object = "", **options: Any) -> Action:
        return super(ArgumentParser, parser).add_argument(*names, help=str(help), **options)

    return patch.object(ArgumentParser, "add_argument", add_argument)


def _remove_sweep_notes(finished: Path) -> None:
    """Unless a cell has work to resume, which can happen because Hydra raises only a sweep's first failure."""
    if processes.rank() == 0 and not any(finished.glob("*/unfinished")):
        shutil.rmtree(finished, ignore_errors=True)


def _job(config: DictConfig, program: str, finished: Path) -> None:
    launch = HydraConfig.get()
    if launch.mode != RunMode.MULTIRUN:
        with short_errors(), config_errors():
            _train(_settings(config, program), None)
        return
    # Hydra goes on after a cell fails, and raises the first failure at the end.
    cell = finished / str(launch.job.num)
    try:
        with launchers.job_slot(finished, config.device) as device, config_errors():
            if signals.stop_requested():
                raise signals.Paused
            _train(_settings(config, program), cell, device)
    except InputError as error:
        warn(f"{' '.join(launch.overrides.task)}: not run: {error}")
        (cell / "unfinished").unlink(missing_ok=True)
        raise
    except signals.Paused as stop:
        if launchers.in_worker():  # as an ordinary failure, or joblib would kill the workers that are still saving
            raise InterruptedError(_STOPPED) from stop
        with short_errors():  # here, because a submitit job would end with a traceback
            raise


def _settings(config: DictConfig, program: str) -> Settings:
    launch, settings = HydraConfig.get(), checked(config)
    for override in launch.overrides.task:
        if override.lstrip("+").partition("=")[0].partition(".")[0] in _PIPELINE_KEYS:
            raise InputError(f"{override} is for the pipeline. To train several by hand: -m potential=l1,linf seed=0,1")
    if processes.rank() == 0:
        say(settings.announcement(program + " study={}"))
    settings.potential.rename_if_changed()
    return settings


def _finished_earlier(cell: Path, job: NetworkJob, images: ImageSet) -> str | None:
    """How a cell ended in an earlier attempt. One whose result has since been deleted is trained again."""
    from mirrorlab.app.runner.resuming import is_result_of

    for note in cell.glob("*.json"):
        with suppress(InputError):
            result = Result.read(file := read_model(note, _FinishedCell).folder / RESULT_FILE)
            if is_result_of(result, job, images, file.stat().st_mtime):
                return result.status
    return None


def _train(settings: Settings, cell: Path | None, device: str | None = None) -> None:
    """Train one network. `cell` is where a sweep notes how far this one of its cells has come."""
    # Imported once the settings are known to be good, because they take seconds.
    from mirrorlab.app.runner import run_jobs
    from mirrorlab.app.tracking import Tracker

    job = settings.network_job([settings.seed]).model_copy(update={"device": device or settings.device})
    name, is_main = f"{job.study}-{job.method}-seed{settings.seed}", processes.rank() == 0
    images = load_images(job.data)
    processes.join(Hardware.for_job(job).device)
    if status := processes.broadcast(cell and _finished_earlier(cell, job, images)):
        if is_main:
            say(f"{name}: {status} before the sweep was interrupted")
    else:
        parent = Path(HydraConfig.get().runtime.output_dir)
        with suppress(ValueError):  # so that the notes of a sweep still hold when the workspace has moved
            parent = parent.relative_to(Path.cwd())
        tracker = Tracker(f"{job.study}-{images.name}") if is_main else None
        if cell and is_main:
            with suppress(OSError):
                cell.mkdir(parents=True, exist_ok=True)
                (cell / "unfinished").touch()
        store = checkpoints("by-hand")
        results = run_jobs([job], settings.pacing, images, lambda _: new_folder(parent, name), store, tracker)
        for folder, result in results.items():
            status = result.status
            if cell:
                with suppress(OSError):  # at worst, a repeated sweep trains this cell again
                    (cell / "unfinished").unlink(missing_ok=True)
                    write_model(cell / "finished.json", _FinishedCell(folder))
    if status == DIVERGED and is_main:
        raise RunFailed(f"{name} diverged at train.lr={job.train.lr:g}")
