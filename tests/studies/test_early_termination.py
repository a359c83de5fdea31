import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shipped_studies import drawn_section, failed, settings_of, stored_result

from mirrorlab.errors import InputError
from mirrorlab.linear import svm
from mirrorlab.outcome import FINISHED, STOPPED_SHORT
from mirrorlab.studies import early_termination as study

SMALL = {"samples": 40, "test_samples": 300, "penalty": 1e-3, "iterations": 100_000, "penalties": [0.1, 0.003]}


def plain_loop(X, y, penalty, recorded):
    """Weights and scaled residuals, one step at a time, from the definition of proximal gradient."""
    Z = y[:, None] * X
    Q = Z @ Z.T
    beta, cap = np.linalg.eigvalsh(Q)[-1], 1 / (penalty * len(y))
    a, weights, residuals, wanted = np.zeros(len(y)), [], [], set(recorded)
    for k in range(1, recorded[-1] + 1):
        before, a = a, (a - (Q @ a - 1) / beta).clip(0, cap)
        if k in wanted:
            weights.append(a @ Z)
            residuals.append(np.linalg.norm(beta * (before - a) + Q @ a - Q @ before) / beta)
    return weights, residuals


def assert_matches_the_loop(X, y, penalty, recorded):
    path, (weights, residuals) = svm.descend_dual(X, y, penalty, recorded), plain_loop(X, y, penalty, recorded)
    np.testing.assert_allclose(path.weights, weights, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(path.residuals, residuals, rtol=1e-6, atol=1e-11)


@pytest.fixture(scope="module")
def train():
    return study.draw(settings_of("early_termination"), 0)[0]


def test_leaps_give_the_plain_loops_iterates_through_a_million_iterations(train):
    assert_matches_the_loop(train.X, train.y, 1e-5, [1, 2, 3, 50, 10**3, 10**4, 10**5, 10**6 - 1, 10**6])


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 12), st.floats(-4, 1), st.booleans())
def test_leaps_give_the_plain_loops_iterates_on_any_data(seed, samples, features, exponent, repeats):
    random = np.random.default_rng(seed)
    X = random.standard_normal((samples, features)) * np.geomspace(1, 0.01, features)
    if repeats:
        X = np.vstack([X, X, np.zeros(features)])
    assert_matches_the_loop(X, random.choice([-1.0, 1.0], len(X)), 10**exponent, [1, 700, 3000])


def test_a_leap_sees_a_bound_that_is_crossed_and_then_left_again():
    decays, slopes = np.array([0.01, 0.0]), np.array([[-1.0, 0.5]])
    values = [15 - sum(0.99**t for t in range(k)) + 0.5 * k for k in range(200)]
    assert min(values) < 0 < values[-1]
    assert svm._last_safe(np.array([15.0]), slopes, decays, 0, 10**6) == np.argmax(np.less(values, 0)) - 1


def test_the_objective_is_within_a_percent_of_cvxpys(train):
    w = cp.Variable(train.X.shape[1])
    hinge = cp.mean(cp.pos(1 - cp.multiply(train.y, train.X @ w)))
    optimum = cp.Problem(cp.Minimize(hinge + 1e-5 * cp.sum_squares(w) / 2)).solve(cp.CLARABEL)
    path = svm.descend_dual(train.X, train.y, 1e-5, [10**6])
    assert 0.99 * optimum < path.lower_bounds[0] < optimum < svm.objective(*train[1:], 1e-5, path.weights[0])
    assert svm.objective(*train[1:], 1e-5, path.weights[0]) < 1.01 * optimum
    assert svm.objective(*train[1:], 1e-5, study._liblinear(train, 1e-5)[0]) == pytest.approx(optimum, rel=2e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([[1.0]], [0], 1, [1]), "labels"),
        (([[np.nan]], [1], 1, [1]), "finite"),
        (([[1.0]], [1, 1], 1, [1]), "length of y"),
        (([[1.0]], [1], 0, [1]), "penalty"),
        (([[1.0]], [1], 1, [5, 5]), "rising"),
    ],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        svm.descend_dual(*arguments)


@pytest.mark.parametrize("change", [{"iterations": 0}, {"penalties": []}, {"patience": 1}, {"noise": np.nan}])
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        settings_of("early_termination", **change)


def test_the_rule_keeps_the_best_iterate_and_reads_nothing_after_it_halts():
    iterations, losses = [1, 10, 100, 1000, 10_000], np.array([0.3, 0.2, 0.2, 0.25, 0.0])
    assert study.stopping_rule(iterations, losses, 100) == (1, 3)
    assert study.stopping_rule(iterations, losses, 1000) == (4, 4)


def test_no_choice_depends_on_the_test_data(monkeypatch):
    def flipped(*arguments, draw=study.draw):
        train, validation, test = draw(*arguments)
        return train, validation, test._replace(y=-test.y)

    settings = settings_of("early_termination", **SMALL)
    honest = study.run(settings, {}, [0, 1]).data.trials
    monkeypatch.setattr(study, "draw", flipped)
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
    monkeypatch.setattr(study, "_REFERENCE_UPDATES", 80)
    result = stored_result("early_termination", **SMALL)
    assert len(failed(result)) == 2
    assert result.runs[-1].status == STOPPED_SHORT
    assert "stopped short" in drawn_section(result).finding
