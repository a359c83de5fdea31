"""`mirrorlab study` on a study as a researcher might write it."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from commands import enter, mirrorlab, tracked
from shipped_studies import job_of

from mirrorlab.app.stages.study import run_job
from mirrorlab.files import read_model
from mirrorlab.findings import AnyStudyResult, Claim, Findings, Run, StudyJob
from mirrorlab.outcome import FINISHED
from mirrorlab.studies.sections import study_section

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


def test_arrays_missing_numbers_and_odd_names_are_stored_and_tracked(monkeypatch, capsys):
    @dataclass
    class Settings:
        pass

    metrics = {"error (%)": np.float32(0.5), "lost": np.nan}
    runs = [Run("one", {"n (rows)": np.int64(3)}, metrics, FINISHED, "", [{"step": np.int64(0), "loss": np.inf}])]
    data = {np.int64(10): np.array([[1, np.nan]]), "w": (torch.ones(2),)}
    findings = Findings(runs, [Claim("It is small", np.nan, 1)], data)
    monkeypatch.setitem(
        sys.modules, "mirrorlab.studies.own", SimpleNamespace(Settings=Settings, run=lambda *_: findings)
    )
    run_job(StudyJob(name="own", settings=Settings(), potentials={}, seeds=[0]), Path("own.json"))

    stored = json.loads(Path("own.json").read_text())
    assert stored["data"] == {"10": [[1, None]], "w": [[1, 1]]}
    assert stored["runs"][0]["metrics"] == {"error (%)": 0.5, "lost": None}
    assert "fails: It is small. Measured nothing" in capsys.readouterr().out
    _, [run] = tracked("own")
    assert (run.info.status, run.data.metrics["error ___"], run.data.params["n _rows_"]) == ("FINISHED", 0.5, "3")


def test_a_report_is_redrawn_without_running_the_study(monkeypatch):
    mirrorlab("study", "recovery", "repeats=2", "weights=40", "samples=20")
    [folder] = Path("runs").iterdir()
    made = {file: file.read_bytes() for file in folder.rglob("*.*")}
    for file in made.keys() - {folder / "recovery.json"}:
        file.unlink()
    monkeypatch.delattr("mirrorlab.studies.recovery.run")
    mirrorlab("study", "recovery", "--redraw", str(folder))
    assert {file: file.read_bytes() for file in Path("runs").rglob("*.*")} == made


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mine", "unknown study 'mine': choose from adaptive"),
        ("margin potential=l1", r"a study takes potentials=\[l1,l2\]"),
        ("margin potentials=[[l1]]", "potentials.0 must be a valid string"),
        ("margin colour=red", "unknown key .studies.margin.colour"),
        ("margin repeats=3 --redraw runs", "can't change repeats=3"),
        ("margin --redraw nowhere", "can't read nowhere.margin.json"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(words, message):
    with pytest.raises(SystemExit, match=message):
        mirrorlab("study", *words.split())
    assert not Path("runs").exists()


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("results_0.2.0/*.json")), ids=lambda file: file.stem)
def test_a_result_that_was_stored_by_0_2_0_opens_with_its_verdicts(file):
    result = read_model(file, AnyStudyResult)
    assert study_section(result).finding
    assert [claim.holds for claim in result.claims] == [c["holds"] for c in json.loads(file.read_text())["claims"]]


def test_a_job_records_the_settings_that_differ_from_its_file():
    assert job_of("recovery").changes == []
    assert job_of("recovery", repeats=2, weights=200).changes == ["repeats=2"]
