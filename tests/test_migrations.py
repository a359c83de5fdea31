"""What the releases stored. Each archive in released/ holds files that its release wrote, on one CPU thread:

finished/   `mirrorlab train` with the settings in RESNET
paused/     the same command, stopped by SIGTERM at step 8

0.2.0's also has these, stopped at step 8:

own/        the settings in OWN
paper/      PAPER with `train.flip=false train.evaluate_every=2 prune_percents=[10]`, with `seed=1`, and with
            `seed=2 train.flip=false train.cutout=2`
sweep/      `-m study=quick seed=0,1` with OWN_MODEL, in its second cell
"""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from commands import assert_one_clean_run, client, enter, mirrorlab, results
from conftest import ROOT

from mirrorlab.app.paths import spare_checkpoints
from mirrorlab.app.runner.resuming import is_result_of
from mirrorlab.deep import load_model
from mirrorlab.deep.job import NetworkJob
from mirrorlab.deep.result import Result

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

SHORT = ["study=quick", "device=cpu", "precision=float32", "train.epochs=2", "train.extra_epochs=0"]
RESNET = [*SHORT, "potential=l3", "train.width=1", "train.batch_size=256"]
OWN = [*SHORT, "model=released_net.Net", "potential=hypentropy"]
OWN_MODEL = [*SHORT[1:], "model=released_net.Net"]
PAPER = ["study=paper", "data=digits", "potential=l1", *OWN_MODEL]
RELEASES = ["0.1.0", "0.2.0"]


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def into_workspace(release, project):
        shutil.unpack_archive(ROOT / f"tests/released/{release}.tar.xz", tmp_path, filter="data")
        enter(tmp_path / project, monkeypatch)
        for module in ("released_net", "released_helper"):
            monkeypatch.delitem(sys.modules, module, raising=False)
        return Result.read(tmp_path / "finished/result.json")

    return into_workspace


@pytest.mark.parametrize("release", RELEASES)
def test_a_finished_run_opens_and_scores_what_it_reported(unpack, digits, release):
    result = unpack(release, "finished")
    guesses = load_model(".")(torch.tensor(digits.held_images).permute(0, 3, 1, 2)).argmax(1).numpy()
    assert 100 * (guesses == digits.held_labels).mean() == pytest.approx(result.accuracy)
    assert (result.zeros, result.config.data.name, result.config.changes[0]) == (None, "digits", "epochs=2")
    settings = result.config.model_dump(exclude={"seed", "capture", "processes"})
    assert is_result_of(result, NetworkJob(**settings, seeds=[0]), digits)
    assert not is_result_of(result, NetworkJob(**settings, seeds=[1]), digits)


@pytest.mark.parametrize(("release", "more"), [("0.1.0", []), ("0.2.0", []), ("0.2.0", ["prune_percents=[50]"])])
def test_a_paused_run_ends_as_its_release_would_have_ended_it(unpack, capsys, release, more):
    unbroken = unpack(release, "paused")
    mirrorlab("train", *RESNET, *more)
    assert "resuming at step 8" in capsys.readouterr().out
    [folder] = Path("runs").iterdir()
    losses = [[row.loss for row in result.curve] for result in (Result.read(folder / "result.json"), unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    weights = (load_model(each).state_dict() for each in (folder, "../finished"))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)  # another CPU rounds otherwise
    assert not list(Path(".checkpoints/by-hand").iterdir())


def test_a_paused_run_of_0_1_0_keeps_its_mlflow_run(unpack):
    unpack("0.1.0", "paused")
    run = client().create_run(client().create_experiment("quick-digits", str(Path("mlruns/quick-digits").resolve())))
    [file] = Path(".checkpoints/by-hand").glob("*.pt")
    torch.save(torch.load(file) | {"run": run.info.run_id}, file)
    mirrorlab("train", *RESNET)
    assert_one_clean_run(results()[0]["curve"])


def test_a_spare_checkpoint_of_0_2_0_is_resumed_and_left_for_other_projects(unpack, capsys):
    unpack("0.2.0", "paused")
    spare_checkpoints().mkdir(parents=True)
    spare = Path(shutil.move(*Path(".checkpoints/by-hand").glob("*.pt"), spare_checkpoints()))
    mirrorlab("train", *RESNET)
    assert "resuming at step 8" in capsys.readouterr().out
    assert spare.exists()


@pytest.mark.parametrize("edited", [None, "released_net.py", "released_helper.py"])
def test_a_paused_run_of_a_users_class_is_resumed_unless_its_code_was_edited(unpack, capsys, edited):
    unpack("0.2.0", "own")
    if edited:
        Path(edited).write_text(Path(edited).read_text() + "\nEDITED = True\n")
    mirrorlab("train", *OWN)
    expected = "under an earlier mirrorlab" if edited else "resuming at step 8"
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("prune_percents=[30]", "resuming at step 8"),
        ("seed=1 train.flip=true", "resuming at step 8"),
        ("seed=1", "is for train.flip=true (now the default)\n"),
        ("train.lr=0.001", "is for train.lr=0.00909090909090909 (now 0.001)\n"),
    ],
)
def test_a_paused_paper_run_is_resumed_or_told_which_setting_differs(unpack, capsys, words, expected):
    unpack("0.2.0", "paper")
    mirrorlab("train", *PAPER, *words.split())
    assert expected in capsys.readouterr().out


def test_a_paused_run_is_found_without_its_folder_which_dvc_deletes(unpack, capsys):
    unpack("0.2.0", "paper")
    shutil.rmtree("runs")
    mirrorlab("train", *PAPER, "seed=2", "train.cutout=2")
    assert "resuming at step 8" in capsys.readouterr().out


@pytest.mark.parametrize("edited", [False, True])
def test_a_paused_sweep_keeps_its_cells_unless_a_helper_was_edited(unpack, capsys, edited):
    unpack("0.2.0", "sweep")
    if edited:
        Path("released_helper.py").write_text("PIXELS = 8 * 8")
    mirrorlab("train", "-m", "study=quick", *OWN_MODEL, "seed=0,1")
    out = capsys.readouterr().out
    assert ("before the sweep was interrupted" in out, "resuming at step 8" in out) == (not edited, not edited)
