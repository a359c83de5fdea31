import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import shell
from hypothesis import given
from hypothesis import strategies as st
from made_up import run_fields
from scipy import stats

from mirrorlab.app.commands.report import report
from mirrorlab.app.comparison.groups import collect
from mirrorlab.errors import InputError

SIZES = ("lr", "epochs", "batch_size", "width", "extra_epochs", "max_steps", "validation")


def write(folder, seed=0, accuracy=90.0, status="fitted", top=None, **config):
    """A result as 0.1.0 stored it, with `config` and `top` changed."""
    fields = run_fields("l2", seed, accuracy, status, **{"study": "quick", "images": "digits", **config})
    result = {"format": 1, **fields, "held_out_size": 360}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text(json.dumps(result | (top or {})))
    return folder


def test_means_and_intervals_agree_with_scipy(tmp_path):
    values = [88.0, 91.5, 90.25, 86.0]
    for seed, value in enumerate(values):
        write(tmp_path.joinpath(*"abcd"[: seed + 1]), seed, value)
    [group] = collect([tmp_path]).groups
    assert group.runs.accuracy.mean == pytest.approx(88.9375)
    assert group.runs.accuracy.interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"potential": {"name": "l1", "q": 1.1}}, ["l1 (q = 1.1)", "l2 (q = 2)"]),
        ({"potential": {"name": "l2", "q": 2.0000001}}, ["potential.q=2", "potential.q=2.0000001"]),
        ({"train": {"lr": 0.002, "epochs": 6}}, ["train.lr=0.002", "train.lr=0.01"]),
        ({"potential": {"name": "l2", "q": 2.0, "new": True}}, ["potential.new=true", "the rest"]),
        ({"model": "resnet50"}, ["model=resnet18", "model=resnet50"]),
        ({"optimizer": "adam"}, ["optimizer=adam", "optimizer=smd"]),
        ({"device": "cuda:0"}, ["device=cpu", "device=cuda"]),
        ({"top": {"precision": "bfloat16"}}, ["precision=bfloat16", "precision=float32"]),
        ({"top": {"data_hash": "ffff"}}, ["data_hash=4b3a", "data_hash=ffff"]),
        ({"data": {"size": 16}, "top": {"data_hash": "ffff"}}, ["data.size=16", "data.size=null"]),
    ],
)
def test_any_difference_splits_a_group_and_names_it(tmp_path, change, names):
    write(tmp_path / "a")
    write(tmp_path / "b", 1, **change)
    assert [group.name for group in collect([tmp_path]).groups] == names


def test_a_name_never_hides_that_the_images_differ(tmp_path):
    write(tmp_path / "a")
    other = {"potential": {"name": "l1", "q": 1.1}, "train": dict.fromkeys(SIZES, 3)}
    write(tmp_path / "b", status="diverged", top={"data": "MNIST", "held_out": "validation"}, **other)
    names = [group.name for group in collect([tmp_path]).groups]
    assert names == ["l1 (q = 1.1) data=MNIST held_out=validation", "l2 (q = 2) data=digits held_out=test"]


def test_spelling_a_default_or_moving_the_data_does_not_split_a_group(tmp_path):
    write(tmp_path / "old", device="cuda:0")
    data = {"name": "digits", "root": "/elsewhere", "size": None, "held_share": 0.2}
    write(tmp_path / "new", 1, device="cuda:1", model="resnet18", optimizer="smd", data=data, processes=1)
    assert [len(group.runs) for group in collect([tmp_path]).groups] == [2]


@given(st.lists(st.tuples(st.integers(0, 2), st.tuples(*[st.integers(2, 3)] * 7)), min_size=1, max_size=12))
def test_groups_are_the_distinct_settings_and_have_distinct_names(tmp_path_factory, runs):
    root = tmp_path_factory.mktemp("runs")
    for number, (seed, flags) in enumerate(runs):
        write(root / str(number), seed, 50 + number, train=dict(zip(SIZES, flags, strict=True)))
    found = collect([root])
    counted = [
        (run.seed, tuple(getattr(run.config.train, key) for key in SIZES)) for g in found.groups for run in g.runs
    ]
    assert sorted(counted) == sorted(set(runs))
    assert len({group.name for group in found.groups}) == len(found.groups) == len({flags for _, flags in runs})
    assert len(found.problems) == len(runs) - len(set(runs))


def test_no_run_or_seed_counts_twice(tmp_path):
    os.utime(write(tmp_path / "runs/first", accuracy=10) / "result.json", (1, 1))
    shutil.copytree(write(tmp_path / "runs/again", accuracy=80), tmp_path / "mlruns/1/x/artifacts")
    (tmp_path / "runs/loop").symlink_to(tmp_path)
    found = collect([tmp_path, tmp_path / "runs", tmp_path / "runs/again/result.json"])
    assert [(group.runs.accuracy.mean, group.runs.accuracy.interval) for group in found.groups] == [(80, None)]
    assert [(problem.status, problem.path.name) for problem in found.problems] == [("repeated seed", "first")]


def test_the_command_lists_failures_and_writes_an_offline_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runs, odd = tmp_path / "runs", {"name": "=<b>$\\x$", "q": 3.0}
    write(runs / "good", 0, 90)
    write(runs / "short", 1, 80, "stopped short", top={"code_version": "def"})
    write(runs / "blown", 2, status="diverged")
    write(runs / "odd", potential=odd)
    write(runs / "all_blown", status="diverged", potential={"name": "linf", "q": 10.0})
    write(runs / "future", top={"format": 99})
    write(runs / "partial", top={"metrics": {}})
    (write(runs / "cut") / "result.json").write_text('{"format": 1, "con')
    (write(runs / "killed") / "result.json").rename(runs / "killed/started.json")
    report([Path("runs")], None)

    printed = capsys.readouterr().out
    assert re.search(r"l2 \(q = 2\) +1 fitted, 1 stopped short, 1 diverged +85.00 \(21.47 to 100.00\)", printed)
    assert re.search(r"linf \(q = 10\) +1 diverged +– +–", printed)
    assert "pools runs of different code: abc, def" in printed
    listed = {name: status for status, name in re.findall(r"^([a-z ]+): runs/(\w+)", printed, re.MULTILINE)}
    expected = {"short": "stopped short", "blown": "diverged", "all_blown": "diverged", "killed": "unfinished"}
    assert listed == expected | dict.fromkeys(["future", "partial", "cut"], "unreadable")

    [out] = runs.glob("report-*")
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == 2
    assert "runs/killed" in page
    assert not re.search(r"https?://|<b>\$", page)
    rows = list(csv.reader((out / "tables/runs.csv").read_text(encoding="utf-8").splitlines()))
    assert rows[1][0].startswith("'=<b>")
    assert json.loads((out / "runs.json").read_text())["groups"][1]["mean"]["accuracy"] == 85

    report([Path("runs/all_blown")], out)
    assert "Every run diverged." in (out / "report.html").read_text(encoding="utf-8")
    assert not list(out.glob("figures/*"))


def test_bad_arguments_lose_nothing(tmp_path):
    (write(tmp_path / "results") / "report.html").write_text("the pipeline's")
    (tmp_path / "empty").mkdir()
    for folder, out, message in (
        ("nowhere", "out", "does not exist"),
        ("empty", "out", "no training runs"),
        ("results", "results", "choose another --out"),
    ):
        with pytest.raises(InputError, match=message):
            report([tmp_path / folder], tmp_path / out)
    assert (tmp_path / "results/report.html").read_text() == "the pipeline's"
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_report_does_not_wait_for_torch(tmp_path):
    write(tmp_path / "run", status="diverged")
    code = "import sys; from mirrorlab.app.cli import main; main(); print('torch' in sys.modules)"
    assert shell(sys.executable, "-c", code, "report", ".", cwd=tmp_path).endswith("False\n")
