import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shipped_studies import settings_of

from mirrorlab.errors import InputError
from mirrorlab.linear import svm
from mirrorlab.studies.early_termination import trial as study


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
