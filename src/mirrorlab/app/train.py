"""Training by hand: one network, or a Hydra sweep."""

import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from mirrorlab.app.config import CONF, announcement, checked, config_errors, register
from mirrorlab.app.exits import RunFailed, short_errors
from mirrorlab.app.paths import CHECKPOINTS, new_folder
from mirrorlab.errors import InputError
from mirrorlab.outcome import DIVERGED


def main() -> None:
    # Without this, Hydra prints a traceback of its own and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with short_errors(), config_errors():
        register()
        hydra.main(str(CONF), "config", version_base="1.3")(_job)()


def _job(config: DictConfig) -> None:
    """In a sweep, Hydra goes on after a job fails, and raises the first failure at the end."""
    launch = HydraConfig.get()
    try:
        with config_errors():
            _train(config, launch.runtime.choices["potential"], Path(launch.runtime.output_dir))
    except InputError as error:
        if launch.mode == RunMode.MULTIRUN:
            print(f"{' '.join(launch.overrides.task)}: not run: {error}", file=sys.stderr)
        raise


def _train(config: DictConfig, chosen: str, parent: Path) -> None:
    settings = checked(config)
    program = "python -m src.train" if sys.argv[0].endswith(".py") else "mirrorlab train"
    print(announcement(settings.study, program + " study={}"), flush=True)

    # Imported once the settings are known to be good, because they take seconds.
    from mirrorlab.app.runner import train_networks
    from mirrorlab.app.stages.prepare import load_images
    from mirrorlab.app.tracking import Tracker

    potential, file = settings.potential, CONF / "potential" / f"{chosen}.yaml"
    if potential.name == chosen and file.exists() and potential.q != OmegaConf.load(file).q:
        potential.name = f"q{potential.q:g}"  # potential.q=4 is no longer l2
    images = load_images(settings.study.images, settings.data.root)
    [result] = train_networks(
        settings.network_job([settings.seed]),
        images,
        lambda seed: new_folder(parent, f"{settings.study.name}-{potential.name}-seed{seed}"),
        CHECKPOINTS / "by-hand",
        Tracker(f"{settings.study.name}-{images.name}"),
    )
    if result["status"] == DIVERGED:
        raise RunFailed(f"{potential.name} (seed {settings.seed}, rate {settings.train.lr:g}) diverged")
