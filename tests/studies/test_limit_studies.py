"""The studies of the published runs' limits, of recovery and of the margin."""

import numpy as np
import pytest
from shipped_studies import drawn_section, job_of, settings_of, stored_result, verdicts

from mirrorlab import PNorm
from mirrorlab.app.config.potentials import compose_potential
from mirrorlab.errors import InputError
from mirrorlab.linear import classify, solve
from mirrorlab.linear.theorems import exact_limit
from mirrorlab.studies import limits, margin, recovery

RECOVERY = {"exponents": [1.1, 2.0, 10.0], "weights": 100, "samples": 64}
MARGIN = {"weights": 20, "samples": 8, "iterations": 2000, "decay": 0.997}


def test_the_schedules_of_limits_are_the_published_ones():
    job = job_of("limits")
    schedules = [compose_potential(name).linear_rates[100] for name in job.potentials]
    assert job.settings.exponents == [plain["q"] for plain in job.potentials.values()]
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


def test_each_kind_of_weights_has_its_own_best_q():
    result = stored_result("recovery", [], 20, **RECOVERY)
    assert verdicts(result) == [True]
    for curve in result.data.errors.values():
        assert curve[1].mean == pytest.approx(np.sqrt(1 - 64 / 100), abs=0.04)
    finding = drawn_section(result).finding
    assert all(text in finding for text in ("q = 1.1 for sparse", "q = 2 for dense", "q = 10 for ±1"))


@pytest.mark.parametrize("broken", [lambda X, y, psi: exact_limit(X, y, PNorm(psi.q / (psi.q - 1))), lambda *_: np.nan])
def test_recovery_fails_with_the_dual_exponent_or_no_limit(monkeypatch, broken):
    monkeypatch.setattr(recovery, "exact_limit", broken)
    result = stored_result("recovery", [], 3, **RECOVERY)
    assert verdicts(result) == [False]
    assert "q = 1.1 for sparse" not in drawn_section(result).finding


def test_planted_weights_are_of_their_kind():
    sparse, dense, signs = (recovery.plant(kind, settings_of("recovery"), 0) for kind in recovery.KINDS)
    assert (np.count_nonzero(sparse), len(set(dense)), set(signs)) == (10, 200, {-1, 1})


def test_the_gap_on_a_margin_known_in_closed_form():
    # One sample's largest ℓq margin is its length in the dual norm.
    data = margin.Separable(np.array([[1.0, 4.0]]), np.array([1.0]), PNorm(3))
    gaps = data.gaps(np.array([[1e200, 2e200], [1.0, 0.0], [-1.0, -2.0]]))
    assert gaps == pytest.approx([0, 1 - 9 ** (-2 / 3), 2])


def test_each_norms_classifier_has_the_best_margin_in_that_norm():
    result = stored_result("margin", ["l1", "l3"], **MARGIN)
    assert verdicts(result) == [True, True]
    assert [np.argmin(row) for row in result.data.across.values()] == [0, 1]
    assert "with plain steps (l3)" in drawn_section(result).finding


def test_the_margin_claim_covers_a_large_q_too():
    own, plain = stored_result("margin", ["l2", "linf"], **MARGIN).claims
    assert (own.holds, plain.holds, "widest for linf" in plain.evidence) == (True, False, True)


def test_the_margin_is_missed_with_a_wrong_mirror_map(monkeypatch):
    monkeypatch.setattr(margin, "classify", lambda X, y, _, **options: classify(X, y, PNorm(2), **options))
    result = stored_result("margin", ["l1"], **MARGIN)
    assert verdicts(result) == [False, False]
    assert {run.status for run in result.runs} == {"stopped short"}


@pytest.mark.parametrize(
    ("name", "potentials", "change", "message"),
    [
        ("limits", ["hypentropy"], {}, "q-norms"),
        ("limits", ["l2"], {"rates": [0.1]}, "as many as the exponents"),
        ("margin", ["entropy"], {}, "q-norms"),
        ("margin", ["l2"], {"decay": 1.5}, "decay must be less than or equal to 1"),
        ("recovery", ["l2"], {}, "takes exponents"),
        ("recovery", [], {"exponents": [2.0, 3.0]}, "both sides"),
        ("recovery", [], {"samples": 200}, "below weights"),
    ],
)
def test_bad_settings_are_named(name, potentials, change, message):
    with pytest.raises(InputError, match=message):
        stored_result(name, potentials, **change)
