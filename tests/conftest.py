import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from mirrorlab.deep.datasets.digits import load_digits

ROOT = Path(__file__).resolve().parents[1]
# A run of a second or two through the command line.
TINY = ["study=quick", "device=cpu", "train.width=4", "train.epochs=1", "train.extra_epochs=0", "prune_percents=[50]"]

# A shell starts background jobs with Ctrl-C ignored, which the tests that press it would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _private_store(monkeypatch):
    """Tests must never write to a developer's own MLflow store."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("DVC_ROOT", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


@pytest.fixture(autouse=True)
def _thawed():
    """A command hides what it has imported from the garbage collector, where Hypothesis looks for its own objects."""
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def digits():
    return load_digits()


def environment():
    """For a subprocess whose `python` and `dvc` are this interpreter's."""
    kept = {key: value for key, value in os.environ.items() if key not in ("MLFLOW_TRACKING_URI", "DVC_ROOT")}
    return {**kept, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(*words, cwd):
    done = subprocess.run(words, cwd=cwd, env=environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
