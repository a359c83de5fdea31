"""The list of stages, and which studies the `studies` stage runs again."""

import pytest

from mirrorlab.app.paths import Layout
from mirrorlab.app.stages import Chosen, stages_after_configure, studies
from mirrorlab.files import write_model, write_text


def test_reproduce_takes_its_stages_from_dvc_yaml():
    stages = [" ".join(words) for words in stages_after_configure(Chosen(["l1", "l2"], ["adam"], []))]
    assert ", ".join(stages) == (
        "prepare, generate, linear l1, linear l2, studies, train l1, train l2, baseline adam, distances, report"
    )


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the stage on studies with these fingerprints, and says which of them were computed."""
    layout, computed = Layout(tmp_path), []

    def compute(layout, stage, name):
        computed.append(name)
        write_text(layout.study(name), name)

    def run(**fingerprints):
        computed.clear()
        write_model(layout.config("studies"), studies.StudiesJob(fingerprints))
        studies.run(layout)
        assert {file.stem for file in layout.studies.glob("*.json")} == set(fingerprints)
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
    Layout(tmp_path).study("b").write_text("edited")
    assert run(a="1", b="1") == ["b"]


def test_a_forced_stage_runs_every_study(run):
    run(a="1", b="1")
    assert run(a="1", b="1") == ["a", "b"]
