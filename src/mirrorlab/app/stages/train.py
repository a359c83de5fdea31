"""Train the networks of one potential or optimizer. One that diverges is recorded, and the pipeline goes on."""

from mirrorlab.app.paths import Layout, checkpoints
from mirrorlab.app.runner import run_jobs
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.job import NetworkJob, Pacing
from mirrorlab.files import read_model


def run(layout: Layout, name: str) -> None:
    job = read_model(layout.config(f"train-{name}"), NetworkJob)
    # The pacing changes no result, so dvc.yaml does not list it and an edit to it retrains nothing.
    pacing = read_model(layout.config("pacing"), Pacing)
    images = ImageSet.load(layout.images)
    folder = layout.network if job.optimizer == "smd" else layout.baseline
    tracker, kept = Tracker(f"{job.study}-{images.name}"), layout.kept_checkpoints
    store = kept or checkpoints("pipeline")
    run_jobs([job], pacing, images, lambda config: folder(name, config.seed), store, tracker, keep=kept is not None)
