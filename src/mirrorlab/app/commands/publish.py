"""Every GPU check and measurement, in pieces of under nine minutes, and the files in published/."""

import argparse
import fnmatch
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from mirrorlab.app import version
from mirrorlab.app.config import Settings, compose
from mirrorlab.app.exits import RunFailed, short_errors
from mirrorlab.app.overview import write_outputs
from mirrorlab.app.overview.published import read_published, write_published
from mirrorlab.app.overview.results import Results
from mirrorlab.app.paths import HOME, PACKAGE, checkpoints
from mirrorlab.app.runner import train_networks
from mirrorlab.app.signals import Paused
from mirrorlab.app.stages.configure import describe_study
from mirrorlab.app.stages.distances import measure
from mirrorlab.deep.datasets import load_images
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.models import DEFAULT_MODEL
from mirrorlab.errors import InputError
from mirrorlab.files import Record, write_json, write_text
from mirrorlab.studies.networks.results import NetworkResults, NetworkStudy

# A turn leaves time to start up, to finish an epoch, and to save or analyse the network.
TURN_SECONDS = 8 * 60
STUDIES = ("paper", "fast")
RATE_FACTORS = (0.4, 1.0, 2.5)
REHEARSAL = ["data=digits", "train.width=4", "train.epochs=2", "train.extra_epochs=0", "train.cutout=0"]
REHEARSAL += ["train.batch_size=256", "train.target_accuracy=0"]


class OutOfTime(Exception):
    """A piece used up its turn. The next one goes on from its checkpoint, or from the compiler's cache."""


class Piece(NamedTuple):
    """`make` takes the file to write and a deadline. A piece whose file exists is done."""

    file: Path
    make: Callable[[Path, float], None]
    resumes: bool = True  # from a checkpoint, when its turn ends
    vital: bool = False  # nothing measured after its failure could be trusted


class Campaign:
    """The pieces, and where they write."""

    def __init__(self, data_root: str | None, commit: str, rehearse: bool) -> None:
        self.data_root, self.commit, self.rehearse = data_root, commit, rehearse
        self.overrides = REHEARSAL if rehearse else []
        self.scratch = HOME / "runs" / ("rehearsal" if rehearse else "publish")
        self.readme = (self.scratch if rehearse else HOME) / "README.md"
        self.folder = self.readme.parent / "published"
        self.settings = {
            study: {name: self._compose(study, f"potential={name}") for name in self._compose(study).potentials}
            for study in STUDIES
        }

    def _compose(self, study: str, *overrides: str) -> Settings:
        return compose([f"study={study}", *self.overrides, *overrides])

    def _describe(self, study: str) -> NetworkStudy:
        return NetworkStudy.model_validate(describe_study(self.settings[study]))

    @cached_property
    def images(self) -> ImageSet:
        return load_images(replace(self._compose("paper").data, root=self.data_root))

    def pieces(self) -> dict[str, Piece]:
        """In the order that gives the most if time runs out."""
        # Only these two files have GPU tests, and they need neither MLflow nor DVC.
        checks = ["pytest", "-m", "gpu", "-q", "-W", "default", "-p", "no:cacheprovider"]
        epoch = ["benchmarks.epoch", *(["--data-root", self.data_root] if self.data_root else [])]
        commands = {
            "checks-optimizer": [*checks, "tests/test_optim.py", "tests/test_contract.py"],
            "checks-step": [*checks, "tests/test_step.py"],
            "speed-epoch": epoch + ["--rehearse"] * self.rehearse,
            "speed-step": ["benchmarks.optimizer_step"],
        }
        pieces = {
            name: Piece(
                self.folder / f"{name}.txt", partial(self._command, words), resumes=False, vital="pytest" in words
            )
            for name, words in commands.items()
        }
        for seed in self._describe("paper").seeds:
            for study in ("fast", "paper"):
                for name in reversed(self.settings[study]):  # l1 takes longest
                    file = self.folder / "runs" / f"{study}-{name}-{seed}.json"
                    pieces[file.stem] = Piece(file, partial(self._run, study, name, seed))
        for name in self.settings["fast"]:
            for factor in RATE_FACTORS:
                file = self.folder / "tuning" / f"tune-{name}-x{factor:g}.json"
                pieces[file.stem] = Piece(file, partial(self._tune, name, factor))
        return pieces

    def _command(self, words: list[str], file: Path, deadline: float) -> None:
        this_code = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
        command, environment = [sys.executable, "-m", *words], {**os.environ, "PYTHONPATH": this_code}
        with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
            try:
                seconds = deadline - time.monotonic()
                subprocess.run(command, cwd=HOME, env=environment, stdout=log, timeout=seconds, check=True)
            except subprocess.TimeoutExpired:
                raise OutOfTime from None
            except subprocess.CalledProcessError as error:
                raise RunFailed(f"python -m {' '.join(words)} failed") from error
            finally:
                log.seek(0)
                print(output := log.read())
        write_text(file, f"commit {self.commit}\n{output}")

    def _train(self, settings: Settings, seed: int, folder: Path, deadline: float) -> Record:
        job = settings.network_job([seed]) | settings.pacing()
        try:
            results = train_networks(job, self.images, lambda _: folder, checkpoints("publish"), None, deadline)
        except Paused:
            if time.monotonic() < deadline:
                raise
            raise OutOfTime from None
        [result] = results.values()
        return {**result, "code_version": self.commit}

    def _tune(self, name: str, factor: float, file: Path, deadline: float) -> None:
        """study=fast at another rate, judged on a tenth of the training set."""
        base = self.settings["fast"][name]
        changes = [f"train.lr={base.train.lr * factor}", f"train.validation={len(self.images.train_labels) // 10}"]
        settings = self._compose("fast", f"potential={name}", "prune_percents=[]", *changes)
        result = self._train(settings, base.seed, self.scratch / file.stem, deadline)
        write_json(file, {key: result[key] for key in ("config", "status", "metrics", "device", "code_version")})

    def _run(self, study: str, name: str, seed: int, file: Path, deadline: float) -> None:
        folder = self.scratch / file.stem
        result = self._train(self.settings[study][name], seed, folder, deadline)
        # Measured now, because the weights are too large to keep in git.
        result["distances"] = [vars(row) for row in measure(folder, self._describe(study))]
        result["curve"] = [{key: round(value, 5) for key, value in row.items()} for row in result["curve"]]
        write_json(file, result, indent=None)

    def recorded(self) -> list[NetworkResults]:
        """The runs so far. One made under other settings must not be averaged with the rest."""
        studies = [found for study in STUDIES if (found := read_published(self.folder, self._describe(study)))]
        for config in (run.config.model_dump() for results in studies for run in results.networks):
            study, name = config["study"], config["potential"]["name"]
            now = self.settings[study][name].network_job([]) if name in self.settings[study] else {}
            made = {"model": DEFAULT_MODEL, **config}  # mirrorlab 0.1.0 had no other
            if any(made[key] != now.get(key) for key in ("images", "model", "potential", "train", "prune_percents")):
                file = self.folder / "runs" / f"{study}-{name}-{config['seed']}.json"
                raise InputError(f"{file} was made with other settings than today's study={study}: delete it")
        return studies

    def collect(self) -> None:
        studies = self.recorded()
        if not studies:
            return
        if self.rehearse:
            shutil.copy(HOME / "README.md", self.readme)
        write_published(studies, self.folder, self.readme)
        for results in studies:
            write_outputs(Results(results), self.scratch / f"report-{results.study.study}")
        print(f"Wrote {self.folder / 'cifar10.csv'} and {self.readme}. The full reports are in {self.scratch}.")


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
    campaign = Campaign(options.data_root, options.commit or version.code_version(), options.rehearse)
    pieces = campaign.pieces()
    if options.list:
        for name, piece in pieces.items():
            print(f"{name:18} {'done' if piece.file.exists() else 'to do'}")
        return
    if options.collect:
        campaign.collect()
        return
    if unknown := [pattern for pattern in options.pieces if not fnmatch.filter(pieces, pattern)]:
        raise InputError(f"no piece matches {unknown[0]!r}: see --list")
    if not options.rehearse:
        compose(["device=cuda"])
        if not re.fullmatch("[0-9a-f]{7,40}", campaign.commit):
            raise InputError(
                f"published runs must name a commit, got {campaign.commit}: commit first, or pass --commit"
            )

    campaign.recorded()
    patterns = options.pieces or ["checks-*", "speed-*", "fast-*", "paper-*"]
    chosen = {name: piece for name, piece in pieces.items() if any(fnmatch.fnmatch(name, each) for each in patterns)}
    try:
        _work_through(
            chosen, time.monotonic() + min(60 * options.minutes, TURN_SECONDS if len(chosen) == 1 else math.inf)
        )
    finally:
        campaign.collect()


def _work_through(pieces: dict[str, Piece], end: float) -> None:
    """Pieces take turns, so that one long run can't hold up the others."""
    waiting = deque(name for name, piece in pieces.items() if not piece.file.exists())
    failures = []
    while waiting and time.monotonic() < end:
        name = waiting.popleft()
        print(f"== {name}", flush=True)
        try:
            pieces[name].make(pieces[name].file, min(end, time.monotonic() + TURN_SECONDS))
        except OutOfTime:
            if pieces[name].resumes:
                waiting.append(name)
            else:
                failures.append(f"{name} ran out of time")
        except RunFailed as failure:
            if pieces[name].vital:
                raise
            failures.append(str(failure))
    if failures:
        raise RunFailed("; ".join(failures))
    if waiting:
        raise Paused(f"Time is up, with {', '.join(waiting)} to do. The same command goes on.")
