"""Trains networks for any entry point, with a progress bar, checkpoints and tracking."""

import hashlib
import json
import math
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from mirrorlab.app import signals
from mirrorlab.app.config.potentials import build
from mirrorlab.app.console import progress_bar, say, warn
from mirrorlab.app.paths import spare_checkpoints
from mirrorlab.app.signals import Paused
from mirrorlab.app.version import code_version, source_hash
from mirrorlab.deep import checkpoint, processes, weights
from mirrorlab.deep.checkpoint import Checkpoints
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import NetworkJob, Pacing
from mirrorlab.deep.models import DEFAULT_MODEL, is_builtin, source_digest
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.result import Result
from mirrorlab.deep.summary import summarize
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import InputError
from mirrorlab.files import Record, remove_scratch, write_json
from mirrorlab.labels import numbers
from mirrorlab.outcome import DIVERGED

if TYPE_CHECKING:
    from mirrorlab.app.tracking import Run, Tracker

ROOM_RETRY_SECONDS = 5.0
_TRAINING_CODE = ("potentials/*.py", "optim/*.py", "deep/*.py")
_RELEASED_CODE = "60a8d5b68c37"  # the same hash, in mirrorlab 0.1.0
_SETTINGS = ("study", "departures", "images", "data", "model", "optimizer", "potential", "train", "prune_percents")
_PAUSED = "Stopped after a checkpoint. The same command resumes."


def run_job(
    job: NetworkJob,
    pacing: Pacing,
    images: ImageSet,
    folder_for: Callable[[int], Path],
    checkpoints: Path,
    tracker: "Tracker | None",
    deadline: float = math.inf,
    keep: bool = False,
) -> dict[Path, Result]:
    plain = job.model_dump() | pacing.model_dump()
    results = train_networks(plain, images, folder_for, checkpoints, tracker, deadline, keep)
    return {folder: Result.model_validate(result) for folder, result in results.items()}


def train_networks(
    job: Record,
    images: ImageSet,
    folder_for: Callable[[int], Path],
    checkpoints: Path,
    tracker: "Tracker | None",
    deadline: float = math.inf,
    keep: bool = False,
) -> dict[Path, Record]:
    """Train each seed of `job` (`Settings.network_job` and `pacing`), and write its result and weights in a folder.

    A signal, or `time.monotonic()` passing `deadline`, saves checkpoints and raises `Paused`. With `keep`, the
    finished checkpoints stay, so that a longer command which is repeated need not train these again.
    Under torchrun, only the leader gets results.
    """
    hardware = Hardware.choose(job["device"], job["precision"], job["compile"])
    # A CUDA graph would freeze whatever torch's optimizers or a user's model decide on the host.
    hardware = replace(hardware, capture=hardware.capture and job["optimizer"] == "smd" and is_builtin(job["model"]))
    processes.join(hardware.device)
    # The job has a digest too, but the file may have been edited since the job was written.
    shared = {key: job[key] for key in _SETTINGS} | {"model_digest": source_digest(job["model"])}
    # Which of a machine's GPUs a run gets is no setting: its seeds are pooled, and it resumes on any.
    shared |= asdict(hardware) | {"device": hardware.device.partition(":")[0]}
    configs, results = [{**shared, "seed": seed} for seed in job["seeds"]], dict[Path, Record]()
    with signals.deferred(), ExitStack() as claims:
        files = [None if processes.rank() else _claim(config, images, checkpoints, claims) for config in configs]
        waiting = list(zip(configs, files, strict=True))
        while waiting:
            group, waiting = waiting[: job["together"]], waiting[job["together"] :]
            with ExitStack() as stack:
                trainings, networks = [], []
                for config, own in group:
                    trainings.append(training := _resumed(config, own, images, hardware))
                    if own:
                        networks.append(_Network(config, training, own, folder_for(training.seed), tracker, stack))
                _supervise(trainings, networks, job["checkpoint_seconds"], deadline)
                if waiting or keep or len(networks) > 1:  # so that a stop during a later one does not repeat these
                    _save(networks)
                results |= {network.folder: network.finish(len(group)) for network in networks}
                if signals.stop_requested() and networks and _save(networks):
                    raise Paused(_PAUSED)
        for own in filter(None, [] if keep else files):
            own.discard()
    return results


def run_key(config: Record, images: ImageSet, code: str | None = None) -> str:
    """A checkpoint is resumed only by a run with the same settings, data and code. The data may have moved."""
    settings = {key: value for key, value in config.items() if key != "data"}
    identity = json.dumps([settings, images.digest, code or source_hash(*_TRAINING_CODE)], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _claim(config: Record, images: ImageSet, folder: Path, claims: ExitStack) -> Checkpoints:
    files = claims.enter_context(checkpoint.claim(folder, run_key(config, images), spare_checkpoints(), warn))
    # Take over a run that mirrorlab 0.1.0 left unfinished. It had none of the settings that are popped here.
    old = {**config, "device": "cuda:0" if config["device"] == "cuda" else "cpu"}
    if [old.pop(key) for key in ("model", "model_digest", "optimizer", "processes")] == [DEFAULT_MODEL, "", "smd", 1]:
        files.adopt(folder / f"{run_key(old, images, _RELEASED_CODE)}-0.pt")
    return files


def _resumed(config: Record, files: Checkpoints | None, images: ImageSet, hardware: Hardware) -> Training:
    recipe, choices = Recipe(**config["train"]), (config["optimizer"], config["model"])
    training = Training(build(config["potential"]), recipe, images, config["seed"], hardware, *choices)
    if state := processes.leaders(files and (files.load() or {}).get("training")):
        training.load_state_dict(state)
    return training


def _name(config: Record) -> str:
    potential, optimizer = config["potential"], config["optimizer"]
    method = [potential["name"], *(f"{key}={value:g}" for key, value in numbers(potential).items())]
    method = method + ["scaled"] * config["train"]["scaled"] if optimizer == "smd" else [optimizer]
    changes = [change for change in config["departures"] if not change.startswith("optimizer=")]
    return " ".join([*method, f"seed={config['seed']}", *changes])


class _Network:
    """One run with its folder, checkpoints, progress bar and MLflow run. Under torchrun, the leader's alone."""

    def __init__(
        self,
        config: Record,
        training: Training,
        files: Checkpoints,
        folder: Path,
        tracker: "Tracker | None",
        stack: ExitStack,
    ) -> None:
        self.config, self.training, self.files, self.name = config, training, files, _name(config)
        self.saved_steps, self.saved_at = training.progress.steps, time.monotonic()
        if self.saved_steps:
            say(f"{self.name}: resuming at step {self.saved_steps}")

        # A killed attempt leaves a folder and a RUNNING run in MLflow, which the next one must be able to find.
        self.folder = folder.with_name(Path(files.notes.get("folder", folder.name)).name)
        if self.folder != folder:
            with suppress(OSError):
                folder.rmdir()
        files.note(folder=self.folder.name, run=files.notes.get("run") or uuid.uuid4().hex)
        with suppress(OSError):  # `finish` deals with a folder that can't be written
            write_json(self.folder / "started.json", {"config": config})

        self.run: Run | None = None
        if tracker:
            tags = {"study": config["study"], "potential": config["potential"]["name"], "data": training.images.name}
            tags |= {"optimizer": config["optimizer"], "data_hash": training.images.digest}
            self.run = stack.enter_context(tracker.run(self.name, config, tags, files.notes["run"]))
        planned = min(training.most_steps, training.recipe.epochs * len(training.batches))
        self.bar = stack.enter_context(progress_bar(self.name, self.saved_steps, planned))

    def show(self) -> None:
        progress = self.training.progress
        if progress.curve:
            row = progress.curve[-1]
            status = f"epoch {row['epoch']}, loss {row['loss']:.3g}, {row['running_accuracy']:.2f}%"
            self.bar.set_postfix_str(status, refresh=False)
            if self.run:
                self.run.log_curve(progress.curve, "epoch")
        self.bar.total = max(self.bar.total or 0, progress.steps)
        self.bar.update(progress.steps - self.bar.n)

    def save(self) -> bool:
        """Say whether a checkpoint holds all the work so far."""
        steps = self.training.progress.steps
        if steps != self.saved_steps and self.files.save({"training": self.training.state_dict()}):
            self.saved_steps = steps
        self.saved_at = time.monotonic()
        return steps == self.saved_steps

    def finish(self, together: int) -> Record:
        self.show()
        self.bar.close()
        result = {"config": self.config, "code_version": code_version(), "together": together}
        result |= summarize(self.training, self.config["prune_percents"], self._pause_if_asked)
        self._write_or_wait(result)
        if self.run:
            self.run.attach(self.folder / "result.json")
            self.run.end(result)
        say(f"{self.name}: {_verdict(result)} -> {self.folder}")
        return result

    def _pause_if_asked(self) -> None:
        if signals.stop_requested() and self.save():
            raise Paused(_PAUSED)

    def _write_or_wait(self, result: Record) -> None:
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
            time.sleep(ROOM_RETRY_SECONDS)

    def _write(self, result: Record) -> None:
        """The result comes after the weights, so that a folder which has it is whole."""
        for name in ("started.json", weights.FILE, "result.json"):
            remove_scratch(self.folder / name)
        if result["status"] != DIVERGED:
            weights.write_weights(self.folder, self.training.model.network, self.training.blueprint, self.config)
        write_json(self.folder / "result.json", result, indent=None)
        (self.folder / "started.json").unlink(missing_ok=True)


def _verdict(result: Record) -> str:
    text, metrics, held = f"{result['status']} ({result['reason']}).", result["metrics"], result["held_out"]
    if result["status"] == DIVERGED:
        return f"{text} Try a lower train.lr"
    return (
        f"{text} {result['data']}: train {metrics['running_train_accuracy']:.2f}% running, "
        f"{metrics['clean_train_accuracy']:.2f}% clean, {held} {metrics[f'{held}_accuracy']:.2f}%, "
        f"{metrics['seconds']:.1f} s"
    )


def _save(networks: list[_Network]) -> bool:
    saved = [network.save() for network in networks]
    return all(saved)


def _supervise(trainings: list[Training], networks: list[_Network], checkpoint_seconds: float, deadline: float) -> None:
    held_up = False

    def after_stretch() -> None:
        nonlocal held_up
        for network in networks:
            network.show()
            going = network.training.progress.status is None
            if going and time.monotonic() - network.saved_at >= checkpoint_seconds:
                network.save()
        late = time.monotonic() > deadline and any(training.progress.status is None for training in trainings)
        if processes.total(int(signals.stop_requested() or late)):
            if processes.leaders(_save(networks)):
                raise Paused(_PAUSED)
            if networks and not held_up:
                warn("not stopping until a checkpoint can be written. Ctrl-C twice stops at once")
            held_up = True

    try:
        train(trainings, after_stretch)
    except torch.OutOfMemoryError as error:
        raise InputError("the GPU is out of memory: lower train.batch_size or together") from error
