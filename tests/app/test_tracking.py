"""MLflow: a new store under many jobs, a moved one, and a real server that comes and goes."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from commands import FORKS, SMALL, assert_one_clean_run, client, enter, mirrorlab, results, tracked, wait_for
from conftest import environment

from mirrorlab.app import tracking
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep.training import Training

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


def log_one(number, gate=None):
    if gate:
        gate.wait()
    with Tracker("trial").run(f"job {number}", {"number": number}, {}) as run:
        run.log_curve([{"epoch": 1, "loss": number}], "epoch")


def numbers(uri=None):
    store, runs = tracked("trial", uri)
    assert {run.info.status for run in runs} == {"FINISHED"}
    files = [Path(store.download_artifacts(run.info.run_id, "config.json")) for run in runs]
    assert [json.loads(file.read_text())["number"] for file in files] == [run.data.metrics["loss"] for run in runs]
    return sorted(run.data.metrics["loss"] for run in runs)


@pytest.mark.slow
def test_eight_jobs_start_at_once_on_a_new_store():
    Path("mlflow.db").unlink()
    gate = FORKS.Barrier(8)
    jobs = [FORKS.Process(target=log_one, args=(number, gate)) for number in range(8)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0] * 8
    assert numbers() == list(range(8))


def test_a_deleted_experiment_is_replaced():
    client().delete_experiment(client().create_experiment("trial"))
    log_one(1)
    assert numbers() == [1]


def test_a_moved_store_opens_at_once(tmp_path, monkeypatch):
    enter(tmp_path / "old", monkeypatch)
    log_one(1)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    assert numbers() == [1]


def test_the_absolute_paths_of_a_released_store_are_mended():
    log_one(1)
    with closing(sqlite3.connect("mlflow.db")) as store, store:
        store.execute("UPDATE experiments SET artifact_location = '/gone/' || artifact_location")
        store.execute("UPDATE runs SET artifact_uri = '/gone/' || artifact_uri")
    log_one(2)
    assert numbers() == [1, 2]


def test_a_broken_store_costs_no_result_and_gets_the_run_once_it_is_mended(capsys):
    sound = Path("mlflow.db").read_bytes()
    Path("mlflow.db").write_text("not a database" * 100)
    mirrorlab("train", *SMALL)
    assert "MLflow can't take this run now" in capsys.readouterr().err
    Path("mlflow.db").write_bytes(sound)
    log_one(1)
    assert_one_clean_run(results()[0]["curve"])


@contextmanager
def server(folder, port):
    words = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    quiet = {**environment(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(words, cwd=folder, env=quiet, start_new_session=True) as process:

        def answers():
            assert process.poll() is None
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=10):
                return True
            time.sleep(0.2)

        try:
            wait_for(answers)
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_server_that_goes_away_stalls_nothing_and_gets_the_whole_curve(tmp_path, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    uri, folder = f"http://127.0.0.1:{port}", tmp_path / "server"
    folder.mkdir()
    shutil.move("mlflow.db", folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    settle, began = Training.settle, []

    with server(folder, port) as process, monkeypatch.context() as patch:

        def freeze_after_an_epoch(training):
            settle(training)
            if training.progress.steps == 16:
                wait_for(lambda: any("loss" in run.data.metrics for run in tracked(uri=uri)[1]))
                os.killpg(process.pid, signal.SIGSTOP)  # worse than a refusal: it accepts, and never answers
                began.append(time.monotonic())

        patch.setattr(Training, "settle", freeze_after_an_epoch)
        patch.setitem(tracking.PATIENCE, "server", 0.5)
        mirrorlab("train", *SMALL)
        assert time.monotonic() - began[0] < int(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"])
    for courier in threading.enumerate():  # a real process would have ended, and taken its thread along
        if "_keep_delivering" in courier.name:
            courier.join()
    [result] = results()
    assert "MLflow gets the rest" in capsys.readouterr().err

    with (tracker := Tracker("trial")).run("job 8", {"number": 8}, {}) as run:  # it starts while the server is down
        run.log_curve([{"epoch": 1, "loss": 8}], "epoch")
        wait_for(lambda: tracker.away)
        with server(folder, port):
            wait_for(lambda: not tracker.away)
            run.close("FINISHED")
            assert_one_clean_run(result["curve"], uri)
            assert numbers(uri) == [8]
    assert not Path("mlflow.db").exists()
