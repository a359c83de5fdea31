"""What there is to publish, in pieces. A piece is done once its file exists."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mirrorlab.app.config import compose
from mirrorlab.app.config.settings import Settings
from mirrorlab.app.paths import HOME
from mirrorlab.deep.datasets import ImageSet, load_images
from mirrorlab.deep.job import NetworkJob

STUDIES = ("paper", "fast")
TUNING_EPOCHS = 40  # as many as an H100 trains in 30 s
REHEARSAL = ["data=digits", "train.width=4", "train.epochs=2", "train.extra_epochs=0", "train.cutout=0"]
REHEARSAL += ["train.batch_size=256", "train.target_accuracy=0"]


class Piece(NamedTuple):
    file: Path
    work: NetworkJob | list[str]  # a network to train, or the words of a `python -m` whose output is kept
    group: str = ""  # networks of one group share the device


class Publication:
    """Where the results go, and the settings of each published study and potential."""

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

    def pieces(self) -> Iterator[Piece]:
        """In the order that gives the most if time runs out."""
        first, *further = self.base.seeds
        yield from self._runs(first)
        yield Piece(self.folder / "checks-optimizer.txt", _gpu_tests("optim"))
        yield Piece(self.folder / "checks-step.txt", _gpu_tests("deep"))
        for seed in further:
            yield from self._runs(seed)
        data = ["--data-root", self.data_root] if self.data_root else []
        yield Piece(self.folder / "speed-epoch.txt", ["benchmarks.epoch", *data, *["--rehearse"] * self.rehearse])
        yield Piece(self.folder / "speed-step.txt", ["benchmarks.optimizer_step"])
        for settings in self.settings["fast"].values():
            yield from self._tuning_runs(settings)

    def _runs(self, seed: int) -> Iterator[Piece]:
        """`paper`'s small batches leave the GPU room for more runs. `fast` runs alone, because its time is a result."""
        for study in STUDIES:
            for name, settings in self.settings[study].items():
                file = self.folder / "runs" / f"{study}-{name}-{seed}.json"
                yield Piece(file, settings.network_job([seed]), f"paper-{seed}" if study == "paper" else "")

    def _tuning_runs(self, settings: Settings) -> Iterator[Piece]:
        """A short `fast`, alone and with each option. It is scored on a tenth of the training set."""
        side, validation = (8, 140) if self.rehearse else (32, 5000)
        short = replace(settings.train, epochs=min(settings.train.epochs, TUNING_EPOCHS), validation=validation)
        flips, batchnorm = {"alternate_flips": short.flip}, {"batchnorm_images": validation}
        small = {"small_epochs": short.epochs // 2, "small_size": side * 3 // 4} if short.epochs > 1 else {}
        options: dict[str, Any] = {f"x{factor:g}": {"lr": short.lr * factor} for factor in (1, 0.4, 2.5)}
        options |= {"small": small, "batchnorm": batchnorm, "flips": flips, "all": flips | small | batchnorm}
        for option, changes in options.items():
            tuned = settings.model_copy(update={"train": replace(short, **changes), "prune_percents": []})
            file = self.folder / "tuning" / f"tune-{settings.potential.name}-{option}.json"
            yield Piece(file, tuned.network_job([settings.seed]))


def _gpu_tests(folder: str) -> list[str]:
    """Only the files that have GPU tests, because others import libraries that the machine may lack."""
    files = [file for file in (HOME / "tests" / folder).glob("test_*.py") if b"mark.gpu" in file.read_bytes()]
    paths = sorted(str(file.relative_to(HOME)) for file in files)
    return ["pytest", "-m", "gpu", "-q", "-W", "default", "-p", "no:cacheprovider", *paths]
