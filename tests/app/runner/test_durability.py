"""Kills, damage and full disks. MIRRORLAB_KILLS=20 tries more kill points."""

import errno
import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial, partialmethod
from pathlib import Path

import pytest
import torch
import yaml
from commands import (
    SMALL,
    assert_one_clean_run,
    checkpoints,
    enter,
    in_background,
    mirrorlab,
    outcome,
    results,
    tracked,
    wait_for,
)
from conftest import ROOT, TINY, environment, shell

from mirrorlab.app import runner
from mirrorlab.app.config import compose
from mirrorlab.app.signals import Paused
from mirrorlab.deep import checkpoint
from mirrorlab.deep.job import Pacing
from mirrorlab.deep.training import Training
from mirrorlab.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

RESNET = [*TINY, "potential=linf", "train.epochs=3", "train.batch_size=256", "checkpoint_seconds=0"]
DROPOUT = [*SMALL, "optimizer=adam", "checkpoint_seconds=0"]
OWN = "small_nets.Small"


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    found = {}
    for name, words, model in (("resnet", RESNET, None), ("dropout", DROPOUT, OWN)):
        with pytest.MonkeyPatch.context() as patch:
            enter(tmp_path_factory.mktemp(name), patch)
            mirrorlab("train", *words, "checkpoint_seconds=100")
            found[name] = outcome(model=model)
    return found


def at_step(step, action, set_attribute=setattr):
    synchronize = Training.synchronize

    def hooked(training):
        synchronize(training)
        if training.progress.steps == step:
            action()

    set_attribute(Training, "synchronize", hooked)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_within_a_write(number, share):
    calls, write = itertools.count(1), Path.write_bytes

    def cut_short(path, content):
        if next(calls) == number:
            write(path, content[: int(share * len(content))])
            die()
        return write(path, content)

    Path.write_bytes = cut_short


def die_before_a_rename(number):
    calls, rename = itertools.count(1), Path.replace
    Path.replace = lambda path, target: die() if next(calls) == number else rename(path, target)


def die_soon_after(step, seconds):
    at_step(step, threading.Timer(seconds, die).start)


def kill_points():
    """A run of RESNET has 18 steps, so it writes 17 checkpoints and then its weights."""
    points = {"weights": partial(die_within_a_write, 18, 0.5)}
    draw = random.Random(0)
    for number in range(int(os.environ.get("MIRRORLAB_KILLS", 3))):
        points[f"random{number}"] = [
            partial(die_soon_after, draw.randint(1, 17), draw.uniform(0, 0.05)),
            partial(die_within_a_write, draw.randint(1, 17), draw.random()),
            partial(die_before_a_rename, draw.randint(1, 38)),
        ][number % 3]
    return points


@pytest.mark.slow
@pytest.mark.parametrize("point", kill_points())
def test_a_killed_run_resumes_to_the_same_bits(unbroken, point):
    with in_background("train", *RESNET, prepare=kill_points()[point]) as process:
        process.join()
    assert process.exitcode == -signal.SIGKILL
    mirrorlab("train", *RESNET, "checkpoint_seconds=100")
    assert outcome() == unbroken["resnet"]
    assert_one_clean_run(unbroken["resnet"][1])
    assert sorted(file.name for file in Path("runs").glob("*/*")) == ["result.json", "weights.safetensors"]
    assert not list(Path(".checkpoints").glob("*/*"))


def stop_at(step, monkeypatch, *words, how=signal.SIGTERM):
    with monkeypatch.context() as patch:
        at_step(step, partial(signal.raise_signal, how), patch.setattr)
        with pytest.raises(SystemExit, match="130"):
            mirrorlab("train", *words)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_at_once_and_dropout_resumes_to_the_same_bits(unbroken, monkeypatch, capsys, how):
    stop_at(20, monkeypatch, *DROPOUT, "checkpoint_seconds=100", how=how)
    assert [run.info.status for run in tracked()[1]] == ["KILLED"]
    assert [file.name for file in Path("runs").glob("*/*")] == ["started.json"]
    mirrorlab("train", *DROPOUT)
    assert "resuming at step 20" in capsys.readouterr().out
    assert outcome(model=OWN) == unbroken["dropout"]
    assert_one_clean_run(unbroken["dropout"][1])


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (flip_a_bit, "is missing or damaged"),
        (lambda file: os.truncate(file, 5000), "is missing or damaged"),
        (lambda file: torch.save(torch.load(file) | {"format": 2}, file), "has format 2"),
        (lambda file: torch.save(torch.load(file) | {"identity": {"seed": 9}}, file), "belongs to another run"),
    ],
)
def test_an_unusable_checkpoint_gives_way_to_the_one_before(unbroken, monkeypatch, capsys, spoil, message):
    stop_at(20, monkeypatch, *DROPOUT)
    spoil(*checkpoints())
    mirrorlab("train", *DROPOUT)
    out, err = capsys.readouterr()
    assert "resuming at step 19" in out
    assert message in err
    assert "using the checkpoint before it" in err
    assert outcome(model=OWN) == unbroken["dropout"]


def test_no_flipped_bit_changes_what_a_checkpoint_holds(tmp_path):
    file, state = tmp_path / "run.pt", {"weights": torch.arange(1.0, 9), "steps": 7}
    checkpoint.save(file, state)
    whole, refused = file.read_bytes(), 0
    for position, bit in itertools.product(range(len(whole)), (0, 4)):
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << bit]) + whole[position + 1 :])
        try:
            torch.testing.assert_close(checkpoint.load(file), state, rtol=0, atol=0)
        except InputError:
            refused += 1
    assert refused > len(whole) / 2  # the rest is padding and dates


def test_settings_without_effect_on_training_resume(unbroken, monkeypatch, capsys):
    stop_at(20, monkeypatch, *DROPOUT, "train.evaluate_every=1")
    mirrorlab("train", *DROPOUT, "prune_percents=[33]", "train.evaluate_every=2", "data.root=.")
    assert "resuming at step 20" in capsys.readouterr().out
    assert outcome(model=OWN)[0] == unbroken["dropout"][0]


def test_other_settings_or_model_code_start_afresh_and_say_why(monkeypatch, capsys):
    stop_at(5, monkeypatch, *DROPOUT)
    stop_at(1, monkeypatch, *DROPOUT, "seed=1")
    assert "because" not in capsys.readouterr().out
    stop_at(1, monkeypatch, *DROPOUT, "train.lr=0.002")
    assert re.search(r"starting at step 0, because .* is for train.lr=0.0003 \(now 0.002\)\n", capsys.readouterr().out)
    with Path("small_nets.py").open("a") as file:
        file.write("EDITED = True")
    del sys.modules["small_nets"]  # as in a new process
    stop_at(1, monkeypatch, *DROPOUT)
    assert ".pt is for other code of your model\n" in capsys.readouterr().out


OWN_POTENTIAL = """
import own_power
from mirrorlab import PNorm

class Mine(PNorm):
    def __init__(self, q):
        super().__init__(q + own_power.EXTRA)
"""


def test_an_edit_to_a_helper_of_a_users_potential_is_not_resumed_over(monkeypatch, capsys):
    Path("own_potential.py").write_text(OWN_POTENTIAL)
    for step, (extra, expected) in enumerate([(1, ""), (1, "resuming"), (1.5, "other code of your potential")], 1):
        Path("own_power.py").write_text(f"EXTRA = {extra}")
        for module in ("own_potential", "own_power"):
            sys.modules.pop(module, None)  # as in a new process
        stop_at(step, monkeypatch, *SMALL, "+potential._target_=own_potential.Mine")
        assert expected in capsys.readouterr().out


def test_runs_that_share_a_device_write_each_result_as_it_ends(digits, monkeypatch):
    jobs = [compose([*SMALL, f"train.max_steps={steps}"]).network_job([0]) for steps in (9, 3)]
    arguments = Pacing(together=2), digits, lambda config: Path(f"runs/{config.train.max_steps}"), Path("store"), None
    with monkeypatch.context() as patch:
        at_step(5, partial(signal.raise_signal, signal.SIGTERM), patch.setattr)
        with pytest.raises(Paused):
            runner.run_jobs(jobs, *arguments)
    assert [result["metrics"]["steps"] for result in results()] == [3]
    assert sorted(result.metrics.steps for result in runner.run_jobs(jobs, *arguments).values()) == [3, 9]
    assert not list(Path("store").iterdir())


def test_a_moved_workspace_resumes(unbroken, tmp_path, monkeypatch):
    enter(tmp_path / "old", monkeypatch)
    stop_at(20, monkeypatch, *DROPOUT)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    del sys.modules["small_nets"]
    mirrorlab("train", *DROPOUT)
    assert outcome(model=OWN) == unbroken["dropout"]
    assert_one_clean_run(unbroken["dropout"][1])
    assert not (tmp_path / "old").exists()


@pytest.fixture
def full(monkeypatch):
    """Writes fail below each folder name that is put in this set."""
    names = set()

    def write(path, *arguments, real, **options):
        if names & set(path.parts):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, *arguments, **options)

    for method in ("write_bytes", "write_text"):
        monkeypatch.setattr(Path, method, partialmethod(write, real=getattr(Path, method)))
    return names


def test_a_full_workspace_leaves_the_network_in_the_spare_folder(unbroken, full, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        at_step(10, partial(full.update, {"runs", ".checkpoints"}), patch.setattr)
        with pytest.raises(SystemExit, match=r"No space left.*writes it without training"):
            mirrorlab("train", *DROPOUT)
    assert capsys.readouterr().err.count("can't write a checkpoint") == 1
    full.clear()
    monkeypatch.setattr(Training, "advance", None)
    mirrorlab("train", *DROPOUT)
    assert outcome(model=OWN) == unbroken["dropout"]
    assert_one_clean_run(unbroken["dropout"][1])
    assert not list(Path("cache").rglob("*.pt"))


def test_with_no_room_anywhere_a_run_waits_and_does_not_stop(unbroken, full, monkeypatch, capsys):
    def fill_and_signal():
        full.update({"runs", ".checkpoints", "cache"})
        signal.raise_signal(signal.SIGTERM)

    at_step(10, fill_and_signal, monkeypatch.setattr)
    monkeypatch.setattr(
        runner.recorded_run, "time", type("Time", (), {"monotonic": time.monotonic, "sleep": lambda _: full.clear()})
    )
    with pytest.raises(SystemExit, match="130"):
        mirrorlab("train", *DROPOUT)
    err = capsys.readouterr().err
    assert "not stopping until a checkpoint can be written" in err
    assert "Waiting until it can be written" in err
    assert outcome(model=OWN) == unbroken["dropout"]


def test_a_log_on_a_full_disk_ends_no_run(unbroken, monkeypatch):
    class Full:
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        flush = isatty = bool

    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", Full())
        patch.setattr("sys.stderr", Full())
        mirrorlab("train", *DROPOUT)
    assert outcome(model=OWN) == unbroken["dropout"]


@pytest.mark.slow
def test_dvc_repro_resumes_after_a_kill(unbroken):
    for name in ("conf", "src"):
        shutil.copytree(ROOT / name, name)
    for name in ("dvc.yaml", ".dvcignore"):
        shutil.copy(ROOT / name, name)
    Path(".dvc").mkdir()
    shutil.copy(ROOT / ".dvc/config", ".dvc")
    Path(".dvc/config.local").write_text("[core]\nno_scm = true\n")
    params = yaml.safe_load((ROOT / "params.yaml").read_text())
    params.update(study="quick", device="cpu", potentials=["linf"], repeats=1, checkpoint_seconds=0)
    params.update(prune_percents=[50], optimizers=[], studies={})
    params["train"].update(width=4, epochs=3, extra_epochs=0, batch_size=256)
    Path("params.yaml").write_text(yaml.safe_dump(params))

    words = ["dvc", "repro", "train@linf"]
    with subprocess.Popen(words, env=environment(), start_new_session=True) as process:
        wait_for(lambda: checkpoints() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGKILL)
    assert not results("results/networks/linf")
    assert "resuming at step" in shell(*words, cwd=".")
    assert outcome("results/networks/linf") == unbroken["resnet"]
    assert_one_clean_run(unbroken["resnet"][1])
