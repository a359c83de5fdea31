"""The order of the publishing command's pieces, and what a call that is cut short leaves."""

import math

import pytest
from commands import enter

from mirrorlab.app import runner
from mirrorlab.app.commands import publish
from mirrorlab.app.publishing import record
from mirrorlab.app.publishing.pieces import Piece, Publication
from mirrorlab.app.signals import Paused
from mirrorlab.deep.training import Training
from mirrorlab.errors import RunFailed


@pytest.fixture
def publication(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    made = Publication(None, "0123abc", rehearse=True)
    made.scratch, made.folder = tmp_path, tmp_path / "published"
    return made


def test_the_published_protocol_goes_first_and_shares_the_device(publication):
    pieces, names = list(publication.pieces()), publication.base.potentials
    assert [piece.file.stem for piece in pieces[:8]] == [f"{s}-{name}-0" for s in ("paper", "fast") for name in names]
    assert [piece.group for piece in pieces[:8]] == ["paper-0"] * 4 + [""] * 4
    assert all(piece.work[-1].endswith(".py") for piece in pieces if piece.file.stem.startswith("checks"))
    assert all(piece.work.train.validation for piece in pieces if piece.file.stem.startswith("tune"))


def test_a_call_that_is_cut_short_records_the_runs_that_ended(publication, monkeypatch):
    def only_the_first(jobs, *rest, **options):
        runner.run_jobs(jobs[:1], *rest, **options)
        raise Paused

    monkeypatch.setattr(publish, "run_jobs", only_the_first)
    with pytest.raises(Paused):
        publish.work_through(publication, publication.pieces(), math.inf)
    [study] = record.recorded(publication)
    assert [(run.config.study, run.config.potential.name, run.code_version) for run in study.networks] == [
        ("paper", "l1", "0123abc")
    ]
    with pytest.raises(Paused, match="Time is up"):
        publish.work_through(publication, publication.pieces(), 0)


def test_a_call_that_is_stopped_while_it_records_trains_nothing_again(publication, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    pieces = list(publication.pieces())[:2]
    with monkeypatch.context() as patch:
        patch.setattr(record, "measure", interrupt)
        with pytest.raises(KeyboardInterrupt):
            publish.work_through(publication, pieces, math.inf)
    monkeypatch.setattr(Training, "advance", None)
    for piece in pieces:
        publish.work_through(publication, [piece], math.inf)
    [study] = record.recorded(publication)
    assert [run.together for run in study.networks] == [2, 2]
    assert not list(tmp_path.glob(".checkpoints/publish/*"))


@pytest.mark.parametrize(("words", "goes_on"), [(["no_such_benchmark"], True), (["pytest", "--no-such"], False)])
def test_a_failed_check_ends_the_call_and_a_failed_benchmark_does_not(publication, tmp_path, words, goes_on):
    pieces = [Piece(tmp_path / "first.txt", words), Piece(tmp_path / "next.txt", ["platform"])]
    with pytest.raises(RunFailed, match="first failed"):
        publish.work_through(publication, pieces, math.inf)
    assert [piece.file.exists() for piece in pieces] == [False, goes_on]
