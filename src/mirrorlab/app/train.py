"""Training by hand: one network, or a Hydra sweep."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from mirrorlab.app.config import CONF, Settings, announcement, checked, config_errors, register
from mirrorlab.app.exits import RunFailed, short_errors
from mirrorlab.app.paths import checkpoints, new_folder
from mirrorlab.errors import InputError
from mirrorlab.files import read_json, write_json
from mirrorlab.outcome import DIVERGED

_PIPELINE_KEYS = ("potentials", "repeats", "together", "synthetic", "linear", "studies", "optimizers")


def main() -> None:
    # Without this, Hydra prints a traceback of its own and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    program = "python -m src.train" if sys.argv[0].endswith(".py") else "mirrorlab train"
    # Lists the finished cells of a sweep until it ends, so that repeating an interrupted one skips them.
    finished = checkpoints("sweeps") / hashlib.sha256(repr(sys.argv[1:]).encode()).hexdigest()[:16]

    @hydra.main(str(CONF), "config", version_base="1.3")
    def job(config: DictConfig) -> None:
        _job(config, program, finished)

    with short_errors():
        try:
            with config_errors():
                register()
                job()
        except (InputError, RunFailed):
            shutil.rmtree(finished, ignore_errors=True)
            raise
        shutil.rmtree(finished, ignore_errors=True)


def _job(config: DictConfig, program: str, finished: Path) -> None:
    launch = HydraConfig.get()
    if launch.mode != RunMode.MULTIRUN:
        with short_errors(), config_errors():
            _train(_settings(config, program), None)
        return
    # Hydra goes on after a cell fails, and raises the first failure at the end.
    try:
        with config_errors():
            _train(_settings(config, program), finished / str(launch.job.num))
    except InputError as error:
        print(f"{' '.join(launch.overrides.task)}: not run: {error}", file=sys.stderr)
        raise


def _settings(config: DictConfig, program: str) -> Settings:
    launch, settings = HydraConfig.get(), checked(config)
    for override in launch.overrides.task:
        if override.lstrip("+").partition("=")[0].partition(".")[0] in _PIPELINE_KEYS:
            raise InputError(f"{override} is for the pipeline. To train several by hand: -m potential=l1,linf seed=0,1")
    print(announcement(settings, program + " study={}"), flush=True)
    settings.potential.rename_if_changed()
    return settings


def _train(settings: Settings, cell: Path | None) -> None:
    # Imported once the settings are known to be good, because they take seconds.
    from mirrorlab.app.runner import run_key, train_networks
    from mirrorlab.app.stages.prepare import load_images
    from mirrorlab.app.tracking import Tracker

    name = f"{settings.study.name}-{settings.potential.name}-seed{settings.seed}"
    job, images = settings.network_job([settings.seed]), load_images(settings.study.images, settings.data.root)
    note = cell and cell / f"{run_key(job, images)}.json"
    if note and note.exists():
        status = read_json(note)["status"]
        print(f"{name}: {status} before the sweep was interrupted")
    else:
        parent = Path(HydraConfig.get().runtime.output_dir)
        tracker = Tracker(f"{settings.study.name}-{images.name}")
        job |= settings.pacing()
        [result] = train_networks(job, images, lambda _: new_folder(parent, name), checkpoints("by-hand"), tracker)
        status = result["status"]
        if note:
            write_json(note, {"status": status})
    if status == DIVERGED:
        raise RunFailed(f"{name} diverged at train.lr={settings.train.lr:g}")
