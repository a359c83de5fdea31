"""Hydra's launchers and torchrun, for real."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import torch
from commands import NETS, SMALL, assert_one_clean_run, enter, mirrorlab, outcome, results, tracked, wait_for
from conftest import ROOT, environment

from mirrorlab.app import launchers
from mirrorlab.deep import load_model

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

TRAIN = str(ROOT / "src/train.py")
OWN = "small_nets.Small"
# While there is a file named "hold", training crawls from its 20th step on, and says so with a file of its own.
HELD = """
import os, pathlib, time, torch

GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "")

def held(model, _):
    model.calls = getattr(model, "calls", 0) + model.training
    if model.calls > 20 and model.training and os.path.exists("hold"):
        pathlib.Path(f"held-{os.getpid()}").write_text(str(torch.get_num_threads()))
        pathlib.Path("gpus").write_text(GPUS)
        time.sleep(0.5)
    if torch.is_grad_enabled() and "RANK" in os.environ:
        torch.save([p.data for p in model.parameters()], f"rank{os.environ['RANK']}.pt")

def Held(num_classes):
    (model := Small(num_classes)).register_forward_pre_hook(held)
    return model

def Plain(num_classes):
    (model := Held(num_classes)).drop.p = 0
    return model

def Normed(num_classes):
    (model := Held(num_classes)).drop = nn.Sequential(nn.BatchNorm1d(64), nn.Dropout(0.3))
    return model
"""


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    Path("small_nets.py").write_text(NETS + HELD)


@contextmanager
def held(count, *words):
    """Start a command, and yield it and the ids of its `count` processes once these are in mid-run."""
    Path("hold").touch()
    unlimited = {key: value for key, value in environment().items() if not key.endswith("_NUM_THREADS")}
    with subprocess.Popen(words, env=unlimited, start_new_session=True) as process:
        try:
            wait_for(lambda: len(list(Path().glob("held-*"))) == count or process.poll() is not None)
            yield process, [int(file.name.removeprefix("held-")) for file in Path().glob("held-*")]
            process.wait(240)
        finally:
            Path("hold").unlink(missing_ok=True)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize(("send", "number"), [("kill", signal.SIGTERM), ("killpg", signal.SIGINT)])
def test_joblib_shares_the_cores_and_its_jobs_all_save_when_it_is_stopped(capsys, send, number):
    words = ["-m", *SMALL, "model=small_nets.Held", "seed=0,1,2"]
    with held(2, sys.executable, TRAIN, *words, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2") as (process, _):
        getattr(os, send)(process.pid, number)
    assert process.returncode == 130
    assert sum(int(file.read_text() or 1) for file in Path().glob("held-*")) <= max(2, os.cpu_count())
    assert [run.info.status for run in tracked()[1]] == ["KILLED"] * 2
    mirrorlab("train", *words)
    assert capsys.readouterr().out.count("resuming at step") == 2
    assert [result["seed"] for result in results()] == [0, 1, 2]
    assert [run.info.status for run in tracked()[1]] == ["FINISHED"] * 3


def test_jobs_get_the_gpu_that_is_free(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", (threads := []).append)
    monkeypatch.setattr(launchers, "_cores", lambda: 16)
    monkeypatch.setenv("MIRRORLAB_JOBS_AT_ONCE", "3")
    with ExitStack() as slots:
        first = slots.enter_context(launchers.job_slot(tmp_path, "auto"))
        with launchers.job_slot(tmp_path, "auto") as second:
            third = slots.enter_context(launchers.job_slot(tmp_path, "cuda"))
        fourth = slots.enter_context(launchers.job_slot(tmp_path, "auto"))
    assert [first, second, third, fourth] == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]
    assert threads == [5] * 4


@pytest.mark.parametrize(
    ("word", "gpus"), [("device=auto", 1), ("device=cpu", None), ("hydra.launcher.gres=gpu:2", None)]
)
def test_slurm_jobs_ask_for_a_gpu_and_to_be_requeued(monkeypatch, word, gpus):
    launcher, plan = {}, launchers.SweepDefaults.on_multirun_start

    def planned(self, config, **_):
        plan(self, config)
        launcher.update({key: config.hydra.launcher[key] for key in ("gpus_per_node", "mem_gb", "max_num_timeout")})

    monkeypatch.setattr(launchers.SweepDefaults, "on_multirun_start", planned)
    monkeypatch.setattr("submitit.AutoExecutor", lambda **_: sys.exit("not submitted"))
    with pytest.raises(SystemExit, match="not submitted"):
        mirrorlab("train", "-m", "hydra/launcher=submitit_slurm", word, "hydra.launcher.mem_gb=3")
    assert list(launcher.values()) == [gpus, 3, 1000]


@pytest.mark.slow
def test_a_preempted_submitit_job_is_requeued_and_resumes_and_sees_the_gpus_it_was_given(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-3f,5")
    words, launcher = (
        [*SMALL, "model=small_nets.Held"],
        ["hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=2"],
    )
    with held(1, sys.executable, TRAIN, "-m", *words, *launcher) as (process, [job]):
        os.kill(job, signal.SIGTERM)
        os.kill(job, signal.SIGUSR2)
        wait_for(lambda: list(Path().glob(".checkpoints/*/*.pt")))
        Path("hold").unlink()
    assert process.returncode == 0
    assert Path("gpus").read_text() == "2,GPU-3f"
    assert "resuming at step" in next(Path("runs").glob(".submitit/*/*.out")).read_text()
    resumed = outcome(model=OWN)
    assert_one_clean_run(resumed[1])
    mirrorlab("train", *words, "hydra.run.dir=unbroken")
    torch.testing.assert_close(
        *(load_model(next(Path(name).glob("quick-*")), OWN).state_dict() for name in ("runs", "unbroken"))
    )


def torchrun(*words):
    """In a network of its own, because torchrun listens on every interface that it finds."""
    private = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs a network namespace")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return [*private, "env", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", *launch, TRAIN, *words]


@pytest.mark.slow
def test_two_processes_keep_equal_weights_and_stop_and_resume_together():
    words = ["train.batch_size=95", "potential=l3", "precision=float32"]  # odd, so that the shares differ
    with held(2, *torchrun(*SMALL, *words, "model=small_nets.Normed")) as (process, workers):
        os.kill(max(workers), signal.SIGTERM)
    assert process.returncode != 0
    assert [run.info.status for run in tracked()[1]] == ["KILLED"]

    sweep = torchrun("-m", *SMALL, *words, "model=small_nets.Normed,small_nets.Plain,small_nets.Normed")
    out = subprocess.run(sweep, env=environment(), stdout=subprocess.PIPE, text=True, check=True).stdout
    assert (out.count("resuming at step"), out.count("study=quick:")) == (1, 3)
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), rtol=0, atol=0)
    assert [run.info.status for run in tracked()[1]] == ["FINISHED"] * 3

    resumed, plain, unbroken = sorted(Path("runs").glob("quick-*"))
    assert (resumed / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()
    assert json.loads((plain / "result.json").read_text())["config"]["processes"] == 2
    mirrorlab("train", *SMALL, *words, "model=small_nets.Plain", "hydra.run.dir=alone")
    [alone] = results("alone")
    for ours, theirs in zip(results()[1]["curve"], alone["curve"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
