"""The list of stages, and which studies the `studies` stage runs again."""

import pytest

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.stages import Chosen, stages_after_configure, studies, watch
from mirrorlab.files import write_model, write_text


def test_reproduce_takes_its_stages_from_dvc_yaml():
    stages = [" ".join(words) for words in stages_after_configure(Chosen(["l1", "l2"], ["adam"], []))]
    assert ", ".join(stages) == (
        "prepare, generate, linear l1, linear l2, studies, train l1, train l2, train adam, distances, report"
    )


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("params.yaml", "model: watched_net.Net"),
        ("params.yaml", "potentials: [l1, watched_net.Net]  # not unused.Net"),
        ("conf/potential/own.yaml", "_target_: 'watched_net.Net'"),
    ],
)
def test_watch_notices_an_edit_to_a_helper_of_a_users_class(tmp_path, monkeypatch, file, setting):
    def after_writing(name, text):
        write_text(tmp_path / name, text)
        watch.run(PipelinePaths())
        return PipelinePaths().watched.read_text()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(watch, "HOME", tmp_path)
    monkeypatch.setattr(watch, "CONF", tmp_path / "conf")
    after_writing("params.yaml", "")
    after_writing(file, setting)
    after_writing("watched_net.py", "import watched_helper\nraise SystemExit('it must not be run')")
    before = after_writing("watched_helper.py", "WIDTH = 1")
    assert after_writing("unused.py", "WIDTH = 2") == before
    assert after_writing("watched_helper.py", "WIDTH = 2") != before


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the stage on studies with these fingerprints, and says which of them were computed."""
    paths, computed = PipelinePaths(tmp_path), []

    def compute(paths, stage, name):
        computed.append(name)
        write_text(paths.study(name), name)

    def run(**fingerprints):
        computed.clear()
        write_model(paths.config("studies"), studies.StudiesJob(fingerprints))
        studies.run(paths)
        assert {file.stem for file in paths.studies.glob("*.json")} == set(fingerprints)
        return computed

    monkeypatch.setattr(studies, "run_stage", compute)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 1)
    monkeypatch.setenv("DVC_STAGE", "studies")
    return run


def test_only_new_and_changed_studies_run(run):
    assert run(a="1", b="1") == ["a", "b"]
    assert run(a="1", b="2", c="1") == ["b", "c"]
    assert run(a="1") == []
    assert run() == []


def test_an_edited_result_is_computed_again(run, tmp_path):
    run(a="1", b="1")
    PipelinePaths(tmp_path).study("b").write_text("edited")
    assert run(a="1", b="1") == ["b"]


def test_a_forced_stage_runs_every_study(run):
    run(a="1", b="1")
    assert run(a="1", b="1") == ["a", "b"]
