"""Train one potential's networks. One that diverges is recorded as such, and the pipeline goes on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mirrorlab.app.paths import Layout, checkpoints
from mirrorlab.app.runner import train_networks
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.files import read_json


def run(layout: Layout, potential: str) -> None:
    train_job(layout, f"train-{potential}", partial(layout.network, potential))


def train_job(layout: Layout, config_name: str, folder_for: Callable[[int], Path]) -> None:
    # The pacing changes no result, so dvc.yaml does not list it and an edit to it retrains nothing.
    job = read_json(layout.config(config_name)) | read_json(layout.config("pacing"))
    images = ImageSet.load(layout.images)
    tracker = Tracker(f"{job['study']}-{images.name}")
    kept = layout.kept_checkpoints
    train_networks(job, images, folder_for, kept or checkpoints("pipeline"), tracker, keep=kept is not None)
