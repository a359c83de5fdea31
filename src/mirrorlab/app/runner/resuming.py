"""Which checkpoint or result belongs to a run, including those that earlier releases stored."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from mirrorlab import migrations
from mirrorlab.app.console import warn
from mirrorlab.app.paths import RUNS, spare_checkpoints
from mirrorlab.app.potentials import build
from mirrorlab.deep import checkpoint, processes
from mirrorlab.deep.checkpoint import Checkpoints, RunMetadata
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import NetworkJob, RunConfig
from mirrorlab.deep.models import source_digest
from mirrorlab.deep.result import Result, unfinished_runs
from mirrorlab.deep.training import Training


def run_configs(job: NetworkJob) -> list[RunConfig]:
    settings = {key: value for key, value in job if key != "seeds"} | asdict(Hardware.for_job(job))
    # The job has digests too, but a user's files may have been edited since it was written.
    settings["model_digest"] = source_digest(job.model)
    settings["potential"] = job.potential.with_source_hash()
    return [RunConfig(**settings, seed=seed) for seed in job.seeds]


def lock_checkpoints(config: RunConfig, images: ImageSet, folder: Path, locks: ExitStack) -> Checkpoints:
    identity = config.identity(images.digest)
    store = locks.enter_context(checkpoint.lock_checkpoints(folder, identity, spare_checkpoints(), warn))
    unfinished = [each.model_dump(mode="json") for each in unfinished_runs(RUNS).values()]
    for key in migrations.checkpoint_keys(config.model_dump(mode="json"), identity, folder, unfinished):
        store.take_over(key)
    return store


def resumed(config: RunConfig, store: Checkpoints | None, images: ImageSet, hardware: Hardware) -> Training:
    potential = build(config.potential)
    training = Training(potential, config.train, images, config.seed, hardware, config.optimizer, config.model)
    if state := processes.broadcast(store.load() if store else None):
        if store:
            store.metadata.run = migrations.tracked_run(state) or store.metadata.run
        if state["training"]:
            training.load_state_dict(state["training"])
    return training


def earlier_metadata(store: Checkpoints, parent: Path) -> dict[str, RunMetadata]:
    """Metadata for the runs that 0.2.0 paused with other settings than `store`'s, made from their folders in `parent`.

    Their hashes of images and code can't be compared with today's, so they count as equal.
    """
    digests = {key: value for key, value in store.identity.items() if key in checkpoint.DIGESTS}
    found = {
        name: RunMetadata(label=other.label, identity=other.identity("") | digests)
        for name, other in unfinished_runs(parent).items()
    }
    return {name: metadata for name, metadata in found.items() if metadata.identity != store.identity}


def is_result_of(result: Result, job: NetworkJob, images: ImageSet, written: float = 0) -> bool:
    """Whether training `job` on this machine would only repeat `result`, whose file has the date `written`."""
    [config], digest = run_configs(job), images.with_validation(job.train.validation).digest
    older, edited = migrations.with_digests_of_0_2_0(config.model_dump())
    wanted = [config, RunConfig(**older)] if edited <= written else [config]
    same_training = result.config.identity(result.data_hash) in [each.identity(digest) for each in wanted]
    return same_training and result.config.prune_percents == config.prune_percents


def discard_checkpoints(job: NetworkJob, images: ImageSet, folder: Path) -> None:
    """Remove what `run_jobs` left with `keep`."""
    with ExitStack() as locks:
        for config in run_configs(job):
            lock_checkpoints(config, images, folder, locks).discard()
