"""Which checkpoint a run gets. tests/app/runner/test_durability.py has the kills and the full disks."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from mirrorlab.deep import checkpoint
from mirrorlab.deep.job import RunConfig
from mirrorlab.deep.recipe import Recipe
from mirrorlab.potential_config import PotentialConfig

RECIPE = Recipe(0.1, 3, momentum=0.9)
CONFIG = RunConfig(study="quick", images="digits", potential={"name": "l3", "q": 3.0}, train=RECIPE, seed=0)


def identity(images="abc", **changes):
    return CONFIG.model_copy(update=changes).identity(images)


def lock_checkpoints(project, identity=None):
    return checkpoint.lock_checkpoints(
        Path(project, ".checkpoints"), identity or CONFIG.identity("abc"), Path("spare"), print
    )


def save_in_the_spare_folder(store, state):
    store.write_metadata("run", "l3")
    with mock.patch.object(store, "files", store.files[1:]):
        assert store.save(state)


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_name_of_a_checkpoint_never_changes():
    """Users' paused runs lie under these names. If this fails, a default has changed or a new setting lacks one."""
    settings = {"train.lr": 0.1, "train.epochs": 3, "train.momentum": 0.9, "seed": 0, "images": "abc"}
    assert identity() == settings | {"potential._target_": "mirrorlab.PNorm", "potential.q": 3}
    with lock_checkpoints("a") as store:
        assert store.files[0].name == "55690ec31a12ec41-0.pt"


def test_labels_and_measurements_are_no_part_of_a_runs_identity():
    renamed = PotentialConfig.model_validate({"name": "cubic", "q": 3, "_target_": "mirrorlab.PNorm"})
    labels = {"study": "mine", "changes": ["epochs=3"], "potential": renamed, "prune_percents": [5.0], "compile": True}
    assert repr(sorted(identity(**labels, train=replace(RECIPE, evaluate_every=7)).items())) == repr(
        sorted(identity().items())
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"images": "xyz"}, "other images"),
        ({"train": replace(RECIPE, epochs=4)}, "train.epochs=3 (now 4)"),
        ({"train": replace(RECIPE, momentum=0)}, "train.momentum=0.9 (now the default)"),
        ({"precision": "bfloat16"}, "the default precision (now bfloat16)"),
        ({"potential": PotentialConfig(name="l3", q=3.0, source_hash="1")}, "other code of your potential"),
    ],
)
def test_a_checkpoint_that_is_passed_over_is_explained(changes, reason):
    for paused in (identity(), identity("other", train=Recipe(5, 5, 5), processes=2)):
        with lock_checkpoints("a", paused) as store:
            store.write_metadata("run", "l3")
            store.save({})
    with lock_checkpoints("a", identity(**changes)) as store:
        assert store.load() is None
        assert store.why_not_resumed("l3").endswith(f".pt is for {reason}")
        assert store.why_not_resumed("l1") is None


def test_identical_runs_keep_separate_checkpoints():
    with lock_checkpoints("a") as first, lock_checkpoints("a") as second:
        assert first.files != second.files
    with lock_checkpoints("a") as again:
        assert again.files == first.files


def test_a_spare_checkpoint_moves_with_its_project_and_serves_no_other():
    with lock_checkpoints("a") as store:
        save_in_the_spare_folder(store, {"steps": 7})
    shutil.copytree("a", "copy")
    for other in ("b", "copy"):
        with lock_checkpoints(other) as store:
            assert store.load() is None
            store.discard()
    Path("a").rename("moved")
    with lock_checkpoints("moved") as store:
        assert store.load() == {"steps": 7}
