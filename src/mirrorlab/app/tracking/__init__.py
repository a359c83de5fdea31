"""A copy of every run in MLflow, for browsing. The result files are the record, so no run waits for MLflow."""

import hashlib
import json
import os
import re
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from mirrorlab.app.console import warn
from mirrorlab.app.paths import checkpoints, workspace
from mirrorlab.app.tracking.store import RUNNING, Delivered, Entry, Store
from mirrorlab.app.version import code_version
from mirrorlab.files import FORMAT, Record, read_json, write_text
from mirrorlab.outcome import DIVERGED, FINISHED, FITTED

RETRY_SECONDS = 2.0
# How long the end of a run waits for the store. What is not delivered by then goes into the backlog.
PATIENCE = {"local": 120.0, "server": 20.0, "interrupted": 3.0, "away": 1.0}


class Tracker:
    """One experiment, in the store that a bare `mlflow ui` opens, or at MLFLOW_TRACKING_URI."""

    def __init__(self, experiment: str) -> None:
        self.experiment, self.away = experiment, False
        self._home, self._uri = workspace(), os.environ.get("MLFLOW_TRACKING_URI")
        # Runs that ended while their store was away. Each goes to that store and no other.
        self._backlog = checkpoints("mlflow") / hashlib.sha256((self._uri or "").encode()).hexdigest()[:16]
        self._store: Store | None = None
        self._turn = threading.Lock()
        if not self._uri:  # now, because making a store takes seconds of CPU, which would count as training time
            with suppress(Exception):  # the first delivery tries again, and says what is wrong
                self._store = Store(self._home, None)

    @contextmanager
    def run(
        self, name: str, config: Mapping[str, Any], tags: Mapping[str, str], token: str | None = None
    ) -> Iterator["Run"]:
        """A new run, or the one that has this `token`. It never stays RUNNING after an error."""
        if token:  # an earlier attempt has nothing to add, and would mark the run as ended
            with suppress(OSError):
                (self._backlog / f"{token}.json").unlink()
        version = code_version()
        source = {"code_version": version, "mlflow.source.git.commit": version, "mlflow.source.name": "mirrorlab"}
        run = Run(self, Entry(token or uuid.uuid4().hex, self.experiment, name, dict(config), {**tags, **source}))
        try:
            yield run
        except BaseException as error:
            run.close("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        run.close("FINISHED")

    def deliver(self, entry: Entry, known: Delivered | None) -> Delivered | None:
        """None if the store failed."""
        with self._turn:
            try:
                self._store = self._store or Store(self._home, self._uri)
                reconnected, known = known is None, self._store.deliver(entry, known)
                if reconnected:
                    self._clear_backlog(self._store)
            except Exception as error:  # each back end has errors of its own
                if not self.away:
                    warn(f"MLflow can't take this run now ({_root_cause(error)}). It gets the run when it can")
                self.away = True
                return None
            if self.away:
                warn("MLflow is back, and up to date")
            self.away = False
            return known

    def _clear_backlog(self, store: Store) -> None:
        for file in self._backlog.glob("[!.]*.json"):
            # One that fails stays for the next time, and holds up no other.
            with suppress(Exception), FileLock(self._backlog / "lock", timeout=0):
                store.deliver(Entry(**read_json(file)))
                file.unlink()

    def patience(self, status: str) -> float:
        if self.away:
            return PATIENCE["away"]
        return PATIENCE["interrupted" if status == "KILLED" else "server" if self._uri else "local"]

    def postpone(self, entry: Entry) -> None:
        if not self.away:
            warn("The store does not answer. MLflow gets the rest of this run when the next one starts")
        self.away = True
        try:
            write_text(self._backlog / f"{entry.token}.json", json.dumps({"format": FORMAT, **asdict(entry)}))
        except OSError as error:
            warn(f"MLflow's copy of {entry.name} stays incomplete: {error.strerror}")


def _loggable(values: Mapping[str, Any]) -> dict[str, Any]:
    return {re.sub(r"[^\w .-]", "_", str(key)): value for key, value in values.items() if value is not None}


def _root_cause(error: BaseException) -> str:
    while beneath := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = beneath
    return (str(error).splitlines() or [type(error).__name__])[0][:200]


class Run:
    """Collects what there is to log, while a thread carries it to the store."""

    def __init__(self, tracker: Tracker, entry: Entry) -> None:
        self._tracker, self._entry = tracker, entry
        self._last_step, self._complete, self._changed = -1, False, threading.Event()
        self._courier = threading.Thread(target=self._keep_delivering, daemon=True)
        self._courier.start()

    def _keep_delivering(self) -> None:
        known = None
        while True:
            self._changed.clear()
            last = self._entry.status != RUNNING
            known = self._tracker.deliver(self._entry, known)
            if last:
                self._complete = known is not None
                return
            self._changed.wait(None if known else RETRY_SECONDS)

    def log_curve(self, rows: Sequence[Mapping[str, Any]], step_key: str) -> None:
        """Log the rows that are new."""
        if rows and rows[-1][step_key] > self._last_step:
            new = [_loggable(row) for row in rows if row[step_key] > self._last_step]
            self._entry.points += [
                (key, float(row[key]), int(row[step_key])) for row in new for key in row if key != step_key
            ]
            self._last_step = new[-1][step_key]
            self._changed.set()

    def attach(self, file: Path, folder: str | None = None) -> None:
        self._entry.files.append((str(file.resolve()), folder, file.stat().st_mtime_ns))

    def end(self, result: Record) -> None:
        self.finish(result["status"], result["reason"], result["metrics"])

    def finish(self, status: str, reason: str, metrics: Mapping[str, float | None]) -> None:
        """Log the final metrics and the outcome. The name of a run that missed its target says so."""
        entry = self._entry
        metrics, logged = {**_loggable(metrics), "fitted": status == FITTED}, {key for key, *_ in entry.points}
        step = max(int(self._last_step), 0)
        entry.points += [(key, float(value), step) for key, value in metrics.items() if key not in logged]
        entry.tags = {**entry.tags, "outcome": status, "mlflow.note.content": f"{status}: {reason}"}
        if status not in (FITTED, FINISHED):
            entry.name += f" ({status})"
        self.close("FAILED" if status == DIVERGED else "FINISHED")

    def close(self, status: str) -> None:
        if self._entry.status != RUNNING:
            return
        self._entry.status = status
        self._changed.set()
        try:
            self._courier.join(self._tracker.patience(status))
        finally:
            if not self._complete:
                self._tracker.postpone(self._entry)
