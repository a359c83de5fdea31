"""What Hydra's launchers leave to the job: sharing a machine's cores and GPUs, and stopping together."""

import math
import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import joblib
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from mirrorlab.app import signals
from mirrorlab.app.console import say
from mirrorlab.app.paths import CONF
from mirrorlab.deep.checkpoint import first_free

# Environment variables through which the process that launches tells its workers.
_AT_ONCE, _GIVEN_GPUS = "MIRRORLAB_JOBS_AT_ONCE", "MIRRORLAB_VISIBLE_DEVICES"
_GPU_REQUESTS = ("gpus_per_node", "gpus_per_task", "gres")
_until_the_end = ExitStack()

# submitit's local executor replaces the user's list of GPUs by 0, 1, ... A job puts it back as it imports this module,
# because CUDA reads the list only once, and composing the config may already ask for a GPU.
if _GIVEN_GPUS in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ[_GIVEN_GPUS]


@contextmanager
def launching() -> Iterator[None]:
    """Around a sweep: gives the launchers the defaults in conf/hydra/tuned/, and undoes what `SweepDefaults` sets."""
    Plugins.instance()  # which stores their own defaults
    store = ConfigStore.instance()
    for file in (CONF / "hydra" / "tuned").glob("*.yaml"):
        if file.name in store.list("hydra/launcher"):
            tuned = OmegaConf.merge(store.load(f"hydra/launcher/{file.name}").node, OmegaConf.load(file))
            store.store(file.stem, tuned, group="hydra/launcher")
    with _until_the_end:
        yield


class SweepDefaults(Callback):
    """Settles the launcher's defaults that depend on the device and on the size of the sweep."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        launcher, cells = config.hydra.launcher, _cells(config)
        kind = launcher._target_.rpartition(".")[2]
        if kind in ("SlurmLauncher", "LocalLauncher"):
            say(f"Submitting the jobs. Their output goes to {Path(launcher.submitit_folder).parent}")
        if kind == "SlurmLauncher" and config.device != "cpu" and all(launcher[key] is None for key in _GPU_REQUESTS):
            with read_write(launcher):
                launcher.gpus_per_node = 1
        if kind not in ("JoblibLauncher", "LocalLauncher"):
            return
        gpus = torch.cuda.device_count() if config.device in ("auto", "cuda") else 0
        asked = launcher.get("n_jobs", -1)
        room = gpus or (1 if str(config.device).startswith("cuda") else _cores())
        at_once = int(min(cells, room if asked in (-1, 0) else joblib.effective_n_jobs(asked)))
        with read_write(launcher):
            if kind == "LocalLauncher":  # it hides every GPU that it is not told of
                launcher.gpus_per_node = launcher.gpus_per_node or torch.cuda.device_count()
                if given := os.environ.get("CUDA_VISIBLE_DEVICES"):
                    _tell_workers(_GIVEN_GPUS, ",".join(given.split(",")[: launcher.gpus_per_node]))
            else:
                launcher.n_jobs, launcher.batch_size = at_once, "1"
                if at_once > 1:  # joblib would kill its workers before they had saved
                    _until_the_end.enter_context(signals.deferred(_stop_workers))
        _tell_workers(_AT_ONCE, str(at_once))


def _tell_workers(variable: str, value: str) -> None:
    os.environ[variable] = value
    _until_the_end.callback(os.environ.pop, variable)


def _cells(config: DictConfig) -> float:
    """Infinite if the sweeper makes them up as it goes."""
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        return math.inf
    words = [f"{key}={value}" for key, value in (config.hydra.sweeper.params or {}).items()]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    overrides = {each.key_or_group: each for each in parser.parse_overrides([*words, *config.hydra.overrides.task])}
    return math.prod(len(list(each.sweep_string_iterator())) for each in overrides.values() if each.is_discrete_sweep())


def _cores() -> int:
    return joblib.cpu_count(only_physical_cores=True)


def _stop_workers() -> None:
    for worker in multiprocessing.active_children():
        worker.terminate()


def in_worker() -> bool:
    """Whether this is one of joblib's processes, which go on from cell to cell."""
    return _AT_ONCE in os.environ and multiprocessing.parent_process() is not None


@contextmanager
def job_slot(folder: Path, device: str) -> Iterator[str]:
    """Take this job's share of the cores, and yield its device. Jobs get GPUs in the order that these come free."""
    if in_worker():
        # For the rest of this process, because joblib kills every worker if one dies between two cells.
        _until_the_end.enter_context(signals.deferred())
    if cores := os.environ.get("SLURM_CPUS_PER_TASK"):
        torch.set_num_threads(min(torch.get_num_threads(), int(cores)))
    if _AT_ONCE not in os.environ:
        yield device
        return
    at_once, gpus = int(os.environ[_AT_ONCE]), torch.cuda.device_count()
    torch.set_num_threads(max(1, min(torch.get_num_threads(), _cores() // at_once)))
    while True:
        with first_free(folder, "slot") as number:
            if number < at_once:
                yield f"cuda:{number % gpus}" if gpus and device in ("auto", "cuda") else device
                return
        time.sleep(0.5)  # submitit's local executor starts every job at once
