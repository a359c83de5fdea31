"""Trains networks for any entry point, with a progress bar, checkpoints and tracking."""

import hashlib
import json
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from tqdm import tqdm

from mirrorlab.app.potential_config import build
from mirrorlab.app.version import code_version, source_hash
from mirrorlab.deep import checkpoint
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.images import ImageSet
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import InputError
from mirrorlab.files import Record, write_json
from mirrorlab.labels import numbers
from mirrorlab.outcome import DIVERGED
from mirrorlab.studies.networks import summarize

if TYPE_CHECKING:
    from mirrorlab.app.tracking import Run, Tracker

_TRAINING_CODE = ("potentials/*.py", "optim.py", "update/*.py", "deep/*.py")


class Paused(KeyboardInterrupt):
    """Training was stopped on request, after a checkpoint."""


def train_networks(
    job: Record,
    images: ImageSet,
    folder_for: Callable[[int], Path],
    checkpoints: Path,
    tracker: "Tracker | None",
    deadline: float = math.inf,
) -> list[Record]:
    """Train each seed of `job` (`Settings.network_job` and `pacing`), and write its result and weights.

    A signal, or `time.monotonic()` passing `deadline`, saves checkpoints and raises `Paused`.
    """
    hardware = Hardware.choose(job["device"], job["precision"], job["compile"])
    shared = {key: job[key] for key in ("study", "departures", "images", "potential", "train", "prune_percents")}
    configs = [{**shared, "seed": seed, **asdict(hardware)} for seed in job["seeds"]]
    results = []
    with ExitStack() as claims:
        files = [claims.enter_context(checkpoint.claim(checkpoints, run_key(c, images))) for c in configs]
        waiting = list(zip(configs, files, strict=True))
        while waiting:
            group, waiting = waiting[: job["together"]], waiting[job["together"] :]
            with ExitStack() as stack:
                networks = [_Network(*pair, images, hardware, tracker, stack) for pair in group]
                _supervise(networks, job["checkpoint_seconds"], deadline)
                for network in networks:
                    if waiting:
                        network.save()  # so that a stop during a later seed does not repeat this one
                    results.append(network.finish(folder_for(network.training.seed), len(group)))
        for file in files:
            checkpoint.discard(file)
    return results


def run_key(config: Record, images: ImageSet) -> str:
    """A checkpoint is resumed only by a run with the same settings, data and code."""
    identity = json.dumps([config, images.digest, source_hash(*_TRAINING_CODE)], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


class _Network:
    """One run with its checkpoint, progress bar and MLflow run."""

    def __init__(
        self,
        config: Record,
        file: Path,
        images: ImageSet,
        hardware: Hardware,
        tracker: "Tracker | None",
        stack: ExitStack,
    ) -> None:
        self.config, self.file = config, file
        potential, recipe = config["potential"], Recipe(**config["train"])
        settings = "".join(f" {key}={value:g}" for key, value in numbers(potential).items())
        label = f"{potential['name']}{settings}{' scaled' * recipe.scaled} seed={config['seed']}"
        self.name = " ".join([label, *config["departures"]])
        self.training = Training(build(potential), recipe, images, config["seed"], hardware)
        saved = checkpoint.load(file) if file.exists() else {"training": None, "run": None}
        if saved["training"]:
            self.training.load_state_dict(saved["training"])
            print(f"{self.name}: resuming at step {self.training.progress.steps}")

        self.run: Run | None = None
        if tracker:
            tags = {"study": config["study"], "potential": potential["name"], "data": images.name}
            tags["data_hash"] = self.training.images.digest
            self.run = stack.enter_context(tracker.run(self.name, config, tags, saved["run"]))
            # A killed process leaves its run RUNNING, so the next attempt must be able to find it.
            if saved["run"] != self.run.id:
                checkpoint.save(file, {**saved, "run": self.run.id})
        self.saved_at = time.monotonic()
        self.bar = tqdm(
            desc=self.name,
            total=min(self.training.most_steps, recipe.epochs * len(self.training.batches)),
            initial=self.training.progress.steps,
            unit="step",
            leave=False,
            mininterval=0.2 if sys.stderr.isatty() else 20,
        )
        stack.callback(self.bar.close)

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

    def save(self) -> None:
        checkpoint.save(self.file, {"training": self.training.state_dict(), "run": self.run and self.run.id})
        self.saved_at = time.monotonic()

    def finish(self, folder: Path, together: int) -> Record:
        self.show()
        self.bar.close()
        result = {"config": self.config, "code_version": code_version(), "together": together}
        result |= summarize(self.training, self.config["prune_percents"])
        if result["status"] != DIVERGED:
            checkpoint.save(folder / "weights.pt", {"network": self.training.model.network.state_dict()})
        write_json(folder / "result.json", result, indent=None)
        if self.run:
            self.run.attach(folder / "result.json")
            self.run.end(result)
        tqdm.write(f"{self.name}: {_verdict(result)} -> {folder}")
        return result


def _verdict(result: Record) -> str:
    text, metrics, held = f"{result['status']} ({result['reason']}).", result["metrics"], result["held_out"]
    if result["status"] == DIVERGED:
        return f"{text} Try a lower train.lr"
    return (
        f"{text} {result['data']}: train {metrics['running_train_accuracy']:.2f}% running, "
        f"{metrics['clean_train_accuracy']:.2f}% clean, {held} {metrics[f'{held}_accuracy']:.2f}%, "
        f"{metrics['seconds']:.1f} s"
    )


def _supervise(networks: list[_Network], checkpoint_seconds: float, deadline: float) -> None:
    with _stop_requests() as stop:

        def after_stretch() -> None:
            going = [network for network in networks if network.training.progress.status is None]
            pause = stop.is_set() or (bool(going) and time.monotonic() > deadline)
            for network in networks:
                network.show()
                if pause or (network in going and time.monotonic() - network.saved_at >= checkpoint_seconds):
                    network.save()
            if pause:
                raise Paused("Stopped after a checkpoint. The same command resumes.")

        try:
            train([network.training for network in networks], after_stretch)
        except torch.OutOfMemoryError as error:
            raise InputError("the GPU is out of memory: lower train.batch_size or together") from error


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Put off Ctrl-C and SIGTERM until the state is whole. A second signal stops at once."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request) for number in caught}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
