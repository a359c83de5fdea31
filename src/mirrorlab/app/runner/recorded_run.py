"""One run with its folder, checkpoints, progress bar and MLflow run. Under torchrun, the main process has it."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mirrorlab.app.console import progress_bar, say, warn
from mirrorlab.app.runner.resuming import earlier_metadata
from mirrorlab.app.version import code_version
from mirrorlab.deep import weights
from mirrorlab.deep.analysis import summarize
from mirrorlab.deep.checkpoint import Checkpoints
from mirrorlab.deep.job import RunConfig
from mirrorlab.deep.result import RESULT_FILE, STARTED_FILE, Result, Started
from mirrorlab.deep.training import Training
from mirrorlab.files import remove_scratch, write_model
from mirrorlab.outcome import DIVERGED

if TYPE_CHECKING:  # publishing needs no MLflow
    from mirrorlab.app.tracking import TrackedRun, Tracker

FULL_DISK_RETRY_SECONDS = 5.0


class RecordedRun:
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
        elif reason := store.why_not_resumed(config.label, earlier_metadata(store, folder.parent)):
            say(f"{self.name}: starting at step 0, because {reason}")

        # A killed attempt leaves a folder and a RUNNING run in MLflow, which this one goes on with.
        self.folder = folder.with_name(Path(store.metadata.folder).name or folder.name)
        if self.folder != folder:
            with suppress(OSError):
                folder.rmdir()
        store.write_metadata(self.folder.name, config.label)
        with suppress(OSError):  # `finish` deals with a folder that can't be written
            write_model(self.folder / STARTED_FILE, Started(config=config))

        self.tracked = stack.enter_context(self._track(tracker)) if tracker else None
        planned = config.train.total_steps(len(training.batches))
        self.bar = stack.enter_context(progress_bar(self.name, self.saved_steps, planned))

    def _track(self, tracker: "Tracker") -> AbstractContextManager["TrackedRun"]:
        config, images, settings = self.config, self.training.images, self.config.model_dump(mode="json")
        tags = {"study": config.study, "optimizer": config.optimizer, "data": images.name, "data_hash": images.digest}
        if config.optimizer == "smd":
            tags["potential"] = config.potential.name
        else:  # or grouping by potential would count this run under l2
            del settings["potential"]
        return tracker.run(self.name, settings, tags, self.store.metadata.run)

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
        """Retry until the result or a checkpoint is on disk, so that the trained network is not lost."""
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
    words = [config.potential.run_name() if config.optimizer == "smd" else config.optimizer]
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
