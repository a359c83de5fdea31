"""Train one potential's networks. One that diverges is recorded as such, and the pipeline goes on."""

from functools import partial

from mirrorlab.app.paths import Layout, checkpoints
from mirrorlab.app.runner import train_networks
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.images import ImageSet
from mirrorlab.files import read_json


def run(layout: Layout, potential: str) -> None:
    # The pacing changes no result, so dvc.yaml does not list it and an edit to it retrains nothing.
    job = read_json(layout.config(f"train-{potential}")) | read_json(layout.config("pacing"))
    images = ImageSet.load(layout.images)
    tracker = Tracker(f"{job['study']}-{images.name}")
    train_networks(job, images, partial(layout.network, potential), checkpoints("pipeline"), tracker)
