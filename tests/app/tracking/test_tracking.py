"""MLflow: a new store under many jobs, a moved one, and a real server that comes and goes."""

import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from commands import FORKS, SMALL, assert_one_clean_run, client, enter, mirrorlab, results, tracked, wait_for
from conftest import environment

from mirrorlab.app import tracking
from mirrorlab.app.tracking import Tracker
from mirrorlab.app.tracking.store import Store, sqlite_url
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


def test_a_moved_store_with_absolute_paths_does_not_bring_its_old_folder_back(tmp_path):
    client().create_experiment("trial", str(tmp_path / "gone/mlruns/trial"))
    log_one(1)
    assert numbers() == [1]
    assert not (tmp_path / "gone").exists()


@pytest.mark.parametrize("name", ["my%20project", "what? #1 é"])
def test_any_folder_name_holds_its_own_store(tmp_path, monkeypatch, name):
    enter(tmp_path / "parent", monkeypatch)
    enter(home := tmp_path / "parent" / name, monkeypatch)
    before = set(home.parent.iterdir())
    log_one(1)
    assert numbers(sqlite_url(home / "mlflow.db")) == [1]
    assert set(home.parent.iterdir()) == before


def test_a_failed_upload_costs_no_param_or_metric(capsys):
    Path("mlruns").write_text("in the way")
    log_one(1)
    [run] = tracked("trial")[1]
    assert (run.info.status, run.data.params, run.data.metrics) == ("FINISHED", {"number": "1"}, {"loss": 1})
    assert "without some of its files" in capsys.readouterr().err


def test_a_run_has_curves_final_values_files_and_a_view():
    Path("tables").mkdir()
    for name in ("a.csv", "a.tex"):
        Path("tables", name).touch()
    with Tracker("trial").run("job", {"rate (%)": 1}, {"potential": "l1"}) as run:
        run.log_curve([{"epoch": 1, "error (%)": 5, "gap": None}, {"epoch": 2, "error (%)": 4, "gap": None}], "epoch")
        run.attach(Path("tables"), "tables")
        run.finish("stopped short", "no time", {"accuracy": 90, "nothing": None})
    store, [run] = tracked("trial")
    steps = {key: [point.step for point in store.get_metric_history(run.info.run_id, key)] for key in run.data.metrics}
    assert steps == {"error ___": [1, 2], "accuracy": [0], "fitted": [0]}
    assert (run.info.run_name, run.data.params) == ("job (stopped short)", {"rate ___": "1"})
    assert [file.path for file in store.list_artifacts(run.info.run_id, "tables")] == ["tables/a.csv", "tables/a.tex"]
    tags = store.get_experiment_by_name("trial").tags
    view = json.loads(json.loads(tags["mlflow.sharedViewState.curves"])["state"])
    assert [chart["metricKey"] for chart in view["compareRunCharts"]] == ["error ___"]
    assert "viewStateShareKey=curves" in tags["mlflow.note.content"]


def test_a_silent_store_is_asked_once_and_gets_the_runs_later(monkeypatch, capsys):
    calls = []

    def time_out(*_):
        calls.append(time.sleep(0.05))
        raise TimeoutError("no answer " * 30 + "at all")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "deliver", time_out)
        patch.setattr(tracking, "SILENT_SECONDS", 0.01)
        tracker = Tracker("trial")
        for number in (1, 2):
            with tracker.run("job", {"number": number}, {}) as run:
                run.log_curve([{"epoch": 1, "loss": math.nan}, {"epoch": 2, "loss": number}], "epoch")
    failure, kept = capsys.readouterr().err.splitlines()
    assert (len(calls), failure.endswith("no answer at all"), ".checkpoints" in kept) == (1, True, True)
    log_one(3)
    assert numbers() == [1, 2, 3]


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
def test_a_server_that_goes_away_costs_one_timeout_and_gets_the_whole_curve(tmp_path, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    uri, folder = f"http://127.0.0.1:{port}", tmp_path / "server"
    folder.mkdir()
    shutil.move("mlflow.db", folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    synchronize, began = Training.synchronize, []

    with server(folder, port) as process, monkeypatch.context() as patch:

        def freeze_after_an_epoch(training):
            synchronize(training)
            if training.progress.steps == 16:
                os.killpg(process.pid, signal.SIGSTOP)  # worse than a refusal: it accepts, and never answers
                began.append(time.monotonic())

        patch.setattr(Training, "synchronize", freeze_after_an_epoch)
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "8")
        mirrorlab("train", *SMALL)
        assert time.monotonic() - began[0] < 2 * 8
    [result] = results()
    assert "what MLflow lacks is kept" in capsys.readouterr().err

    with Tracker("trial").run("job 8", {"number": 8}, {}) as run:  # it starts while the server is down
        run.log_curve([{"epoch": 1, "loss": 8}], "epoch")
        with server(folder, port):
            run.close("FINISHED")
            assert_one_clean_run(result["curve"], uri)
            assert numbers(uri) == [8]
    assert not Path("mlflow.db").exists()
