import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
from commands import NETS, SMALL, enter, mirrorlab, results, tracked
from conftest import TINY

from mirrorlab.app import runner

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


def test_a_run_by_hand_gets_its_own_folder_and_mlflow_run(capsys):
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


def test_a_sweep_goes_on_past_a_diverged_run(capsys):
    with pytest.raises(SystemExit, match="diverged"):
        mirrorlab("train", *TINY, "-m", "train.lr=1e30,0.01")
    assert "diverged (the mean loss was" in capsys.readouterr().out
    assert [run.info.status for run in tracked()[1]] == ["FAILED", "FINISHED"]
    diverged, other = results()
    assert (diverged["status"], other["status"]) == ("diverged", "stopped short")
    assert "test_accuracy" not in diverged["metrics"]


def interrupt_at_seed_1(monkeypatch, *words):
    real = runner.train

    def interrupt_seed_1(trainings, after_stretch):
        if trainings[0].seed == 1:
            raise KeyboardInterrupt
        real(trainings, after_stretch)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "train", interrupt_seed_1)
        with pytest.raises(SystemExit, match="130"):
            mirrorlab("train", "-m", *words, "seed=0,1")


def test_an_interrupted_sweep_skips_its_finished_cells(monkeypatch, tmp_path):
    enter(tmp_path / "before", monkeypatch)
    interrupt_at_seed_1(monkeypatch, *TINY)
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "after"))
    for seeds in ([0, 1], [0, 0, 1, 1]):  # once it has ended, the same command is a new sweep
        mirrorlab("train", "-m", *TINY, "seed=0,1")
        assert [result["seed"] for result in results()] == seeds


def test_a_repeated_sweep_trains_a_cell_whose_result_was_deleted(monkeypatch):
    interrupt_at_seed_1(monkeypatch, *SMALL)
    shutil.rmtree("runs")
    mirrorlab("train", "-m", *SMALL, "seed=0,1")
    assert [result["seed"] for result in results()] == [0, 1]


def test_a_repeated_sweep_trains_every_cell_of_an_edited_model(monkeypatch):
    interrupt_at_seed_1(monkeypatch, *SMALL)
    Path("small_nets.py").write_text(NETS.replace("0.3", "0.25"))
    del sys.modules["small_nets"]
    mirrorlab("train", "-m", *SMALL, "seed=0,1")
    old, first, second = (result["config"]["model_digest"] for result in results())
    assert old != first == second


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("potential=l7", "unknown potential 'l7': choose from"),
        ("hydra/launcher=jobib", "unknown hydra/launcher 'jobib': choose from basic, joblib"),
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
def test_bad_input_gets_one_line(override, message):
    with pytest.raises(SystemExit) as ended:
        mirrorlab("train", *TINY, *override.split())
    assert message in ended.value.code
    assert len(ended.value.code.splitlines()) == 1
    assert not results()


@pytest.fixture
def small(monkeypatch):
    """Overrides for a pipeline of seconds, without the other studies."""
    monkeypatch.setattr("mirrorlab.app.config.with_study_files", lambda chosen: {})
    return ["potentials=[l1,linf]", "optimizers=[]", "repeats=1", "synthetic.samples=[10]", "linear.iterations=50"]


@pytest.mark.slow
def test_an_interrupted_reproduce_of_a_users_model_trains_nothing_twice(small, monkeypatch):
    words = ["reproduce", *SMALL, *small, "train.target_accuracy=1"]
    with monkeypatch.context() as patch:
        patch.setattr("mirrorlab.app.stages.distances.run", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(SystemExit, match="130"):
            mirrorlab(*words)
    monkeypatch.setattr("mirrorlab.deep.training.Training.advance", None)
    mirrorlab(*words)
    assert "small_nets.Small" in Path("results/report.html").read_text(encoding="utf-8")
    assert not Path("runs").exists()
    assert [run.info.status for run in tracked()[1]] == ["FINISHED"] * 3  # two networks and the report
    assert not list(Path(".checkpoints").rglob("*.pt"))


@pytest.mark.slow
def test_reproduce_reports_diverged_runs_and_keeps_earlier_results(small, capsys):
    Path("results").mkdir()
    mirrorlab("reproduce", *TINY, *small, "train.lr=1e30", "linear.rate_factor=1e6")
    assert not list(Path("results").iterdir())
    [summary] = [json.loads(file.read_text()) for file in Path("runs").glob("*/results/summary.json")]
    assert summary["networks"]["l1"]["outcome"] == "1 diverged"
    assert [cells[0]["status"] for cells in summary["linear"].values()] == ["diverged", "stopped short"]
    assert [run.info.status for run in tracked("linear")[1]] == ["FAILED", "FINISHED"]
    assert "l1 (q = 1.1, scaled), seed 0, diverged" in capsys.readouterr().out
