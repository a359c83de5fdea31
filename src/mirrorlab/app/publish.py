"""Every GPU check and measurement, in pieces of under nine minutes, and the files in published/."""

import argparse
import fnmatch
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from mirrorlab.app import version
from mirrorlab.app.config import Settings, compose
from mirrorlab.app.exits import RunFailed, short_errors
from mirrorlab.app.paths import CHECKPOINTS, HOME
from mirrorlab.app.runner import Paused, train_networks
from mirrorlab.app.stages.configure import describe_study
from mirrorlab.app.stages.distances import measure
from mirrorlab.app.stages.prepare import load_images
from mirrorlab.deep.images import ImageSet
from mirrorlab.errors import InputError
from mirrorlab.files import Record, write_json, write_text
from mirrorlab.report.outputs import write_outputs
from mirrorlab.report.published import read_published, write_published

# Leaves time to start up, to finish an epoch, and to save or analyse the network.
TRAINING_SECONDS = 7.5 * 60
STUDIES = ("paper", "fast")
RATE_FACTORS = (0.4, 1.0, 2.5)
REHEARSAL = ["study.images=digits", "train.width=4", "train.epochs=2", "train.extra_epochs=0", "train.cutout=0"]
REHEARSAL += ["train.batch_size=256", "train.target_accuracy=0"]


class OutOfTime(Paused):
    """A piece used up its time. Running it again goes on from its checkpoint."""


class Campaign:
    """Each piece ends by writing one file, and a piece whose file exists is done."""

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

    def _describe(self, study: str) -> Record:
        each = self.settings[study]
        return describe_study(next(iter(each.values())), each)

    @cached_property
    def images(self) -> ImageSet:
        return load_images(self._describe("paper")["images"], self.data_root)

    def pieces(self) -> dict[str, tuple[Path, Callable[[Path], None]]]:
        """By name: the file that a piece writes, and the function that writes it."""
        checks = ["pytest", "-m", "gpu", "-q", "-p", "no:cacheprovider"]
        epoch = ["benchmarks.epoch", *(["--data-root", self.data_root] if self.data_root else [])]
        epoch += ["--rehearse"] * self.rehearse
        commands = {"checks": checks, "speed-step": ["benchmarks.optimizer_step"], "speed-epoch": epoch}
        pieces: dict[str, tuple[Path, Callable[[Path], None]]] = {
            name: (self.folder / f"{name}.txt", partial(self._command, words)) for name, words in commands.items()
        }
        for name in self.settings["fast"]:
            for factor in RATE_FACTORS:
                piece = f"tune-{name}-x{factor:g}"
                pieces[piece] = self.folder / "tuning" / f"{piece}.json", partial(self._tune, name, factor)
        for study in ("fast", "paper"):
            for seed in self._describe(study)["seeds"]:
                for name in self.settings[study]:
                    piece = f"{study}-{name}-{seed}"
                    pieces[piece] = self.folder / "runs" / f"{piece}.json", partial(self._run, study, name, seed)
        return pieces

    def _command(self, words: list[str], file: Path) -> None:
        done = subprocess.run([sys.executable, "-m", *words], cwd=HOME, stdout=subprocess.PIPE, text=True, check=False)
        print(done.stdout)
        if done.returncode:
            raise RunFailed(f"python -m {' '.join(words)} failed")
        write_text(file, f"commit {self.commit}\n{done.stdout}")

    def _train(self, settings: Settings, seed: int, folder: Path) -> Record:
        deadline, job = time.monotonic() + TRAINING_SECONDS, settings.network_job([seed])
        try:
            [result] = train_networks(
                job, self.images, lambda _: folder, HOME / CHECKPOINTS / "publish", None, deadline
            )
        except Paused as pause:
            raise pause if time.monotonic() < deadline else OutOfTime() from None
        return {**result, "code_version": self.commit}

    def _tune(self, name: str, factor: float, file: Path) -> None:
        """study=fast at another rate, judged on a tenth of the training set."""
        base = self.settings["fast"][name]
        changes = [f"train.lr={base.train.lr * factor}", f"train.validation={len(self.images.train_labels) // 10}"]
        settings = self._compose("fast", f"potential={name}", "prune_percents=[]", *changes)
        result = self._train(settings, base.seed, self.scratch / file.stem)
        write_json(file, {key: result[key] for key in ("config", "status", "metrics", "device", "code_version")})

    def _run(self, study: str, name: str, seed: int, file: Path) -> None:
        folder = self.scratch / file.stem
        result = self._train(self.settings[study][name], seed, folder)
        # Measured now, because the weights are too large to keep in git.
        result["distances"] = measure(folder, self._describe(study))
        result["curve"] = [{key: round(value, 5) for key, value in row.items()} for row in result["curve"]]
        write_json(file, result, indent=None)

    def collect(self) -> None:
        studies = [found for study in STUDIES if (found := read_published(self.folder, self._describe(study)))]
        if not studies:
            return
        if self.rehearse:
            shutil.copy(HOME / "README.md", self.readme)
        write_published(studies, self.folder, self.readme)
        for results in studies:
            write_outputs(results, self.scratch / f"report-{results.study['study']}")
        print(f"Wrote {self.folder / 'cifar10.csv'} and {self.readme}. The full reports are in {self.scratch}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m src.publish", description=__doc__)
    parser.add_argument("pieces", nargs="*", help="names or patterns such as 'fast-*' (default: all that are left)")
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
        for name, (file, _) in pieces.items():
            print(f"{name:18} {'done' if file.exists() else 'to do'}")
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

    chosen = [name for name in pieces if any(fnmatch.fnmatch(name, pattern) for pattern in options.pieces or "*")]
    try:
        for name in chosen:
            file, run = pieces[name]
            while not file.exists():
                print(f"== {name}", flush=True)
                try:
                    run(file)
                except OutOfTime:
                    if options.pieces == [name]:
                        raise Paused(f"{name} used up its time and saved a checkpoint. Run it again.") from None
    finally:
        campaign.collect()
