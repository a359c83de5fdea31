"""Where things lie: the configuration, and the pipeline's files under a root folder."""

import itertools
import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/, params.yaml and dvc.yaml inside the package.
CHECKOUT = None if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
HOME = CHECKOUT or PACKAGE / "shipped"
CONF = HOME / "conf"
STUDIES = CONF / "studies"
RUNS = Path("runs")  # where commands make their folders, unless told otherwise


def study_names() -> list[str]:
    return sorted(file.stem for file in STUDIES.glob("*.yaml"))


def workspace() -> Path:
    """The current folder, or the real checkout while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def checkpoints(owner: str) -> Path:
    """DVC deletes a stage's outputs before it runs, so checkpoints are not among them."""
    return workspace() / ".checkpoints" / owner


def spare_checkpoints() -> Path:
    """For when the workspace is full or read-only."""
    return platformdirs.user_cache_path("mirrorlab") / "checkpoints"


class PipelinePaths:
    """The pipeline's files. Without DVC, finished networks stay in `kept_checkpoints` until every stage is done."""

    def __init__(self, root: Path = Path(), kept_checkpoints: Path | None = None) -> None:
        self.root, self.kept_checkpoints = root, kept_checkpoints
        self.images = root / "data" / "images.npz"
        self.results = root / "results"
        self.watched = self.results / "watched.txt"
        self.studies = self.results / "studies"
        self.baselines = self.results / "optimizers"
        self.distances = self.results / "distances.json"

    def config(self, stage: str) -> Path:
        return self.results / "config" / f"{stage}.json"

    def problem(self, samples: int) -> Path:
        return self.root / "data" / "synthetic" / f"{samples}.npz"

    def linear(self, potential: str) -> Path:
        return self.results / "linear" / f"{potential}.json"

    def network(self, potential: str, seed: int) -> Path:
        return self.results / "networks" / potential / f"seed{seed}"

    def baseline(self, optimizer: str, seed: int) -> Path:
        return self.baselines / optimizer / f"seed{seed}"

    def study(self, name: str) -> Path:
        return self.studies / f"{name}.json"


def new_folder(parent: Path, name: str) -> Path:
    """A folder that no other run has, even one that starts in the same second."""
    stamped = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    parent.mkdir(parents=True, exist_ok=True)
    for copy in itertools.count(1):
        with suppress(FileExistsError):
            (folder := parent / (stamped if copy == 1 else f"{stamped}-{copy}")).mkdir()
            break
    return folder
