"""The package as users install it, run from a folder that knows nothing of the checkout."""

import csv
import json
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, TINY, environment
from PIL import Image

pytestmark = pytest.mark.slow

OWN_MODEL = """
from torch import nn

class Small(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.features, self.head = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 6, num_classes)

    def forward(self, x):
        return self.head(self.features(x).relu().view(len(x), -1))
"""


def run(*words, cwd):
    clean = {key: value for key, value in environment().items() if key != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=clean, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, without what git ignores. It needs no .git of its own."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", cwd=folder)
    run("git", "--work-tree", ROOT, "add", "--all", cwd=folder)
    run("git", "-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "commit", "-m", "all", cwd=folder)
    run("git", "reset", "--hard", cwd=folder)
    return folder


def install(source, home):
    """A new environment that borrows this one's libraries. A path in a .pth file brings no editable installs."""
    venv.create(home, symlinks=True)
    places = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    Path(places["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = Path(places["scripts"], "python")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, source, cwd=home)
    assert Path(run(python, "-c", "import mirrorlab; print(mirrorlab.__file__)", cwd=home)).is_relative_to(home)
    return python.with_name("mirrorlab")


@pytest.fixture(scope="module", params=["wheel", "git"])
def command(request, repository, tmp_path_factory):
    home, source = tmp_path_factory.mktemp(request.param), f"git+{repository.as_uri()}"
    if request.param == "wheel":
        # With no form named, the wheel is built from the sdist.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", home / "dist", repository, cwd=home)
        [source] = home.glob("dist/*.whl")
    return install(source, home / "environment")


def test_help_names_every_command(command, tmp_path):
    assert {"train", "fit", "reproduce", "report"} <= set(run(command, "--help", cwd=tmp_path).split())


def test_a_users_model_trains_on_their_pictures_and_is_reported(command, tmp_path):
    for colour in ("blue", "red", "yellow"):
        (tmp_path / "photos" / colour).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (20 + number, 15), colour).save(tmp_path / "photos" / colour / f"{number}.JPG")
    (tmp_path / "nets.py").write_text(OWN_MODEL)
    own = ["data=folder", "data.root=photos", "data.size=8", "model=nets.Small", "train.batch_size=4"]
    run(command, "train", "-m", "seed=0,1", "study=quick", "device=cpu", *own, cwd=tmp_path)
    run(command, "report", ".", "--out", "compared", cwd=tmp_path)
    summary = json.loads((tmp_path / "compared/runs.json").read_text())
    [group] = summary["groups"]
    assert (len(group["runs"]), group["mean"]["accuracy"], summary["problems"]) == (2, 100, [])
    assert (group["settings"]["data"], group["settings"]["model"]) == ("folder photos", "nets.Small")


def test_fit_recovers_a_line(command, tmp_path):
    rows = np.random.default_rng(0).normal(size=(20, 2))
    np.savetxt(tmp_path / "table.csv", np.c_[rows, rows @ [2, -3]], delimiter=",", header="a,b,y", comments="")
    run(command, "fit", "table=table.csv", "target=y", "potential=l1", "out=fit", "folds=0", cwd=tmp_path)
    fitted = csv.DictReader((tmp_path / "fit/coefficients.csv").read_text(encoding="utf-8").splitlines())
    coefficients = {row["feature"]: float(row["coefficient"]) for row in fitted}
    assert [coefficients["a"], coefficients["b"]] == pytest.approx([2, -3], abs=1e-4)


def test_reproduce_writes_the_report(command, tmp_path):
    small = ["potentials=[l2]", "repeats=1", "synthetic.samples=[10]", "linear.iterations=50"]
    run(command, "reproduce", *TINY, *small, "studies=[scaled_gradient]", "optimizers=[]", cwd=tmp_path)
    assert "<figcaption>" in (tmp_path / "results/report.html").read_text(encoding="utf-8")
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    assert list(summary["studies"]) == ["scaled_gradient"]
    [network] = summary["networks"]["l2"]["runs"]
    assert network["code_version"].startswith("source-")  # a checkout would give its commit
