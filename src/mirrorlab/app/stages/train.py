"""Train one potential's networks. One that diverges is recorded as such, and the pipeline goes on."""

from functools import partial

from mirrorlab.app.paths import CHECKPOINTS, Layout
from mirrorlab.app.runner import train_networks
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.images import ImageSet
from mirrorlab.files import read_json


def run(layout: Layout, potential: str) -> None:
    job, images = read_json(layout.config(f"train-{potential}")), ImageSet.load(layout.images)
    tracker = Tracker(f"{job['study']}-{images.name}")
    train_networks(job, images, partial(layout.network, potential), CHECKPOINTS / "pipeline", tracker)
