import pytest
from shipped_studies import drawn_section, job_of, stored_result, verdicts

from mirrorlab.app.potentials import compose_potential
from mirrorlab.errors import InputError
from mirrorlab.linear import solve
from mirrorlab.studies import limits


def test_the_schedules_of_limits_are_the_published_ones():
    job = job_of("limits")
    schedules = [compose_potential(name).linear_rates[100] for name in job.potentials]
    assert job.settings.exponents == [config.arguments["q"] for config in job.potentials.values()]
    assert job.settings.rates == [schedule.rate for schedule in schedules]
    assert job.settings.decays == [schedule.decay for schedule in schedules]


def test_the_published_protocol_stops_short_at_large_q_and_solve_does_not():
    result = stored_result("limits", ["l2", "l3", "linf"])
    assert verdicts(result) == [True, False]
    assert result.claims[1].evidence.startswith("It misses for l3 (")
    published = [methods["published"] for methods in result.data.compared.values()]
    assert [end.status for end in published] == ["fitted", "stopped short", "stopped short"]
    assert published[1].distance == pytest.approx(0.04, abs=0.01)
    assert "for l3 (" in drawn_section(result).finding


def test_limits_shows_a_diverged_run_and_a_wrong_start_as_they_are(monkeypatch):
    monkeypatch.setattr(limits, "solve", lambda X, y, psi, start: solve(X, y, psi))
    result = stored_result("limits", ["l2"], iterations=200, rates=[1.0] * 4)
    assert verdicts(result) == [False, False]
    assert [run.status for run in result.runs] == ["diverged", "stopped short"]
    assert "l2 (diverged)" in drawn_section(result).finding


@pytest.mark.parametrize(
    ("potentials", "change", "message"),
    [(["hypentropy"], {}, "q-norms"), (["l2"], {"rates": [0.1]}, "as many as the exponents")],
)
def test_bad_settings_are_named(potentials, change, message):
    with pytest.raises(InputError, match=message):
        stored_result("limits", potentials, **change)
