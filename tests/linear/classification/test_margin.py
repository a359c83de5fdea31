import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_cases import POTENTIALS, bregman, distance
from references import power
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from mirrorlab import Entropy, PNorm, PowerThreshold
from mirrorlab.errors import InputError
from mirrorlab.linear import classify, max_margin, normalized_margin


def separable(samples, weights, seed=0, shift=0.0):
    """Labelled by positive weights, so that the entropy can separate them too."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((samples, weights))
    X[1] = -X[0]
    return X + shift, np.sign(X @ random.random(weights))


def noisy():
    X, y = separable(120, 4)
    return X * [1, 10, 0.1, 1] + 3, y * np.where(np.arange(120) % 6, 1, -1)


@pytest.mark.parametrize("name", POTENTIALS)
@pytest.mark.parametrize("shape", [(12, 30), (40, 4)])
@pytest.mark.parametrize("intercept", [False, True])
def test_max_margin_is_cvxpys(name, shape, intercept):
    X, y = separable(*shape, shift=2.0 * intercept)
    at = 0.001 if name == "simplex" else 1 if shape[0] < shape[1] else 0.1
    objective, constraints = bregman(name, w := cp.Variable(shape[1]))
    b = cp.Variable() if intercept else 0
    cp.Problem(cp.Minimize(objective), [cp.multiply(y, X @ w + b) >= at, *constraints]).solve(cp.CLARABEL)
    found = max_margin(X, y, psi := POTENTIALS[name], intercept=intercept, at=at)
    assert found.converged
    assert (y * (X @ found.w + found.intercept)).min() >= at * (1 - 1e-7)
    ours, theirs = (float(psi.value(torch.tensor(v))) for v in (found.w, w.value))
    assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-7)


@settings(max_examples=15)
@given(
    st.floats(1.1, 10),
    st.integers(3, 30),
    st.integers(2, 30),
    st.sampled_from(["logistic", "exponential"]),
    st.booleans(),
)
def test_the_direction_reaches_the_largest_margin_within_its_gap(q, samples, weights, loss, intercept):
    X, y = separable(samples, weights, seed=samples, shift=5.0 * intercept)
    run, exact = (
        classify(X, y, PNorm(q), loss=loss, intercept=intercept),
        max_margin(X, y, PNorm(q), intercept=intercept),
    )
    assert run.converged
    assert exact.converged
    assert -1e-7 < 1 - run.margin / exact.margin <= run.gap + 1e-7 < 1.01e-4
    assert run.margin == pytest.approx((y * (X @ run.w + run.intercept)).min() / np.linalg.norm(run.w, q))


@pytest.mark.parametrize("name", ["hypentropy", "entropy", "elastic", "quadratic", "own", "coupled"])
def test_other_potentials_end_at_the_least_psi_for_their_margin(name):
    X, y = separable(12, 30)
    run = classify(X, y, POTENTIALS[name])
    assert run.converged
    assert distance(run.w, max_margin(X, y, POTENTIALS[name], at=(y * (X @ run.w)).min()).w) < 2e-3


@pytest.mark.parametrize("psi", [PowerThreshold(1.0, p=1), PowerThreshold(1.0, p=2), PowerThreshold(0.1)], ids=str)
def test_classify_converges_under_other_potentials_with_exact_zeros(psi):
    X, y = separable(30, 100)
    run = classify(X, y, psi)
    assert run.converged
    assert distance(run.w, max_margin(X, y, psi, at=(y * (X @ run.w)).min()).w) < 2e-3


@pytest.mark.parametrize("q", [1.1, 2])
def test_features_in_their_own_units(q):
    X, labels = load_breast_cancer(return_X_y=True)
    run, exact = (method(X, 2 * labels - 1, PNorm(q), intercept=True) for method in (classify, max_margin))
    assert run.converged
    assert run.margin == pytest.approx(exact.margin, rel=1e-4)


def test_a_given_rate_takes_plain_normalized_steps():
    X, y = separable(10, 20)
    z = np.zeros(20)
    for i in range(50):
        z = z + 0.1 * 0.99**i * y * softmax(-y * (X @ power(z, 0.5))) @ X
    run = classify(X, y, PNorm(3), loss="exponential", lr=0.1, decay=0.99, max_iter=50)
    assert distance(run.w, power(z, 0.5)) < 1e-10
    assert run.status == "stopped short"


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_plain_steps_close_the_gap(loss):
    X, y = separable(10, 20)
    best = max_margin(X, y, PNorm(3)).margin
    short, long = (classify(X, y, PNorm(3), loss=loss, lr=1.0, max_iter=steps) for steps in (100, 3000))
    assert 0 < 1 - long.margin / best <= long.gap < short.gap / 3


@pytest.mark.parametrize("name", ["q1.1", "q2", "q10", "hypentropy", "elastic"])
def test_data_that_are_not_separable_give_logistic_regression(name):
    X, y = noisy()
    reference = LogisticRegression(alpha=1e-14, solver="newton-cholesky", tol=1e-12).fit(X, y)
    run = classify(X, y, POTENTIALS[name], intercept=True)
    assert (run.status, run.converged, run.gap, run.margin < 0) == ("not separable", False, np.inf, True)
    assert distance(np.append(run.w, run.intercept), np.append(reference.coef_, reference.intercept_)) < 1e-5
    assert max_margin(X, y, POTENTIALS[name], intercept=True).status == "not separable"


@pytest.mark.parametrize("name", ["entropy", "simplex"])
def test_the_entropy_ends_at_the_least_loss_in_its_domain(name):
    X, y = noisy()
    X[:, 0] *= -1
    w = cp.Variable(4, nonneg=True)
    loss = cp.sum(cp.logistic(-cp.multiply(y, X @ w + cp.Variable())))
    cp.Problem(cp.Minimize(loss), [cp.sum(w) == 1] if name == "simplex" else []).solve(cp.CLARABEL)
    run = classify(X, y, POTENTIALS[name], intercept=True)
    assert run.status == "not separable"
    assert distance(run.w, w.value) < 1e-3


@pytest.mark.parametrize("X", [[[1.0], [1.0]], [[0.0], [0.0]]])
@pytest.mark.parametrize("intercept", [False, True])
def test_contradictory_labels(X, intercept):
    for method in (classify, max_margin):
        found = method(X, [1, -1], PNorm(3), intercept=intercept)
        assert (found.status, found.w.tolist()) == ("not separable", [0])


def test_the_path_the_callback_and_tensors():
    X, y = map(torch.tensor, separable(12, 30, shift=1.0))
    seen = []
    run = classify(
        X, y, PNorm(3), intercept=True, record=True, callback=lambda *step: seen.append(step) or len(seen) == 9
    )
    assert (run.status, seen[-1][0], seen[-1][2]) == ("stopped short", 9, run.intercept)
    assert torch.equal(run.path.weights[1:], torch.stack([w for _, w, _ in seen]))
    assert (run.path.losses.diff() < 0).all()
    assert run.margin == normalized_margin(X, y, run.w, PNorm(3), run.intercept)


def test_watching_changes_nothing():
    X, y = separable(12, 30)
    unwatched, run = classify(X, y, PNorm(3)), classify(X, y, PNorm(3), record=True, callback=lambda *_: None)
    assert (run.w.tolist(), run.iterations) == (unwatched.w.tolist(), unwatched.iterations)
    assert classify(X, y, PNorm(3), gradual=True).iterations > 2 * run.iterations


@pytest.mark.parametrize("name", POTENTIALS)
@pytest.mark.parametrize("data", [noisy, lambda: separable(12, 30)])
def test_a_soft_margin_is_cvxpys(name, data):
    X, y = data()
    objective, constraints = bregman(name, w := cp.Variable(X.shape[1]))
    slack = cp.pos(5 - cp.multiply(y, X @ w + (b := cp.Variable())))
    cp.Problem(cp.Minimize(objective + 3 * cp.sum_squares(slack) / 2), constraints).solve(cp.CLARABEL)
    found = max_margin(X, y, POTENTIALS[name], intercept=True, at=5, regularization=3)
    assert found.converged
    assert distance(X @ found.w + found.intercept, X @ w.value + b.value) < 1e-3


@pytest.mark.parametrize("q", [10, 20])
def test_the_smallest_weights_of_a_margin_have_their_closed_form(q):
    pair = np.array([1, 2 ** (1 / (q - 1))])
    found = max_margin([[1, 2, 0, 0], [0, 0, -20, -40]], [1, -1], PNorm(q))
    assert found.converged
    assert distance(found.w, np.kron([1, 0.05], pair / (pair @ [1, 2]))) < 1e-6


@pytest.mark.parametrize("intercept", [False, True])
def test_wide_data_with_a_sample_off_the_margin_take_a_few_projections(intercept):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((30, 200)), np.sign(random.standard_normal(30))
    w, b = cp.Variable(200), cp.Variable() if intercept else 0
    least = cp.Problem(cp.Minimize(cp.norm(w, 10)), [cp.multiply(y, X @ w + b) >= 1]).solve(cp.CLARABEL)
    found = max_margin(X, y, PNorm(10), intercept=intercept)
    assert (found.status, 1 < found.iterations <= 3) == ("converged", True)
    assert found.margin == pytest.approx(1 / least, rel=1e-6)


def test_weights_of_least_psi_that_have_the_margin_already_are_kept():
    found = max_margin([[3.0, 1.0], [-1.0, -2.0]], [1, -1], Entropy())
    assert found.converged
    np.testing.assert_allclose(found.w, [1, 1], rtol=1e-8)


@pytest.mark.parametrize("q", [1.1, 2])
def test_the_number_of_steps_has_no_cliff_as_rows_pass_columns(q):
    fits = [max_margin(*separable(samples, 50), PNorm(q), intercept=True) for samples in (50, 60, 600)]
    assert all(fit.converged and fit.iterations < 40 for fit in fits)


@pytest.mark.parametrize("method", [classify, max_margin])
def test_bad_labels_are_named(method):
    with pytest.raises(InputError, match="−1 or 1"):
        method([[1.0], [2.0]], [0, 1], PNorm(2))
    with pytest.raises(InputError, match="both"):
        method([[1.0], [2.0]], [1, 1], PNorm(2), intercept=True)


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_whether_positive_weights_separate_does_not_depend_on_units(unit):
    X = np.random.default_rng(0).normal(size=(40, 6))
    found, usual = (max_margin(X * size, np.sign(X[:, 0]), Entropy(), at=size) for size in (unit, 1))
    assert found.converged
    np.testing.assert_allclose(found.w, usual.w, rtol=1e-6)
