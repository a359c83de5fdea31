"""DVC and the publishing command, run for real on a small copy of the checkout."""

import csv
import json
import math
import re
import shutil
import subprocess

import pytest
import yaml
from conftest import ROOT, environment, shell
from mlflow import MlflowClient

from mirrorlab.app import publish
from mirrorlab.app.exits import RunFailed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


def copy_checkout(folder):
    for name in ("conf", "src"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / ".dvc").mkdir()
    for name in ("dvc.yaml", "README.md", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, folder / name)
    params = yaml.safe_load((ROOT / "params.yaml").read_text())
    params.update(study="quick", device="cpu", potentials=["l1", "linf"], prune_percents=[50], repeats=2)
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
    assert page.count('src="data:image/png') == page.count("<figcaption>") == 7
    assert "Changed from study=quick:</b> epochs=1, lr=0.02" in page
    assert not re.search("https?://", page)
    summary = json.loads((checkout / "results/summary.json").read_text())
    assert (summary["study"], summary["data"], summary["scaled"]) == ("quick", "digits", True)
    assert [row["holds"] for row in summary["nearest"]["across_starts"]] == [True] * 4


def test_dvc_shows_metrics_and_plots(checkout):
    assert "test_accuracy.linf" in shell("dvc", "metrics", "show", cwd=checkout)
    shell("dvc", "plots", "show", cwd=checkout)
    assert "Linear models, by potential" in (checkout / "dvc_plots/index.html").read_text()


def test_mlflow_has_every_run_and_the_figures(checkout):
    client = MlflowClient(f"sqlite:///{checkout}/mlflow.db")
    runs = {
        run.info.run_name: run for run in client.search_runs([e.experiment_id for e in client.search_experiments()])
    }
    assert {
        "l1 q=1.1 scaled seed=1 lr=0.02 epochs=1 width=4 target_accuracy=1.0",
        "linf q=10 n=100 (stopped short)",
    } <= set(runs)
    assert len(client.list_artifacts(runs["report"].info.run_id, "figures")) == 7


def test_a_run_by_hand_agrees_with_the_pipeline_and_leaves_it_alone(checkout):
    shell("python", "-m", "src.train", "potential=l1", "seed=1", cwd=checkout)
    [file] = checkout.glob("runs/*/result.json")
    by_hand, piped = (json.loads(f.read_text()) for f in (file, checkout / "results/networks/l1/seed1/result.json"))
    assert by_hand["config"]["train"]["lr"] == 0.02
    assert (by_hand["config"], by_hand["curve"]) == (piped["config"], piped["curve"])
    assert stages_run(shell("dvc", "repro", cwd=checkout)) == set()


def test_an_edit_reruns_only_what_uses_it(checkout):
    edit(checkout / "conf/potential/linf.yaml", "q: 10.0", "q: 8.0")
    expected = {"configure", "linear@linf", "train@linf", "distances", "report"}
    assert stages_run(shell("dvc", "repro", cwd=checkout)) == expected
    edit(checkout / "src/mirrorlab/report/page.html", "Provenance", "Sources")
    edit(checkout / "params.yaml", "checkpoint_seconds: 30", "checkpoint_seconds: 60")
    assert stages_run(shell("dvc", "repro", cwd=checkout)) == {"configure", "report"}


def test_publishing_rehearses_apart_from_the_real_record(tmp_path):
    folder = copy_checkout(tmp_path)
    shell("python", "-m", "src.publish", "--rehearse", "tune-l1-x1", "paper-*", "fast-l1-0", cwd=folder)
    published = folder / "runs/rehearsal/published"
    lines = (published / "cifar10.csv").read_text().splitlines()
    assert lines[0] == "study,potential,seed,epochs,train_accuracy,test_accuracy,seconds,device,commit"
    *paper, fast = csv.DictReader(lines)
    assert (len(paper), fast["study"]) == (4, "fast")
    assert f"| {fast['test_accuracy']} |" in (folder / "runs/rehearsal/README.md").read_text(encoding="utf-8")
    assert "test_accuracy" not in (published / "tuning/tune-l1-x1.json").read_text()
    assert (folder / "README.md").read_bytes() == (ROOT / "README.md").read_bytes()

    edit(folder / "conf/study/fast.yaml", "flip: true", "flip: false")
    words = ["python", "-m", "src.publish", "--rehearse", "--collect"]
    stale = subprocess.run(words, cwd=folder, env=environment(), capture_output=True, text=True)
    assert "fast-l1-0.json was made with other settings" in stale.stderr

    hidden = {**environment(), "CUDA_VISIBLE_DEVICES": ""}
    refusal = subprocess.run(["python", "-m", "src.publish"], cwd=folder, env=hidden, capture_output=True, text=True)
    assert (refusal.returncode, "no CUDA GPU" in refusal.stderr) == (1, True)
    assert not (folder / "published").exists()


def test_a_long_piece_waits_its_turn_and_a_failed_benchmark_stops_nothing(tmp_path):
    calls = []

    def make(file, deadline):
        calls.append(file.stem)
        if calls == ["long"]:
            raise publish.OutOfTime
        if file.stem == "speed":
            raise RunFailed("speed failed")

    pieces = {name: publish.Piece(tmp_path / f"{name}.json", make) for name in ("long", "speed", "short")}
    with pytest.raises(RunFailed, match="speed failed"):
        publish._work_through(pieces, math.inf)
    assert calls == ["long", "speed", "short", "long"]
    with pytest.raises(KeyboardInterrupt, match="long, speed, short to do"):
        publish._work_through(pieces, 0)
