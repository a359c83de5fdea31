"""Carries out a job for any command: resuming, progress bars, tracking, pausing and writing the results.

`resuming` finds a run's checkpoint, and `recorded_run` shows and stores it. The training itself is in deep/training.py.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from mirrorlab.app import signals
from mirrorlab.app.console import warn
from mirrorlab.app.runner.recorded_run import RecordedRun
from mirrorlab.app.runner.resuming import lock_checkpoints, resumed, run_configs
from mirrorlab.app.signals import Paused
from mirrorlab.deep import processes
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import NetworkJob, Pacing, RunConfig
from mirrorlab.deep.result import Result
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import InputError

if TYPE_CHECKING:  # publishing needs no MLflow
    from mirrorlab.app.tracking import Tracker

_PAUSED = "Stopped after a checkpoint. The same command resumes."


def run_jobs(
    jobs: Sequence[NetworkJob],
    pacing: Pacing,
    images: ImageSet,
    folder_for: Callable[[RunConfig], Path],
    checkpoints: Path,
    tracker: "Tracker | None",
    deadline: float = math.inf,
    keep: bool = False,
) -> dict[Path, Result]:
    """Train each seed of these jobs, which share their hardware. A run's result and weights are written as it ends.

    A signal, or `time.monotonic()` passing `deadline`, saves checkpoints and raises `Paused`. With `keep`, the
    finished checkpoints stay, so that a longer command which is repeated need not train these again.
    Under torchrun, only the main process gets results.
    """
    planned = [(config, Hardware.for_job(job)) for job in jobs for config in run_configs(job)]
    processes.join(Hardware.for_job(jobs[0]).device)
    results: dict[Path, Result] = {}
    with signals.deferred(), ExitStack() as locks:
        stores = [
            None if processes.rank() else lock_checkpoints(config, images, checkpoints, locks) for config, _ in planned
        ]
        waiting = list(zip(planned, stores, strict=True))
        while waiting:
            group, waiting = waiting[: pacing.together], waiting[pacing.together :]
            with ExitStack() as stack:
                trainings, runs = [], []
                for (config, hardware), store in group:
                    trainings.append(training := resumed(config, store, images, hardware))
                    if store:
                        runs.append(RecordedRun(config, training, store, folder_for(config), tracker, stack))
                # A finished run is saved too if anything follows it, so that a stop does not repeat it.
                results |= _train_group(trainings, runs, pacing, deadline, save_finished=keep or len(planned) > 1)
        for store in filter(None, [] if keep else stores):
            store.discard()
    return results


def _train_group(
    trainings: list[Training], runs: list[RecordedRun], pacing: Pacing, deadline: float, save_finished: bool
) -> dict[Path, Result]:
    """Train runs that share the device. Whenever they have synchronized: show, save, pause or finish them."""
    results: dict[Path, Result] = {}
    warned = False

    def save_all() -> bool:
        return sum(run.save() for run in runs) == len(runs)

    def pause_if_asked() -> None:
        if signals.stop_requested() and runs and save_all():
            raise Paused(_PAUSED)

    def finish_ended() -> None:
        for run in runs:
            if run.training.progress.status and run.folder not in results:
                if save_finished:
                    run.save()
                results[run.folder] = run.finish(pause_if_asked)

    def after_synchronizing() -> None:
        nonlocal warned
        for run in runs:
            run.show()
            if not run.training.progress.status and time.monotonic() - run.saved_at >= pacing.checkpoint_seconds:
                run.save()
        if all(training.progress.status for training in trainings):
            return
        finish_ended()
        if processes.total(int(signals.stop_requested() or time.monotonic() > deadline)):
            if processes.broadcast(save_all()):
                raise Paused(_PAUSED)
            if runs and not warned:
                warn("not stopping until a checkpoint can be written. Ctrl-C twice stops at once")
            warned = True

    try:
        train(trainings, after_synchronizing)
    except torch.OutOfMemoryError as error:
        raise InputError("the GPU is out of memory: lower train.batch_size or together") from error
    finish_ended()
    pause_if_asked()
    return results
