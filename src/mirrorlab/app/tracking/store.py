"""The MLflow store: opening it, and bringing one of its runs up to date."""

import json
import logging
import os
import re
import shutil
import tempfile
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunInfo, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy import URL

from mirrorlab.app.console import warn
from mirrorlab.app.tracking.view import add_curves_view
from mirrorlab.files import flattened, remove_scratch, replacing
from mirrorlab.report.palette import POTENTIAL_COLOURS

RUNNING = "RUNNING"
_TOKEN = "mirrorlab.token"
_MODEL_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # and not a GenAI application

# Training waits for each request, and MLflow's own retries take minutes to give up on a server.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
# It prints a traceback for each error that it also raises.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


@dataclass
class RunLog:
    """All that the store should hold of one run. Its token names it before the store has given it an id."""

    token: str
    experiment: str
    name: str
    config: dict[str, Any]
    tags: dict[str, str]
    points: list[tuple[str, float, int]] = field(default_factory=list)  # key, value, step
    files: list[tuple[str, str | None, int]] = field(default_factory=list)  # path, folder, time of last change
    status: str = RUNNING


class Store:
    """The store at `uri`, or else the local one that a bare `mlflow ui` opens in `home`."""

    def __init__(self, home: Path, uri: str | None) -> None:
        self._home, self._uri = home, uri
        self._open: dict[str, tuple[RunInfo, dict[str, int]]] = {}  # by token: a run, and each metric's last step

    @cached_property
    def client(self) -> MlflowClient:
        if self._uri:
            return MlflowClient(self._uri)
        database = self._home / "mlflow.db"
        with FileLock(f"{database}.lock"):
            if not database.exists():
                # Made apart, because a kill or a full disk would leave half of the tables, which MLflow can't mend.
                remove_scratch(database)
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, replacing(database) as scratch:
                    MlflowClient(sqlite_url(Path(folder, "mlflow.db")))
                    shutil.copyfile(Path(folder, "mlflow.db"), scratch)
            client = MlflowClient(sqlite_url(database))
        # MLflow makes any artifact path that it is given absolute, which would break when the folder moves.
        with suppress(AttributeError):
            client._tracking_client.store.artifact_root_uri = "mlruns"
        return client

    def deliver(self, entry: RunLog) -> None:
        """Add what the store lacks. After a failure or a kill, that begins by asking the store what it has."""
        run, last_steps = self._open.pop(entry.token) if entry.token in self._open else self._open_run(entry)
        now = int(time.time() * 1000)
        new = [Metric(key, value, now, step) for key, value, step in entry.points if step > last_steps.get(key, -1)]
        if entry.status == RUNNING:
            self.client.log_batch(run.run_id, new)
            self._open[entry.token] = run, last_steps | {metric.key: metric.step for metric in new}
            return
        tags = {**entry.tags, "mlflow.runName": entry.name}
        self.client.log_batch(run.run_id, new, tags=[RunTag(key, str(value)) for key, value in tags.items()])
        try:
            self._upload_files(entry, run)
        except Exception as error:  # artifacts may go to another service, whose failure must not cost the rest
            warn(f"MLflow has {entry.name} without some of its files: {root_cause(error)}")
        if curves := list(dict.fromkeys(key for key, _, step in entry.points if step)):
            with suppress(MlflowException):  # a shared server may let us add runs, and not edit the experiment
                add_curves_view(self.client, run.experiment_id, curves)
        self.client.set_terminated(run.run_id, entry.status)

    def _open_run(self, entry: RunLog) -> tuple[RunInfo, dict[str, int]]:
        try:
            experiment = self._experiment_id(entry.experiment)
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "BAD_REQUEST"):
                raise
            experiment = self._experiment_id(entry.experiment)  # another job created it in the same moment
        found = self.client.search_runs([experiment], f"tags.`{_TOKEN}` = '{entry.token}'")
        # The checkpoints of mirrorlab 0.1.0 hold the id itself.
        found = found or self.client.search_runs([experiment], f"attributes.run_id = '{entry.token}'")
        tags = {**entry.tags, _TOKEN: entry.token}
        if colour := POTENTIAL_COLOURS.get(tags.get("potential", "")):
            tags["mlflow.runColor"] = colour  # or each seed would get a colour of its own
        run = found[0] if found else self.client.create_run(experiment, tags=tags, run_name=entry.name)
        run_id = run.info.run_id
        if run.info.status != RUNNING:
            self.client.update_run(run_id, status=RUNNING)
        params = {legal_key(key): str(value) for key, value in flattened(entry.config) if value is not None}
        self.client.log_batch(run_id, params=[Param(key, params[key]) for key in params.keys() - run.data.params])
        # A resumed run repeats the epochs since its checkpoint, and MLflow would keep both copies.
        histories = {key: self.client.get_metric_history(run_id, key) for key in run.data.metrics}
        return run.info, {key: max(point.step for point in history) for key, history in histories.items()}

    def _experiment_id(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage != "active":
            # A deleted experiment keeps its name, and only an active one can be renamed.
            self.client.restore_experiment(found.experiment_id)
            self.client.rename_experiment(found.experiment_id, f"{name} (deleted {found.experiment_id})")
            self.client.delete_experiment(found.experiment_id)
        elif found and self._has_moved(found):
            self.client.rename_experiment(found.experiment_id, f"{name} (moved {found.experiment_id})")
        elif found:
            return found.experiment_id
        return self.client.create_experiment(name, tags=_MODEL_TRAINING)

    def _has_moved(self, experiment: Experiment) -> bool:
        """Whether its artifacts have an absolute path in a folder that is gone, which a new run would make again."""
        place = Path(experiment.artifact_location)
        return not self._uri and place.is_absolute() and not place.parent.parent.exists()

    def _upload_files(self, entry: RunLog, run: RunInfo) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "config.json").write_text(json.dumps(entry.config, indent=1, default=str))
            self._upload(run, Path(scratch, "config.json"), None)
        for path, folder, changed in entry.files:
            # By the time that a postponed run is delivered, a file may be gone, or another run's.
            if (file := Path(path)).exists() and file.stat().st_mtime_ns == changed:
                self._upload(run, file, folder)

    def _upload(self, run: RunInfo, file: Path, folder: str | None) -> None:
        if self._uri or urlparse(run.artifact_uri).scheme:
            self.client.log_artifact(run.run_id, str(file), folder)
        else:  # the path is relative to the store, where MLflow would take the current folder
            with replacing(self._home / run.artifact_uri / (folder or "") / file.name) as scratch:
                shutil.copyfile(file, scratch)


def sqlite_url(database: Path) -> str:
    """With characters such as % and ? escaped, as the installed SQLAlchemy reads them."""
    return URL.create("sqlite", database=str(database)).render_as_string()


def legal_key(key: str) -> str:
    """MLflow refuses a whole batch for one name such as "error (%)"."""
    return re.sub(r"[^\w .-]", "_", str(key))


def root_cause(error: BaseException) -> str:
    """The innermost error's message, on one line."""
    while beneath := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = beneath
    return textwrap.shorten(str(error), 800) or type(error).__name__  # a proxy may answer with a whole page
