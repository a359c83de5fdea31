"""The MLflow store: opening it, and bringing one of its runs up to date."""

import logging
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mirrorlab.files import Record, flattened, remove_scratch, replacing, write_json

RUNNING = "RUNNING"
_TOKEN = "mirrorlab.token"

# It prints a traceback for each error that it also raises.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


@dataclass
class Entry:
    """All that the store should hold of one run. Its token names it before the store has given it an id."""

    token: str
    experiment: str
    name: str
    config: Record
    tags: dict[str, str]
    points: list[tuple[str, float, int]] = field(default_factory=list)  # key, value, step
    files: list[tuple[str, str | None, int]] = field(default_factory=list)  # path, folder, time of last change
    status: str = RUNNING


@dataclass
class Delivered:
    """How much of an entry the store is known to have."""

    run_id: str = ""
    artifacts: str = ""
    last_steps: dict[str, int] = field(default_factory=dict)
    points: int = 0


class Store:
    """The store at `uri`, or else the one that a bare `mlflow ui` opens in `home`."""

    def __init__(self, home: Path, uri: str | None) -> None:
        self.home, self.database = home, None if uri else home / "mlflow.db"
        self.client = MlflowClient(uri) if uri else self._open_local(home / "mlflow.db")

    def _open_local(self, database: Path) -> MlflowClient:
        with FileLock(f"{database}.lock"):
            if not database.exists():
                # Made apart, because a kill or a full disk would leave half of the tables, which MLflow can't mend.
                remove_scratch(database)
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, replacing(database) as scratch:
                    MlflowClient(f"sqlite:///{folder}/mlflow.db")
                    shutil.copyfile(f"{folder}/mlflow.db", scratch)
            return MlflowClient(f"sqlite:///{database}")

    def experiment(self, name: str) -> str:
        if self.database is None:
            try:
                return self._find_or_create(name, None)
            except MlflowException as error:
                if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "BAD_REQUEST"):
                    raise
                return self._find_or_create(name, None)  # another job created it in the same moment
        with FileLock(f"{self.database}.lock"):
            found = self._find_or_create(name, str(self.home / "mlruns" / name))
            _make_paths_relative(self.database)
        return found

    def _find_or_create(self, name: str, artifacts: str | None) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is not None and found.lifecycle_stage == "active":
            return found.experiment_id
        if found is not None:
            # A deleted experiment keeps its name, and only an active one can be renamed.
            self.client.restore_experiment(found.experiment_id)
            self.client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
            self.client.delete_experiment(found.experiment_id)
        # The tag marks it as model training, not as a GenAI application.
        return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})

    def deliver(self, entry: Entry, known: Delivered | None = None) -> Delivered:
        """Add what the store lacks. With nothing `known`, as after a failure or a kill, ask the store first."""
        status, count = entry.status, len(entry.points)  # in this order, because the entry grows meanwhile
        known = known or self._reopen(entry)
        # A resumed run repeats the epochs since its checkpoint, and MLflow would keep both copies.
        now, last = int(time.time() * 1000), known.last_steps
        points = entry.points[known.points : count]
        if new := [Metric(key, value, now, step) for key, value, step in points if step > last.get(key, -1)]:
            self.client.log_batch(known.run_id, metrics=new)
        known.points = count
        if status != RUNNING:
            for file, folder, changed in entry.files:
                with suppress(FileNotFoundError):  # by now it may be gone, or another run's
                    if Path(file).stat().st_mtime_ns == changed:
                        self._attach(known, file, folder)
            self.client.log_batch(known.run_id, tags=[RunTag(key, str(value)) for key, value in entry.tags.items()])
            self.client.update_run(known.run_id, name=entry.name)
            self.client.set_terminated(known.run_id, status)
        return known

    def _reopen(self, entry: Entry) -> Delivered:
        experiment = self.experiment(entry.experiment)
        found = self.client.search_runs([experiment], f"tags.`{_TOKEN}` = '{entry.token}'")
        # The checkpoints of mirrorlab 0.1.0 hold the id itself.
        found = found or self.client.search_runs([experiment], f"attributes.run_id = '{entry.token}'")
        tags = {**entry.tags, _TOKEN: entry.token}
        run = found[0] if found else self.client.create_run(experiment, tags=tags, run_name=entry.name)
        known = Delivered(run.info.run_id, run.info.artifact_uri)
        if run.info.status != RUNNING:
            self.client.update_run(known.run_id, status=RUNNING)
        for key in run.data.metrics:
            known.last_steps[key] = max(point.step for point in self.client.get_metric_history(known.run_id, key))
        params = [Param(key, str(value)) for key, value in flattened(entry.config) if key not in run.data.params]
        if params:
            with tempfile.TemporaryDirectory() as folder:
                write_json(Path(folder, "config.json"), entry.config)
                self._attach(known, f"{folder}/config.json", None)
            self.client.log_batch(known.run_id, params=params)
        return known

    def _attach(self, known: Delivered, file: str, folder: str | None) -> None:
        if self.database is None or "://" in known.artifacts:
            self.client.log_artifact(known.run_id, file, folder)
        else:  # relative to the store, which is not always the current folder
            get_artifact_repository(str(self.home / known.artifacts)).log_artifact(file, folder)


def _make_paths_relative(database: Path) -> None:
    """MLflow stores absolute paths, which break when the folder moves, and has no call to change them."""
    with closing(sqlite3.connect(database, timeout=60)) as store, store:
        for experiment, name, old in store.execute(
            "SELECT experiment_id, name, artifact_location FROM experiments"
        ).fetchall():
            new = f"mlruns/{name}"
            if old != new and PurePath(old).parts[-2:] == ("mlruns", name):
                where, values = "WHERE experiment_id = :id", {"id": experiment, "old": old, "new": new}
                store.execute(f"UPDATE experiments SET artifact_location = :new {where}", values)
                store.execute(f"UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) {where}", values)
