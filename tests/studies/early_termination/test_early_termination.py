import numpy as np
import pytest
from shipped_studies import drawn_section, failed, settings_of, stored_result

from mirrorlab.errors import InputError
from mirrorlab.linear import svm
from mirrorlab.outcome import FINISHED, STOPPED_SHORT
from mirrorlab.studies import early_termination as study
from mirrorlab.studies.early_termination import trial

SMALL = {"samples": 40, "test_samples": 300, "penalty": 1e-3, "iterations": 100_000, "penalties": [0.1, 0.003]}


@pytest.mark.parametrize("change", [{"iterations": 0}, {"penalties": []}, {"patience": 1}, {"noise": np.nan}])
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        settings_of("early_termination", **change)


def test_the_rule_keeps_the_best_iterate_and_reads_nothing_after_it_halts():
    iterations, losses = [1, 10, 100, 1000, 10_000], np.array([0.3, 0.2, 0.2, 0.25, 0.0])
    assert trial.stopping_rule(iterations, losses, 100) == (1, 3)
    assert trial.stopping_rule(iterations, losses, 1000) == (4, 4)


def test_no_choice_depends_on_the_test_data(monkeypatch):
    def flipped(*arguments, draw=trial.draw):
        train, validation, test = draw(*arguments)
        return train, validation, test._replace(y=-test.y)

    settings = settings_of("early_termination", **SMALL)
    honest = study.run(settings, {}, [0, 1]).data.trials
    monkeypatch.setattr(trial, "draw", flipped)
    for one, other in zip(honest, study.run(settings, {}, [0, 1]).data.trials, strict=True):
        assert (other.stopped.iteration, other.tuned.penalty) == (one.stopped.iteration, one.tuned.penalty)
        assert other.stopped.test_error == pytest.approx(1 - one.stopped.test_error)


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_claims_hold_and_the_section_quotes_the_result(repeats):
    result = stored_result("early_termination", repeats=repeats, **SMALL)
    assert not failed(result)
    assert {run.status for run in result.runs} == {FINISHED}
    assert result.runs[0].curve[-1]["step"] == result.config.settings.iterations
    made = drawn_section(result)
    assert all(f"{run.metrics['test_error']:.1%}" in made.finding for run in result.runs)
    assert 20 <= len(made.parts[-1].frames) <= 25


def test_a_short_run_fails_the_objective_claim():
    [claim] = failed(stored_result("early_termination", **SMALL | {"iterations": 100}))
    assert "agrees with liblinear" in claim


def test_too_long_a_step_fails_the_ascent_claim(monkeypatch):
    monkeypatch.setattr(svm._Dual, "step", lambda self, a: (a + 3 * self.pull(a)).clip(0, self.cap))
    result = stored_result("early_termination", **SMALL | {"iterations": 30})
    assert any("never lowers" in claim for claim in failed(result))


def test_ignoring_the_upper_bound_fails_the_duality_claim(monkeypatch):
    monkeypatch.setattr(svm, "_Dual", lambda signed, cap, dual=svm._Dual: dual(signed, 10 * cap))
    assert any("No dual value" in claim for claim in failed(stored_result("early_termination", **SMALL)))


def test_an_unsolved_reference_is_not_trusted(monkeypatch):
    monkeypatch.setattr(trial, "_REFERENCE_UPDATES", 80)
    result = stored_result("early_termination", **SMALL)
    assert len(failed(result)) == 2
    assert result.runs[-1].status == STOPPED_SHORT
    assert "stopped short" in drawn_section(result).finding
