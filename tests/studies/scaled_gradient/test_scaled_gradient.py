from functools import partial

import numpy as np
import pytest
from shipped_studies import drawn_section, failed, settings_of, stored_result
from sklearn.linear_model import Ridge

from mirrorlab.errors import InputError
from mirrorlab.linear import solve
from mirrorlab.linear.scaled_gradient import ScaledSystem, scaled_gradient
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.studies import scaled_gradient as study
from mirrorlab.studies.scaled_gradient import convergence, generalization

SMALL = {"weights": 16, "samples": 5, "conditions": [1, 1e6], "margin": 0.05}


def test_the_checks_formula_stays_exact_on_a_nearly_square_system():
    problem = study.draw(settings_of("scaled_gradient", samples=90, weights=100), 41)
    A, b, H = problem.A, problem.A @ problem.planted, problem.scaling(1e11, "diagonal")
    np.testing.assert_allclose(A @ convergence.closed_form(A, b, H, problem.start), b, rtol=0, atol=1e-11)


def test_ridge_is_scikit_learns():
    A, b = np.random.default_rng(0).standard_normal((4, 9)), np.arange(4.0)
    np.testing.assert_allclose(generalization.ridge(A, b, 0.3), Ridge(0.3, fit_intercept=False).fit(A, b).coef_)


@pytest.mark.parametrize(("repeats", "changes"), [(3, {}), (1, {"conditions": [5]})])
def test_the_claims_hold_and_the_section_quotes_the_result(repeats, changes):
    result = stored_result("scaled_gradient", repeats=repeats, **SMALL | changes)
    assert not failed(result)
    assert [run.status for run in result.runs[:4]] == [FITTED, FITTED, FITTED, DIVERGED]
    assert f"{result.claims[0].measured:.1e}" in drawn_section(result).finding


def test_the_least_norm_fit_misses_the_unseen_directions_and_skew_makes_it_worse():
    settings = settings_of("scaled_gradient")
    found = generalization.compare_skews([study.draw(settings, seed) for seed in range(40)], [1, 1e4])
    assert found.data.test_errors["unrelated"][:, 0].mean() == pytest.approx(1 - 50 / 100, abs=0.03)
    assert found.claims[0].holds


def test_runs_that_stop_short_are_named_in_the_finding(monkeypatch):
    monkeypatch.setattr(convergence, "scaled_gradient", partial(scaled_gradient, max_iter=10))
    result = stored_result("scaled_gradient", **SMALL)
    assert not result.claims[0].holds
    assert "stopped short: closed form" in drawn_section(result).finding


def with_beta_times(factor):
    class Wrong(ScaledSystem):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.beta *= factor

    return Wrong


FAULTS = {
    "nearest its start": ("scaled_gradient", lambda A, b, H, x0=None, **options: scaled_gradient(A, b, H)),
    "all at once": ("solve", lambda *problem, lr, **options: solve(*problem, lr=0.99 * lr, **options)),
    "just under": ("ScaledSystem", with_beta_times(0.9)),
    "just over": ("ScaledSystem", with_beta_times(1.1)),
    "H-orthogonal": ("ScaledSystem", lambda A, b, H, x0=None: ScaledSystem(A, b, np.ones(len(A[0])), x0)),
    "ridge solution": ("ridge", lambda A, b, penalty, ridge=generalization.ridge: ridge(A, b, penalty + 1e-5)),
}


@pytest.mark.parametrize("claim", FAULTS)
def test_a_planted_fault_fails_its_claim(monkeypatch, claim):
    monkeypatch.setattr(generalization if "ridge" in claim else convergence, *FAULTS[claim])
    assert any(claim in text for text in failed(stored_result("scaled_gradient", **SMALL)))


@pytest.mark.parametrize("change", [{"samples": 100}, {"conditions": [0.5]}, {"margin": 0}, {"noise": -1}])
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        settings_of("scaled_gradient", **change)
