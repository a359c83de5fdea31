"""Carries out a job for any command: resuming, progress bars, tracking, pausing and writing the results.

How a network is trained is in deep/training.py.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from mirrorlab import migrations
from mirrorlab.app import signals
from mirrorlab.app.console import progress_bar, say, warn
from mirrorlab.app.paths import RUNS, spare_checkpoints
from mirrorlab.app.potentials import build
from mirrorlab.app.signals import Paused
from mirrorlab.app.version import code_version
from mirrorlab.deep import checkpoint, processes, weights
from mirrorlab.deep.analysis import summarize
from mirrorlab.deep.checkpoint import Checkpoints, Notes
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import NetworkJob, Pacing, RunConfig
from mirrorlab.deep.models import source_digest
from mirrorlab.deep.result import RESULT_FILE, STARTED_FILE, Result, Started, unfinished_runs
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import InputError
from mirrorlab.files import remove_scratch, write_model
from mirrorlab.labels import numbers
from mirrorlab.outcome import DIVERGED

if TYPE_CHECKING:
    from mirrorlab.app.tracking import Run, Tracker

FULL_DISK_RETRY_SECONDS = 5.0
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
    planned = [(config, Hardware.for_job(job)) for job in jobs for config in _run_configs(job)]
    processes.join(Hardware.for_job(jobs[0]).device)
    results: dict[Path, Result] = {}
    with signals.deferred(), ExitStack() as claims:
        stores = [None if processes.rank() else _claim(config, images, checkpoints, claims) for config, _ in planned]
        waiting = list(zip(planned, stores, strict=True))
        while waiting:
            group, waiting = waiting[: pacing.together], waiting[pacing.together :]
            with ExitStack() as stack:
                trainings, runs = [], []
                for (config, hardware), store in group:
                    trainings.append(training := _resumed(config, store, images, hardware))
                    if store:
                        runs.append(_RecordedRun(config, training, store, folder_for(config), tracker, stack))
                # A finished run is saved too if anything follows it, so that a stop does not repeat it.
                results |= _train_group(trainings, runs, pacing, deadline, save_finished=keep or len(planned) > 1)
        for store in filter(None, [] if keep else stores):
            store.discard()
    return results


def is_result_of(result: Result, job: NetworkJob, images: ImageSet, written: float = 0) -> bool:
    """Whether training `job` on this machine would only repeat `result`, whose file has the date `written`."""
    [config], digest = _run_configs(job), images.with_validation(job.train.validation).digest
    older, edited = migrations.with_digests_of_0_2_0(config.model_dump())
    wanted = [config, RunConfig(**older)] if edited <= written else [config]
    found = result.config.model_copy(update={"device": result.config.device.partition(":")[0]})
    same_training = found.identity(result.data_hash) in [each.identity(digest) for each in wanted]
    return same_training and found.prune_percents == config.prune_percents


def discard_checkpoints(job: NetworkJob, images: ImageSet, folder: Path) -> None:
    """Remove what `run_jobs` left with `keep`."""
    with ExitStack() as claims:
        for config in _run_configs(job):
            _claim(config, images, folder, claims).discard()


def _run_configs(job: NetworkJob) -> list[RunConfig]:
    hardware = Hardware.for_job(job)
    settings = {key: value for key, value in job if key != "seeds"} | asdict(hardware)
    # Which of a machine's GPUs a run gets is no setting: its seeds are pooled, and it resumes on any.
    settings["device"] = hardware.device.partition(":")[0]
    # The job has digests too, but a user's files may have been edited since it was written.
    settings["model_digest"] = source_digest(job.model)
    settings["potential"] = job.potential.with_source_hash()
    return [RunConfig(**settings, seed=seed) for seed in job.seeds]


def _claim(config: RunConfig, images: ImageSet, folder: Path, claims: ExitStack) -> Checkpoints:
    identity = config.identity(images.digest)
    store = claims.enter_context(checkpoint.claim(folder, identity, spare_checkpoints(), warn))
    unfinished = [each.model_dump(mode="json") for each in unfinished_runs(RUNS).values()]
    for key in migrations.checkpoint_keys(config.model_dump(mode="json"), identity, folder, unfinished):
        store.take_over(key)
    return store


def _earlier_notes(store: Checkpoints, parent: Path) -> dict[str, Notes]:
    """Notes for the runs that 0.2.0 paused with other settings than `store`'s, made from their folders in `parent`.

    Their hashes of images and code can't be compared with today's, so they count as equal.
    """
    digests = {key: value for key, value in store.identity.items() if key in checkpoint.DIGESTS}
    found = {
        name: Notes(label=other.label, identity=other.identity("") | digests)
        for name, other in unfinished_runs(parent).items()
    }
    return {name: notes for name, notes in found.items() if notes.identity != store.identity}


def _resumed(config: RunConfig, store: Checkpoints | None, images: ImageSet, hardware: Hardware) -> Training:
    potential = build(config.potential)
    training = Training(potential, config.train, images, config.seed, hardware, config.optimizer, config.model)
    if state := processes.broadcast(store.load() if store else None):
        if store:
            store.notes.run = migrations.tracked_run(state) or store.notes.run
        if state["training"]:
            training.load_state_dict(state["training"])
    return training


def _train_group(
    trainings: list[Training], runs: list["_RecordedRun"], pacing: Pacing, deadline: float, save_finished: bool
) -> dict[Path, Result]:
    """Train runs that share the device. Whenever they have synchronized: show, save, pause or finish them."""
    results: dict[Path, Result] = {}
    warned = False

    def pause_if_asked() -> None:
        if signals.stop_requested() and runs and _save(runs):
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
            if processes.broadcast(_save(runs)):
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


def _save(runs: list["_RecordedRun"]) -> bool:
    saved = [run.save() for run in runs]
    return all(saved)


class _RecordedRun:
    """One run with its folder, checkpoints, progress bar and MLflow run. Under torchrun, the main process has it."""

    def __init__(
        self,
        config: RunConfig,
        training: Training,
        store: Checkpoints,
        folder: Path,
        tracker: "Tracker | None",
        stack: ExitStack,
    ) -> None:
        self.config, self.training, self.store, self.name = config, training, store, _name(config)
        self.saved_steps, self.saved_at, self.shown_epochs = training.progress.steps, time.monotonic(), 0
        if self.saved_steps:
            say(f"{self.name}: resuming at step {self.saved_steps}")
        elif reason := store.why_passed_over(config.label, _earlier_notes(store, folder.parent)):
            say(f"{self.name}: starting at step 0, because {reason}")

        # A killed attempt leaves a folder and a RUNNING run in MLflow, which this one goes on with.
        self.folder = folder.with_name(Path(store.notes.folder).name or folder.name)
        if self.folder != folder:
            with suppress(OSError):
                folder.rmdir()
        store.write_notes(self.folder.name, config.label)
        with suppress(OSError):  # `finish` deals with a folder that can't be written
            write_model(self.folder / STARTED_FILE, Started(config=config))

        self.tracked: Run | None = None
        if tracker:
            images, settings = training.images, config.model_dump(mode="json")
            tags = {"study": config.study, "optimizer": config.optimizer, "data": images.name}
            tags["data_hash"] = images.digest
            if config.optimizer == "smd":
                tags["potential"] = config.potential.name
            else:  # or grouping by potential would count this run under l2
                del settings["potential"]
            self.tracked = stack.enter_context(tracker.run(self.name, settings, tags, store.notes.run))
        planned = config.train.total_steps(len(training.batches))
        self.bar = stack.enter_context(progress_bar(self.name, self.saved_steps, planned))

    def show(self) -> None:
        progress = self.training.progress
        if new := progress.curve[self.shown_epochs :]:
            self.shown_epochs, last = len(progress.curve), new[-1]
            status = f"epoch {last.epoch}, loss {last.loss:.3g}, {last.running_accuracy:.2f}%"
            self.bar.set_postfix_str(status, refresh=False)
            if self.tracked:
                self.tracked.log_curve([row.model_dump() for row in new], "epoch")
        self.bar.total = max(self.bar.total or 0, progress.steps)
        self.bar.update(progress.steps - self.bar.n)

    def save(self) -> bool:
        """Say whether a checkpoint holds all the work so far."""
        steps = self.training.progress.steps
        if steps != self.saved_steps and self.store.save({"training": self.training.state_dict()}):
            self.saved_steps = steps
        self.saved_at = time.monotonic()
        return steps == self.saved_steps

    def finish(self, may_pause: Callable[[], None]) -> Result:
        self.show()
        self.bar.close()
        result = summarize(self.training, self.config, code_version(), may_pause)
        self._write_or_wait(result)
        if self.tracked:
            self.tracked.attach(self.folder / RESULT_FILE)
            self.tracked.finish(result.status, result.reason, result.numbers())
        say(f"{self.name}: {_verdict(result)} -> {self.folder}")
        return result

    def _write_or_wait(self, result: Result) -> None:
        """The process does not end while it holds the only copy of the work."""
        warned = False
        while True:
            try:
                return self._write(result)
            except OSError as error:
                failure = f"can't write the result in {self.folder} ({error.strerror})"
                if self.save():
                    remedy = "a checkpoint holds the trained network, so the same command writes it without training"
                    raise OSError(f"{failure}. Mend that: {remedy}") from error
                if not warned:
                    warn(f"{failure}. Waiting until it can be written. Ctrl-C twice gives up the trained network")
            warned = True
            time.sleep(FULL_DISK_RETRY_SECONDS)

    def _write(self, result: Result) -> None:
        """The result comes after the weights, so that a folder which has it is whole."""
        for name in (STARTED_FILE, weights.FILE, RESULT_FILE):
            remove_scratch(self.folder / name)
        if result.status != DIVERGED:
            weights.write_weights(self.folder, self.training.model.network, self.training.blueprint, self.config)
        result.write(self.folder / RESULT_FILE)
        (self.folder / STARTED_FILE).unlink(missing_ok=True)


def _name(config: RunConfig) -> str:
    """As the progress bar and MLflow show a run, such as "linf q=10 scaled seed=0 lr=0.02"."""
    words = [config.method]
    if config.optimizer == "smd":
        words += [f"{key}={value:g}" for key, value in numbers(config.potential.arguments).items()]
        words += ["scaled"] * bool(config.train.scaled)
    changes = [change for change in config.changes if not change.startswith("optimizer=")]
    return " ".join([*words, f"seed={config.seed}", *changes])


def _verdict(result: Result) -> str:
    text, metrics = f"{result.status} ({result.reason}).", result.metrics
    if result.status == DIVERGED:
        return f"{text} Try a lower train.lr"
    zeros = f"{result.zeros.share:.2%} zeros, " if result.zeros and result.zeros.share >= 0.001 else ""
    return (
        f"{text} {result.data}: train {metrics.running_train_accuracy:.2f}% running, "
        f"{metrics.clean_train_accuracy:.2f}% clean, {result.held_out} {result.accuracy:.2f}%, "
        f"{zeros}{metrics.seconds:.1f} s"
    )
