"""Train the networks of one of torch's adaptive optimizers, to set beside SGD's."""

from mirrorlab.app.paths import Layout
from mirrorlab.app.stages.train import train_job


def run(layout: Layout, name: str) -> None:
    train_job(layout, f"rival-{name}", lambda seed: layout.results / "studies" / "optimizers" / name / f"seed{seed}")
