"""Train the networks of one potential or optimizer. One that diverges is recorded, and the pipeline goes on."""

from mirrorlab.app.paths import PipelinePaths, checkpoints
from mirrorlab.app.runner import run_jobs
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.job import NetworkJob, Pacing
from mirrorlab.files import read_model


def run(paths: PipelinePaths, name: str) -> None:
    job = read_model(paths.config(f"train-{name}"), NetworkJob)
    # The pacing changes no result, so dvc.yaml does not list it and an edit to it retrains nothing.
    pacing = read_model(paths.config("pacing"), Pacing)
    images = ImageSet.load(paths.images)
    folder = paths.network if job.optimizer == "smd" else paths.baseline
    tracker, kept = Tracker(f"{job.study}-{images.name}"), paths.kept_checkpoints
    store = kept or checkpoints("pipeline")
    run_jobs([job], pacing, images, lambda config: folder(name, config.seed), store, tracker, keep=kept is not None)
