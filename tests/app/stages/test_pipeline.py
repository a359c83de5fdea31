"""DVC and the publishing command, run for real on a small copy of the checkout."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import closing, contextmanager, suppress

import pytest
import yaml
from conftest import ROOT, environment, shell
from mlflow import MlflowClient

from mirrorlab.app.comparison.groups import collect
from mirrorlab.deep import load_model

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


def copy_checkout(folder):
    for name in ("conf", "src", "published"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / ".dvc").mkdir()
    for name in ("dvc.yaml", "README.md", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, folder / name)
    params = yaml.safe_load((ROOT / "params.yaml").read_text())
    params.update(study="quick", device="cpu", potentials=["l2", "linf"], prune_percents=[50], repeats=2)
    params.update(optimizers=["adam"], studies={"scaled_gradient": {"repeats": 2}, "recovery": {"repeats": 1}})
    params["train"].update(width=4, epochs=1, target_accuracy=1)
    params["synthetic"].update(samples=[10, 100])
    params["linear"].update(iterations=100)
    (folder / "params.yaml").write_text(yaml.safe_dump(params))
    return folder


def stages_run(output):
    return set(re.findall(r"Running stage '(.+)'", output))


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), encoding="utf-8")


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@contextmanager
def mlflow_ui(folder):
    """The address of `mlflow ui`, started in `folder` with no word about the store."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["mlflow", "ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    quiet = environment() | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(words, cwd=folder, env=quiet, start_new_session=True) as server:
        try:
            deadline = time.monotonic() + 300
            while True:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = copy_checkout(tmp_path_factory.mktemp("checkout"))
    for words in (
        "init",
        "config user.name tests",
        "config user.email tests@example.invalid",
        "add .",
        "commit -m all",
    ):
        shell("git", *words.split(), cwd=folder)
    shell("dvc", "exp", "run", "-S", "train.lr=2e-2", cwd=folder)
    return folder


def test_the_report_is_one_captioned_file(checkout):
    page = (checkout / "results/report.html").read_text(encoding="utf-8")
    figures = len(list(checkout.glob("results/figures/*.png")))
    assert page.count('src="data:image/png') >= page.count("<figcaption><b>Figure") >= figures > 7
    assert re.search("Changed: .*epochs=1, .*lr=0.02", page)
    assert not re.search("https?://", page)
    summary = json.loads((checkout / "results/summary.json").read_text())
    assert (summary["study"], summary["data"], summary["scaled"]) == ("quick", "digits", True)
    assert [row["holds"] for row in summary["nearest"]["across_starts"]] == [True] * 4
    assert list(summary["studies"]) == ["recovery", "scaled_gradient"]


def test_the_pipelines_runs_can_be_compared(checkout):
    found = collect([checkout])  # MLflow's copies included
    names = ["optimizer=adam", "l2 (q = 2) optimizer=smd", "linf (q = 10) optimizer=smd"]
    assert [(group.name, len(group.runs)) for group in found.groups] == [(name, 2) for name in names]
    assert not found.problems


def test_dvc_shows_metrics_and_plots(checkout):
    assert "test_accuracy.linf" in shell("dvc", "metrics", "show", cwd=checkout)
    shell("dvc", "plots", "show", cwd=checkout)
    assert "Linear models, by potential" in (checkout / "dvc_plots/index.html").read_text()


def test_mlflow_has_every_run_and_the_figures(checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    client = MlflowClient(f"sqlite:///{checkout}/mlflow.db")
    runs = {
        run.info.run_name: run for run in client.search_runs([e.experiment_id for e in client.search_experiments()])
    }
    assert {
        "l2 q=2 scaled seed=1 lr=0.02 epochs=1 width=4 target_accuracy=1.0",
        "linf q=10 n=100 (stopped short)",
    } <= set(runs)
    assert any(name.startswith("adam seed=1") for name in runs)
    for folder in ("figures", "tables"):
        attached = {artifact.path for artifact in client.list_artifacts(runs["report"].info.run_id, folder)}
        assert attached == {f"{folder}/{file.name}" for file in checkout.glob(f"results/{folder}/*")}


def test_push_and_pull_restore_the_results_in_a_fresh_clone(checkout, tmp_path):
    shell("dvc", "remote", "add", "--default", "shelf", tmp_path / "shelf", cwd=checkout)
    shell("git", "add", ".", cwd=checkout)
    shell("git", "commit", "-m", "results", cwd=checkout)
    shell("dvc", "push", cwd=checkout)
    shell("git", "clone", checkout, clone := tmp_path / "clone", cwd=tmp_path)
    assert not (clone / "results").exists()
    shell("dvc", "pull", cwd=clone)
    for folder in ("data", "results"):
        assert files_in(clone / folder) == files_in(checkout / folder)
    assert stages_run(shell("dvc", "repro", cwd=clone)) == {"watch"}


def test_a_moved_checkout_still_opens(checkout, tmp_path):
    moved = checkout.rename(tmp_path / "new name")
    try:
        assert load_model(moved / "results/networks/linf/seed1").state_dict()
        with closing(sqlite3.connect(moved / "mlflow.db")) as store:
            [[run]] = store.execute("SELECT run_uuid FROM runs WHERE name = 'report'")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with mlflow_ui(moved) as ui, direct.open(f"{ui}/get-artifact?run_uuid={run}&path=report.html") as page:
            assert page.read() == (moved / "results/report.html").read_bytes()
        assert stages_run(shell("dvc", "repro", cwd=moved)) == {"watch"}
        assert not checkout.exists()
    finally:
        moved.rename(checkout)


def test_a_run_by_hand_agrees_with_the_pipeline_and_leaves_it_alone(checkout):
    shell("python", "-m", "src.train", "potential=l2", "seed=1", cwd=checkout)
    [file] = checkout.glob("runs/*/result.json")
    by_hand, piped = (json.loads(f.read_text()) for f in (file, checkout / "results/networks/l2/seed1/result.json"))
    assert by_hand["config"]["train"]["lr"] == 0.02
    assert (by_hand["config"], by_hand["curve"]) == (piped["config"], piped["curve"])
    assert stages_run(shell("dvc", "repro", cwd=checkout)) == {"watch"}


def test_an_edit_reruns_only_what_uses_it(checkout):
    edit(checkout / "conf/potential/linf.yaml", "q: 10.0", "q: 8.0")
    edit(checkout / "src/mirrorlab/report/page.html", "the details", "more")
    edit(checkout / "params.yaml", "checkpoint_seconds: 30", "checkpoint_seconds: 60")
    edit(checkout / "conf/studies/scaled_gradient.yaml", "samples: 50", "samples: 40")
    edit(checkout / "conf/optimizer/adam.yaml", "momentum: 0.9", "momentum: 0.8")
    expected = {"watch", "configure", "linear@linf", "train@linf", "distances", "studies", "baseline@adam", "report"}
    output = shell("dvc", "repro", cwd=checkout)
    assert stages_run(output) == expected
    assert "Unchanged: recovery\n" in output


def test_an_edit_to_a_users_own_potential_reruns_its_stage(checkout):
    (checkout / "mine.py").write_text("from mirrorlab import PNorm\nclass Own(PNorm):\n    version = 1\n")
    edit(checkout / "conf/potential/linf.yaml", "name: linf", "name: linf\n_target_: mine.Own")
    shell("dvc", "repro", "linear@linf", "linear@l2", cwd=checkout)
    edit(checkout / "mine.py", "version = 1", "version = 22")
    output = shell("dvc", "repro", "linear@linf", "linear@l2", cwd=checkout)
    assert stages_run(output) == {"watch", "configure", "linear@linf"}


def test_publishing_rehearses_apart_from_the_real_record(tmp_path):
    folder = copy_checkout(tmp_path)
    shell("python", "-m", "src.publish", "--rehearse", "tune-l2-x1", "paper-*", "fast-l2-0", cwd=folder)
    published = folder / "runs/rehearsal/published"
    lines = (published / "cifar10.csv").read_text().splitlines()
    assert lines[0] == "study,potential,seed,epochs,train_accuracy,test_accuracy,seconds,device,commit,status,together"
    *paper, fast = csv.DictReader(lines)
    assert ([run["together"] for run in paper], fast["study"], fast["together"]) == (["2"] * 4, "fast", "1")
    assert f"{float(fast['test_accuracy']):.2f} |" in (folder / "runs/rehearsal/README.md").read_text(encoding="utf-8")
    assert "test_accuracy" not in (published / "tuning/tune-l2-x1.json").read_text()
    assert (folder / "README.md").read_bytes() == (ROOT / "README.md").read_bytes()

    edit(folder / "conf/study/fast.yaml", "crop_padding: 4", "crop_padding: 3")
    words = ["python", "-m", "src.publish", "--rehearse", "--collect"]
    stale = subprocess.run(words, cwd=folder, env=environment(), capture_output=True, text=True)
    assert "fast-l2-0.json was made with other settings" in stale.stderr

    hidden = {**environment(), "CUDA_VISIBLE_DEVICES": ""}
    refusal = subprocess.run(["python", "-m", "src.publish"], cwd=folder, env=hidden, capture_output=True, text=True)
    assert (refusal.returncode, "no CUDA GPU" in refusal.stderr) == (1, True)
    assert files_in(folder / "published") == files_in(ROOT / "published")
