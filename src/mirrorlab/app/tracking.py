"""A copy of every run in MLflow, for browsing. The result files are the record."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from mirrorlab.app.paths import workspace
from mirrorlab.app.version import code_version
from mirrorlab.errors import InputError
from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED, FITTED


class Tracker:
    """One experiment, in the store that a bare `mlflow ui` opens, or at MLFLOW_TRACKING_URI."""

    def __init__(self, experiment: str) -> None:
        home = workspace()
        database, chosen = home / "mlflow.db", os.environ.get("MLFLOW_TRACKING_URI")
        artifacts = None if chosen else str(home / "mlruns" / experiment)
        # Parallel runs would race to create the database and the experiment.
        with FileLock(home / "mlflow.db.lock"):
            try:
                self.client = MlflowClient(chosen or f"sqlite:///{database}")
                self.experiment = self._open(experiment, artifacts)
            except Exception as error:  # each back end has errors of its own
                reason = str(error).splitlines()[0]
                raise InputError(f"can't open the MLflow store {chosen or database}: {reason}") from error
            if artifacts:
                _follow_move(database, self.experiment, artifacts)

    def _open(self, name: str, artifacts: str | None) -> str:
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

    @contextmanager
    def run(self, name: str, config: Record, tags: Mapping[str, str], resume: str | None = None) -> Iterator["Run"]:
        """A new run, or the run `resume` if the store still has it. It never stays RUNNING after an error."""
        run = Run(self.client, self._reopen(resume) or self._create(name, config, tags), name)
        try:
            yield run
        except BaseException as error:
            if not run.ended:
                self.client.set_terminated(run.id, "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
            raise
        if not run.ended:
            self.client.set_terminated(run.id)

    def _reopen(self, run_id: str | None) -> str | None:
        try:
            if run_id is None or self.client.get_run(run_id).info.lifecycle_stage != "active":
                return None
        except MlflowException:
            return None
        self.client.update_run(run_id, status="RUNNING")
        return run_id

    def _create(self, name: str, config: Record, tags: Mapping[str, str]) -> str:
        version = code_version()
        tags = {
            **tags,
            "code_version": version,
            "mlflow.source.git.commit": version,
            "mlflow.source.name": "mirrorlab",
        }
        run_id = self.client.create_run(self.experiment, tags=tags, run_name=name).info.run_id
        self.client.log_batch(run_id, params=[Param(key, str(value)) for key, value in _flatten(config)])
        self.client.log_dict(run_id, config, "config.json")
        return run_id


class Run:
    def __init__(self, client: MlflowClient, run_id: str, name: str) -> None:
        self.client, self.id, self.name, self.ended = client, run_id, name, False
        # A resumed run repeats the epochs since its checkpoint, and MLflow would keep both copies.
        self._last_step = max((point.step for point in client.get_metric_history(run_id, "loss")), default=-1)

    def log_curve(self, rows: Sequence[Record], step_key: str) -> None:
        """Log the rows that are new."""
        new = [row for row in rows if row[step_key] > self._last_step]
        if new:
            self._log([(key, value, row[step_key]) for row in new for key, value in row.items() if key != step_key])
            self._last_step = new[-1][step_key]

    def attach(self, file: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.id, str(file), folder)

    def end(self, result: Record) -> None:
        """Log the final metrics and the outcome. The name of a run that did not fit says so."""
        status, logged = result["status"], self.client.get_run(self.id).data.metrics
        metrics = {**result["metrics"], "fitted": float(status == FITTED)}
        self._log([(key, value, max(self._last_step, 0)) for key, value in metrics.items() if key not in logged])
        self.client.set_tag(self.id, "outcome", status)
        self.client.set_tag(self.id, "mlflow.note.content", f"{status}: {result['reason']}")
        if status != FITTED:
            self.client.update_run(self.id, name=f"{self.name} ({status})")
        self.client.set_terminated(self.id, "FAILED" if status == DIVERGED else "FINISHED")
        self.ended = True

    def _log(self, points: Sequence[tuple[str, float, int]]) -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.id, metrics=[Metric(key, value, now, step) for key, value, step in points])


def _flatten(config: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _follow_move(database: Path, experiment: str, artifacts: str) -> None:
    """MLflow stores absolute paths and has no call to change them, so a moved checkout would write to its old place."""
    with closing(sqlite3.connect(database, timeout=60)) as store, store:
        where = "WHERE experiment_id = :id"
        values = {"id": experiment, "new": artifacts}
        [values["old"]] = store.execute(f"SELECT artifact_location FROM experiments {where}", values).fetchone()
        if values["old"] != artifacts and Path(values["old"]).parts[-2:] == Path(artifacts).parts[-2:]:
            store.execute(f"UPDATE experiments SET artifact_location = :new {where}", values)
            store.execute(f"UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) {where}", values)
