"""Running the command line in tests, and reading what it leaves."""

import atexit
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import torch
from hydra.core.global_hydra import GlobalHydra

from mirrorlab.app import cli
from mirrorlab.deep import load_model

# A user's model with dropout, tied weights, no BatchNorm and no convolution.
NETS = """
from torch import nn

class Small(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, num_classes)
        self.second.weight, self.drop = self.first.weight, nn.Dropout(0.3)

    def forward(self, x):
        return self.last(self.second(self.drop(self.first(x.view(len(x), -1)).relu())))
"""
SMALL = ["study=quick", "device=cpu", "model=small_nets.Small", "train.extra_epochs=0", "train.epochs=3"]

# Its processes have the slow imports behind them.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch._dynamo", "sklearn.datasets", "mlflow.store.tracking.sqlalchemy_store"])


def client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or f"sqlite:///{Path.cwd()}/mlflow.db")


@cache
def _empty_store():
    """Creating MLflow's tables takes seconds, so it is done once."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    client(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return Path(folder, "mlflow.db")


def enter(folder, monkeypatch):
    """Make `folder` the workspace."""
    folder.mkdir(exist_ok=True)
    shutil.copy(_empty_store(), folder)
    (folder / "small_nets.py").write_text(NETS)
    monkeypatch.delitem(sys.modules, "small_nets", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.chdir(folder)


def mirrorlab(*words):
    try:
        with mock.patch.object(sys, "argv", ["mirrorlab", *words]):
            cli.main()
    finally:
        GlobalHydra.instance().clear()


def _child(words, environ, threads, prepare):
    os.environ.update(environ)
    torch.set_num_threads(threads)
    if prepare:
        prepare()
    mirrorlab(*words)


@contextmanager
def in_background(*words, prepare=None):
    """The command in another process, which calls `prepare` first."""
    process = FORKS.Process(target=_child, args=(words, dict(os.environ), torch.get_num_threads(), prepare))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_for(condition, seconds=240):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.01)


def checkpoints():
    return sorted(Path().glob(".checkpoints/*/[!.]*-0.pt"))


def tracked(experiment="quick-digits", uri=None):
    store = client(uri)
    found = store.get_experiment_by_name(experiment)
    return store, store.search_runs([found.experiment_id], order_by=["start_time"]) if found else []


def results(folder="runs"):
    return [json.loads(file.read_text()) for file in sorted(Path(folder).glob("*/result.json"))]


def outcome(folder="runs", model=None):
    """The weights and the curve of the one run in `folder`."""
    [run] = Path(folder).glob("*/result.json")
    weights = load_model(run.parent, model).state_dict()
    return {name: value.numpy().tobytes() for name, value in weights.items()}, json.loads(run.read_text())["curve"]


def assert_one_clean_run(curve, uri=None):
    store, [run] = tracked(uri=uri)
    assert run.info.status == "FINISHED"
    history = sorted((point.step, point.value) for point in store.get_metric_history(run.info.run_id, "loss"))
    assert history == [(row["epoch"], row["loss"]) for row in curve]
    assert {file.path for file in store.list_artifacts(run.info.run_id)} == {"config.json", "result.json"}
