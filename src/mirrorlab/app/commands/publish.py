"""Train the CIFAR-10 networks on a GPU, run its checks and benchmarks, and record it all in published/."""

import argparse
import fnmatch
import itertools
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mirrorlab.app.config import compose
from mirrorlab.app.config.settings import Settings
from mirrorlab.app.overview import write_outputs
from mirrorlab.app.overview.published import RECORD, PublishedResult, read_published, write_published
from mirrorlab.app.overview.results import Results
from mirrorlab.app.paths import HOME, PACKAGE, checkpoints
from mirrorlab.app.process import short_errors
from mirrorlab.app.runner import discard_checkpoints, run_jobs
from mirrorlab.app.signals import Paused
from mirrorlab.app.stages.configure import network_study
from mirrorlab.app.stages.distances import measure
from mirrorlab.app.version import code_version
from mirrorlab.deep.datasets import ImageSet, load_images
from mirrorlab.deep.job import NetworkJob, Pacing, RunConfig
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.result import RESULT_FILE, Result
from mirrorlab.errors import InputError, RunFailed, require
from mirrorlab.files import write_text
from mirrorlab.studies.networks.results import NetworkResults

STUDIES = ("paper", "fast")
TUNING_EPOCHS = 40  # as many as an H100 trains in 30 s
REHEARSAL = ["data=digits", "train.width=4", "train.epochs=2", "train.extra_epochs=0", "train.cutout=0"]
REHEARSAL += ["train.batch_size=256", "train.target_accuracy=0"]
_TIME_IS_UP = "Time is up. The same command goes on, and --list shows what is left."


@dataclass(frozen=True)
class Run:
    """A piece that trains one network. Like every piece, it is done once its file exists."""

    file: Path
    job: NetworkJob
    group: str  # neighbours of one group share the device


@dataclass(frozen=True)
class Command:
    """A piece that keeps the output of `python -m WORDS`."""

    file: Path
    words: list[str]

    @property
    def group(self) -> str:
        return self.file.stem


class Publisher:
    """The pieces of work, and the files that they write."""

    def __init__(self, data_root: str | None, commit: str, rehearse: bool) -> None:
        self.data_root, self.commit, self.rehearse = data_root, commit, rehearse
        self.scratch = HOME / "runs" / ("rehearsal" if rehearse else "publish")
        self.readme = (self.scratch if rehearse else HOME) / "README.md"
        self.folder = self.readme.parent / "published"
        overrides = REHEARSAL if rehearse else []
        self.base = compose(["study=paper", *overrides])
        self.settings = {
            study: {name: compose([f"study={study}", f"potential={name}", *overrides]) for name in self.base.potentials}
            for study in STUDIES
        }

    @cached_property
    def images(self) -> ImageSet:
        return load_images(replace(self.base.data, root=self.data_root))

    def pieces(self) -> list[Run | Command]:
        """In the order that gives the most if time runs out."""
        first, *further = self.base.seeds
        epoch = ["benchmarks.epoch", *(["--data-root", self.data_root] if self.data_root else [])]
        return [
            *self._runs(first),
            Command(self.folder / "checks-optimizer.txt", _gpu_tests("optim")),
            Command(self.folder / "checks-step.txt", _gpu_tests("deep")),
            *(run for seed in further for run in self._runs(seed)),
            Command(self.folder / "speed-epoch.txt", epoch + ["--rehearse"] * self.rehearse),
            Command(self.folder / "speed-step.txt", ["benchmarks.optimizer_step"]),
            *(run for settings in self.settings["fast"].values() for run in self._tuning_runs(settings)),
        ]

    def _runs(self, seed: int) -> Iterator[Run]:
        """`paper`'s small batches leave the GPU room for more runs. `fast` runs alone, because its time is a result."""
        for study in STUDIES:
            for name, settings in self.settings[study].items():
                file = self.folder / "runs" / f"{study}-{name}-{seed}.json"
                yield Run(file, settings.network_job([seed]), f"paper-{seed}" if study == "paper" else file.stem)

    def _tuning_runs(self, settings: Settings) -> Iterator[Run]:
        """A short `fast`, alone and with each option. It is scored on a tenth of the training set."""
        side, validation = (8, 140) if self.rehearse else (32, 5000)
        epochs = min(settings.train.epochs, TUNING_EPOCHS)
        short = replace(settings.train, epochs=epochs, validation=validation)
        for option, changes in _tuning_options(short, side).items():
            tuned = settings.model_copy(update={"train": replace(short, **changes), "prune_percents": []})
            file = self.folder / "tuning" / f"tune-{settings.potential.name}-{option}.json"
            yield Run(file, tuned.network_job([settings.seed]), file.stem)

    def work_through(self, pieces: Sequence[Run | Command], deadline: float) -> None:
        """Do the pieces that are left, in order, until `time.monotonic()` passes `deadline`."""
        failures = []
        left = [piece for piece in pieces if not piece.file.exists()]
        for _, neighbours in itertools.groupby(left, lambda piece: piece.group):
            if time.monotonic() >= deadline:
                raise Paused(_TIME_IS_UP)
            group = list(neighbours)
            print("==", *(piece.file.stem for piece in group), flush=True)
            if isinstance(group[0], Run):
                self._train([piece for piece in group if isinstance(piece, Run)], deadline)
            elif not self._execute(group[0], deadline):
                failures.append(group[0].file.stem)
                if "pytest" in group[0].words:  # nothing measured after a failed check could be trusted
                    break
        if failures:
            raise RunFailed(f"{' and '.join(failures)} failed")

    def _execute(self, command: Command, deadline: float) -> bool:
        """Say whether it succeeded."""
        this_code = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
        words, environment = [sys.executable, "-m", *command.words], {**os.environ, "PYTHONPATH": this_code}
        seconds = deadline - time.monotonic() if math.isfinite(deadline) else None
        with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
            try:
                status = subprocess.run(words, cwd=HOME, env=environment, stdout=log, timeout=seconds).returncode
            except subprocess.TimeoutExpired:
                raise Paused(_TIME_IS_UP) from None
            finally:
                log.seek(0)
                print(output := log.read())
        if status == 0:
            write_text(command.file, f"commit {self.commit}\n{output}")
        return status == 0

    def _train(self, runs: list[Run], deadline: float) -> None:
        """Train these at once, and record those that finish even if the others are stopped."""
        folders = {run.job.potential.name: self.scratch / run.file.stem for run in runs}
        for folder in folders.values():
            (folder / RESULT_FILE).unlink(missing_ok=True)

        def folder_for(config: RunConfig) -> Path:
            return folders[config.potential.name]

        pacing = Pacing(together=len(runs), checkpoint_seconds=self.base.checkpoint_seconds)
        store = checkpoints("publish")
        try:
            # The checkpoints are kept until a run is recorded, because measuring its distances takes a while.
            run_jobs([run.job for run in runs], pacing, self.images, folder_for, store, None, deadline, keep=True)
        finally:
            for run, folder in zip(runs, folders.values(), strict=True):
                if (folder / RESULT_FILE).exists():
                    self._record(run, folder)
                    discard_checkpoints(run.job, self.images, store)

    def _record(self, run: Run, folder: Path) -> None:
        result = Result.read(folder / RESULT_FILE).model_copy(update={"code_version": self.commit})
        if run.file.parent.name == "tuning":
            result.model_copy(update={"histograms": None, "zeros": None}).write(run.file)
        else:
            distances = measure(folder, network_study(self.settings[run.job.study]))
            PublishedResult(**dict(result), distances=distances).write(run.file)

    def recorded(self) -> list[NetworkResults]:
        """The runs so far. One made under other settings must not be averaged with the rest."""
        studies = [read_published(self.folder, network_study(self.settings[study])) for study in STUDIES]
        keys = {"images", "model", "potential", "train", "prune_percents"}
        for config in (run.config for results in studies if results for run in results.networks):
            today = self.settings[config.study].get(config.potential.name)
            if not today or config.model_dump(include=keys) != today.network_job([]).model_dump(include=keys):
                file = self.folder / "runs" / f"{config.study}-{config.potential.name}-{config.seed}.json"
                raise InputError(f"{file} was made with other settings than today's study={config.study}: delete it")
        return [results for results in studies if results]

    def collect(self) -> None:
        """Rebuild the table, the README's section and the reports from the recorded runs."""
        if not (studies := self.recorded()):
            return
        if self.rehearse:
            shutil.copy(HOME / "README.md", self.readme)
        write_published(studies, self.folder, self.readme)
        for results in studies:
            write_outputs(Results(results), self.scratch / f"report-{results.study.study}")
        print(f"Wrote {self.folder / RECORD} and {self.readme}. The full reports are in {self.scratch}.")


def _tuning_options(recipe: Recipe, side: int) -> dict[str, dict[str, Any]]:
    """The changes to try, by name, for images of `side` pixels."""
    rates = {f"x{factor:g}": {"lr": recipe.lr * factor} for factor in (1, 0.4, 2.5)}
    flips, batchnorm = {"alternate_flips": recipe.flip}, {"batchnorm_images": recipe.validation}
    small = {"small_epochs": recipe.epochs // 2, "small_size": side * 3 // 4} if recipe.epochs > 1 else {}
    return {**rates, "small": small, "batchnorm": batchnorm, "flips": flips, "all": flips | small | batchnorm}


def _gpu_tests(folder: str) -> list[str]:
    """Only the files that have GPU tests, because others import libraries that the machine may lack."""
    files = [file for file in (HOME / "tests" / folder).glob("test_*.py") if b"mark.gpu" in file.read_bytes()]
    paths = sorted(str(file.relative_to(HOME)) for file in files)
    return ["pytest", "-m", "gpu", "-q", "-W", "default", "-p", "no:cacheprovider", *paths]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m src.publish", description=__doc__)
    parser.add_argument("pieces", nargs="*", help="names or patterns such as 'fast-*' (default: all but 'tune-*')")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop with a checkpoint after this long")
    parser.add_argument("--list", action="store_true", help="show the pieces and which are done")
    parser.add_argument("--collect", action="store_true", help="only rebuild the table and the README from the runs")
    parser.add_argument(
        "--data-root", type=lambda path: str(Path(path).expanduser().resolve()), help="CIFAR-10's folder"
    )
    parser.add_argument("--commit", help="this code's commit, for a copy that has no git history")
    parser.add_argument("--rehearse", action="store_true", help="tiny runs on digits, written to runs/rehearsal")
    with short_errors():
        _publish(parser.parse_args())


def _publish(options: argparse.Namespace) -> None:
    require(options.minutes > 0, "--minutes", options.minutes, "above 0")
    deadline = time.monotonic() + 60 * options.minutes
    publisher = Publisher(options.data_root, options.commit or code_version(), options.rehearse)
    pieces = {piece.file.stem: piece for piece in publisher.pieces()}
    if options.list:
        for name, piece in pieces.items():
            print(f"{name:20} {'done' if piece.file.exists() else 'to do'}")
        return
    if options.collect:
        publisher.collect()
        return
    if unknown := [pattern for pattern in options.pieces if not fnmatch.filter(pieces, pattern)]:
        raise InputError(f"no piece matches {unknown[0]!r}: see --list")
    if not options.rehearse:
        compose(["device=cuda"])
        if not re.fullmatch("[0-9a-f]{7,40}", commit := publisher.commit):
            raise InputError(f"published runs must name a commit, got {commit}: commit first, or pass --commit")

    publisher.recorded()
    patterns = options.pieces or ["paper-*", "fast-*", "checks-*", "speed-*"]
    chosen = [piece for name, piece in pieces.items() if any(fnmatch.fnmatch(name, each) for each in patterns)]
    try:
        publisher.work_through(chosen, deadline)
    finally:
        publisher.collect()
