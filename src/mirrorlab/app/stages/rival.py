"""Train the networks of one of torch's adaptive optimizers, to set beside SGD's."""

from functools import partial

from mirrorlab.app.paths import Layout
from mirrorlab.app.stages.train import train_job


def run(layout: Layout, name: str) -> None:
    train_job(layout, f"rival-{name}", partial(layout.rival, name))
