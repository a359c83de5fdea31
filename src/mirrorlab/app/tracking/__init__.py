"""A copy of every run in MLflow, for browsing. The result files are the record, so a failing store ends no run."""

import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from mirrorlab.app.console import warn
from mirrorlab.app.paths import checkpoints, workspace
from mirrorlab.app.tracking.store import RUNNING, RunLog, Store, legal_key, root_cause
from mirrorlab.app.version import code_version
from mirrorlab.files import read_model, write_text
from mirrorlab.outcome import DIVERGED, FINISHED, FITTED
from mirrorlab.own_code import short_hash

# After a delivery, curves are held back this many times as long as it took, so that tracking takes 1% of a long run.
PAUSE_FACTOR = 100
# After a failure that took longer than this, the start and the end of a run are held back too.
SILENT_SECONDS = 5.0
_BACKLOG_FORMAT = 1

MetricValues = Mapping[str, float | None]


class Tracker:
    """One experiment, in the store that a bare `mlflow ui` opens, or at MLFLOW_TRACKING_URI."""

    def __init__(self, experiment: str) -> None:
        self.experiment, uri = experiment, os.environ.get("MLFLOW_TRACKING_URI")
        self._store = Store(workspace(), uri)
        if not uri:  # now, because making a store takes seconds, which would hold back the first curves for minutes
            with suppress(Exception):  # the first run tries again, and says what is wrong
                self._store.client  # noqa: B018
        self._failing, self._began, self._took = False, 0.0, 0.0  # of the last delivery
        # Runs that ended while their store was failing. Each goes to that store and no other.
        self._backlog = checkpoints("mlflow") / short_hash((uri or "").encode())

    @contextmanager
    def run(
        self, name: str, config: Mapping[str, Any], tags: Mapping[str, str], token: str | None = None
    ) -> Iterator["TrackedRun"]:
        """A new run, or the one that has this `token`. It never stays RUNNING after an error."""
        if token:  # an earlier attempt has nothing to add, and would mark the run as ended
            with suppress(OSError):
                (self._backlog / f"{token}.json").unlink()
        version = code_version()
        source = {"code_version": version, "mlflow.source.git.commit": version, "mlflow.source.name": "mirrorlab"}
        run = TrackedRun(
            self, RunLog(token or uuid.uuid4().hex, self.experiment, name, dict(config), {**tags, **source})
        )
        try:
            yield run
        except BaseException as error:
            run.close("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        run.close("FINISHED")

    def deliver(self, entry: RunLog, can_wait: bool = False) -> bool:
        """Bring the store up to date with `entry`, and say whether that was done."""
        began, silent = time.monotonic(), self._failing and self._took > SILENT_SECONDS
        if began < self._began + PAUSE_FACTOR * self._took and (can_wait or silent):
            return False
        try:
            self._store.deliver(entry)
        except Exception as error:  # each back end has errors of its own
            if not self._failing:
                warn(f"MLflow can't take this run now, which changes no result: {root_cause(error)}")
            self._failing = True
        else:
            if self._failing:
                warn("MLflow works again")
            self._failing = False
            self._deliver_backlog()
        self._began, self._took = began, time.monotonic() - began
        return not self._failing

    def _deliver_backlog(self) -> None:
        for file in self._backlog.glob("[!.]*.json"):
            # One that fails stays for the next time, and holds up no other.
            with suppress(Exception), FileLock(self._backlog / "lock", timeout=0):
                self._store.deliver(read_model(file, RunLog, version=_BACKLOG_FORMAT))
                file.unlink()

    def postpone(self, entry: RunLog) -> None:
        """Keep a run that its store did not take, for the next run that can open that store."""
        first = not any(self._backlog.glob("[!.]*.json"))
        try:
            # Not `write_model`, because the curve of a diverged run may hold NaN.
            write_text(self._backlog / f"{entry.token}.json", json.dumps({"format": _BACKLOG_FORMAT, **asdict(entry)}))
        except OSError as error:
            warn(f"MLflow's copy of {entry.name} stays incomplete: {error.strerror}")
        else:
            if first:
                warn(f"what MLflow lacks is kept in {self._backlog}, in case a later run can open the same store")


class TrackedRun:
    """What there is to log of one run. Values that are None are left out."""

    def __init__(self, tracker: Tracker, entry: RunLog) -> None:
        self._tracker, self._entry = tracker, entry
        tracker.deliver(entry)

    def log_curve(self, rows: Sequence[Mapping[str, Any]], step_key: str) -> None:
        """Add rows to the run's curves. `step_key` names the column that counts epochs or steps."""
        for row in rows:
            self._entry.points += _points({key: row[key] for key in row if key != step_key}, int(row[step_key]))
        self._tracker.deliver(self._entry, can_wait=True)

    def attach(self, path: Path, folder: str | None = None) -> None:
        """Upload a file, or the files in a directory, into the run's `folder` when the run ends."""
        for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
            if file.is_file():
                self._entry.files.append((str(file.resolve()), folder, file.stat().st_mtime_ns))

    def finish(self, status: str, reason: str, metrics: MetricValues) -> None:
        """Log the final metrics and the outcome. The name of a run that missed its target says so."""
        entry, curves = self._entry, {key for key, *_ in self._entry.points}
        # MLflow draws a metric as a bar if its step is 0, and otherwise as a curve of one dot.
        entry.points += [
            point for point in _points({**metrics, "fitted": status == FITTED}, 0) if point[0] not in curves
        ]
        entry.tags = {**entry.tags, "outcome": str(status), "mlflow.note.content": f"{status}: {reason}"}
        if status not in (FITTED, FINISHED):
            entry.name += f" ({status})"
        self.close("FAILED" if status == DIVERGED else "FINISHED")

    def close(self, status: str) -> None:
        """End the run with one of MLflow's statuses, unless it has ended."""
        if self._entry.status != RUNNING:
            return
        self._entry.status, delivered = status, False
        try:
            delivered = self._tracker.deliver(self._entry)
        finally:
            if not delivered:
                self._tracker.postpone(self._entry)


def _points(metrics: MetricValues, step: int) -> list[tuple[str, float, int]]:
    return [(legal_key(key), float(value), step) for key, value in metrics.items() if value is not None]
