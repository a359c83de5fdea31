import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import ROOT, TINY, environment
from hydra.core.global_hydra import GlobalHydra
from mlflow import MlflowClient

from mirrorlab.app import cli, runner
from mirrorlab.app.tracking import Tracker
from mirrorlab.deep import load_model

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Creating MLflow's tables takes seconds, so it is done once."""
    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def mirrorlab(tmp_path, monkeypatch, empty_store):
    shutil.copy(empty_store, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["mirrorlab", *words])
        try:
            cli.main()
        finally:
            GlobalHydra.instance().clear()

    return run


def tracked(experiment="quick-digits"):
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    found = client.get_experiment_by_name(experiment).experiment_id
    return client, client.search_runs([found], order_by=["start_time"])


def results():
    return [json.loads(file.read_text()) for file in sorted(Path("runs").glob("*/result.json"))]


def test_a_run_by_hand_gets_its_own_folder_and_mlflow_run(mirrorlab, capsys):
    for _ in range(2):
        mirrorlab("train", *TINY, "potential.q=4", "train.epochs=2")
    first_line = capsys.readouterr().out.splitlines()[0]
    assert first_line.startswith("study=quick: ResNet-18 on digits, changed by epochs=2 width=4 extra_epochs=0.")
    assert first_line.endswith("study=paper")
    first, second = results()
    assert first["config"]["potential"] == {"name": "q4", "q": 4}
    assert first["curve"] == second["curve"]
    assert not Path("results").exists()
    assert not list(Path(".checkpoints").glob("*/*"))

    client, [run, _] = tracked()
    assert (run.info.run_name, run.info.status) == (
        "q4 q=4 scaled seed=0 epochs=2 width=4 extra_epochs=0 (stopped short)",
        "FINISHED",
    )
    assert (run.data.params["study"], run.data.params["train.epochs"]) == ("quick", "2")
    assert (run.data.tags["data_hash"], run.data.tags["code_version"]) == (first["data_hash"], first["code_version"])
    assert run.data.metrics["test_accuracy"] == first["metrics"]["test_accuracy"]
    history = client.get_metric_history(run.info.run_id, "loss")
    assert [point.value for point in history] == [row["loss"] for row in first["curve"]]


def test_a_sweep_goes_on_past_a_diverged_run(mirrorlab, capsys):
    with pytest.raises(SystemExit, match="diverged"):
        mirrorlab("train", "-m", *TINY, "train.lr=1e30,0.01")
    assert "diverged (the mean loss was" in capsys.readouterr().out
    assert [run.info.status for run in tracked()[1]] == ["FAILED", "FINISHED"]
    diverged, other = results()
    assert (diverged["status"], other["status"]) == ("diverged", "stopped short")
    assert "test_accuracy" not in diverged["metrics"]


def test_an_interrupted_sweep_skips_its_finished_cells(mirrorlab, monkeypatch):
    real = runner.train

    def interrupt_seed_1(trainings, after_stretch):
        if trainings[0].seed == 1:
            raise KeyboardInterrupt
        real(trainings, after_stretch)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "train", interrupt_seed_1)
        with pytest.raises(SystemExit, match="130"):
            mirrorlab("train", "-m", *TINY, "seed=0,1")
    for seeds in ([0, 1], [0, 0, 1, 1]):  # once it has ended, the same command is a new sweep
        mirrorlab("train", "-m", *TINY, "seed=0,1")
        assert [result["seed"] for result in results()] == seeds


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("potential=l7", "unknown potential 'l7': choose from"),
        ("potential=null", "take a name"),
        ("potential=[l1,l2]", "potential takes one name"),
        ("repeats=3", "repeats=3 is for the pipeline"),
        ("study=best", "unknown study 'best'"),
        ("train.lrr=1", "train.lrr"),
        ("+train.lrr=1", "train.lrr"),
        ("++colour=red", "colour"),
        ("potential.q=1", "potential.q must be from 1.01 to 20, got 1"),
        ("potential.q=inf", "got inf"),
        ("study=paper potential.q=0", "potential.q must be"),
        ("train.lr=-0.1", "train.lr must be finite and above 0, got -0.1"),
        ("train.lr=fast", "train.lr"),
        ("train.batch_size=1", "train.batch_size must be from 2"),
        ("train.validation=5000", "train.validation must be from 0 to 1435"),
        ("optimizer=lion", "unknown optimizer 'lion': choose from adagrad, adam, smd"),
        ("optimizer=adam potential=l1", "potential must be l2 for optimizer=adam"),
        ("optimizer=adagrad train.momentum=0.9", "train.momentum must be off for optimizer=adagrad"),
        ("data=imagenet", "unknown data 'imagenet': choose from cifar10"),
        ("data=folder", "data.root must be"),
        ("model=resnet50", "train.width must be left alone for resnet50"),
        ("seed=0,1", "-m"),
        ("device=cuda:99", "device=cuda:99, but PyTorch finds"),
        ("device=tpu", "device must be"),
        ("precision=half", "precision must be"),
        ("study=paper data.root=nowhere", "data.root does not exist: nowhere"),
        ("data.root=a=(b", "quotes"),
    ],
)
def test_bad_input_gets_one_line(mirrorlab, override, message):
    with pytest.raises(SystemExit) as ended:
        mirrorlab("train", *TINY, *override.split())
    assert message in ended.value.code
    assert len(ended.value.code.splitlines()) == 1
    assert not results()


@pytest.mark.slow
@pytest.mark.parametrize(("how", "code", "status"), [(signal.SIGTERM, 130, "KILLED"), (signal.SIGKILL, -9, "RUNNING")])
def test_a_killed_run_resumes_to_the_same_bits_and_the_same_mlflow_run(mirrorlab, capsys, how, code, status):
    words = [*TINY, "potential=linf", "train.epochs=4", "checkpoint_seconds=0.3"]
    with subprocess.Popen([sys.executable, ROOT / "src/train.py", *words], env=environment()) as process:
        while process.poll() is None and not any(f.stat().st_size > 10**5 for f in Path().glob(".check*/*/[!.]*.pt")):
            time.sleep(0.02)
        process.send_signal(how)
    assert process.returncode == code
    assert [run.info.status for run in tracked()[1]] == [status]

    mirrorlab("train", *words)
    assert "resuming at step" in capsys.readouterr().out
    client, [run] = tracked()
    assert run.info.status == "FINISHED"
    assert [point.step for point in client.get_metric_history(run.info.run_id, "loss")] == [1, 2, 3, 4]

    mirrorlab("train", *words)
    resumed, straight = (load_model(folder).state_dict() for folder in Path("runs").iterdir())
    torch.testing.assert_close(resumed, straight, rtol=0, atol=0)


def test_tracking_survives_a_deleted_experiment_and_a_moved_checkout(mirrorlab, tmp_path, monkeypatch):
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    client.delete_experiment(client.create_experiment("trial"))
    with Tracker("trial").run("before", {"a": 1}, {}):
        pass
    moved = tmp_path / "moved"
    moved.mkdir()
    for name in ("mlflow.db", "mlruns"):
        Path(name).rename(moved / name)
    monkeypatch.chdir(moved)
    client, [run] = tracked("trial")
    assert json.loads(Path(client.download_artifacts(run.info.run_id, "config.json")).read_text())["a"] == 1
    with Tracker("trial").run("after", {"a": 2}, {}):
        pass
    client, runs = tracked("trial")
    assert [[file.path for file in client.list_artifacts(run.info.run_id)] for run in runs] == [["config.json"]] * 2
    assert not (tmp_path / "mlruns").exists()


@pytest.mark.slow
def test_reproduce_reports_diverged_runs_and_keeps_earlier_results(mirrorlab, capsys):
    Path("results").mkdir()
    small = ["potentials=[l1,linf]", "repeats=1", "synthetic.samples=[10]", "linear.iterations=50"]
    mirrorlab("reproduce", *TINY, *small, "train.lr=1e30", "linear.rate_factor=1e6")
    assert not list(Path("results").iterdir())
    [summary] = [json.loads(file.read_text()) for file in Path("runs").glob("*/results/summary.json")]
    assert summary["networks"]["l1"]["outcome"] == "1 diverged"
    assert [cells[0]["status"] for cells in summary["linear"].values()] == ["diverged", "stopped short"]
    assert [run.info.status for run in tracked("linear")[1]] == ["FAILED", "FINISHED"]
    assert "l1 (q = 1.1, scaled), seed 0, diverged" in capsys.readouterr().out
