"""The estimators against closed forms, CVXPY and scikit-learn's own models and checks."""

import pickle
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, shell
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from mirrorlab import ElasticNet, Entropy, Grouped, Hypentropy, PNorm, Potential, Quadratic, linear
from mirrorlab.errors import InputError
from mirrorlab.linear import MirrorClassifier, MirrorRegressor


class Doubled(Potential):
    """A user's own potential."""

    def value(self, w):
        return w.square().sum()

    def mirror(self, w):
        return 2 * w

    def inverse(self, z):
        return z / 2


def potentials(features):
    return [PNorm(1.1), PNorm(10), Hypentropy(0.01), ElasticNet(5), Quadratic(np.arange(1.0, features + 1)), Doubled()]


def planted(samples, features, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(samples, features))
    return X, X[:, :3] @ [3.0, 2.0, 1.0] + 10 + noise * random.normal(size=samples)


CHECKS = """
import collections, warnings
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from mirrorlab import PNorm
from mirrorlab.linear import MirrorClassifier
from mirrorlab.linear import MirrorRegressor
warnings.simplefilter("error", UserWarning)
for kind in (MirrorRegressor, MirrorClassifier):
    for estimator in (kind(), kind(PNorm(1.1)), kind(alpha=1.0), kind(early_stopping=True)):
        print(*{result["status"] for result in check_estimator(estimator)})
    check_dataframe_column_names_consistency(kind.__name__, kind())
"""


@pytest.mark.slow
def test_every_check_of_scikit_learn_passes(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # read as SciPy is imported; without it one check is skipped
    assert shell(sys.executable, "-c", CHECKS, cwd=ROOT / "src").split() == ["passed"] * 8


@pytest.mark.parametrize("q", [1.1, 2, 3])
@pytest.mark.parametrize("free", [True, False])
def test_a_wide_fit_is_the_exact_one_of_least_norm(q, free):
    X, y = planted(15, 40, noise=1)
    w, b = cp.Variable(40), cp.Variable()
    cp.Problem(cp.Minimize(cp.pnorm(w, q)), [X @ w + b * free == y]).solve(cp.CLARABEL)
    fit = MirrorRegressor(PNorm(q), fit_intercept=free).fit(X, y)
    np.testing.assert_allclose(fit.coef_, w.value, atol=1e-3)
    assert np.linalg.norm(fit.coef_, q) == pytest.approx(np.linalg.norm(w.value, q), rel=1e-7)
    np.testing.assert_allclose(fit.predict(X), y, rtol=1e-8)
    assert fit.converged_


@pytest.mark.parametrize("psi", potentials(6), ids=lambda psi: type(psi).__name__)
def test_a_tall_fit_is_least_squares_whatever_the_potential(psi):
    X, y = planted(50, 6, noise=1)
    fit, reference = MirrorRegressor(psi).fit(X, y), LinearRegression().fit(X, y)
    np.testing.assert_allclose([*fit.coef_, fit.intercept_], [*reference.coef_, reference.intercept_], atol=1e-8)
    assert (fit.converged_, fit.certificates_[0].status) == (True, "least squares")


@given(st.integers(2, 30), st.integers(3, 30), st.integers(0, 99), st.sampled_from([1.0, 1e3, 1e6]))
def test_shifts_and_constant_features_change_only_the_intercept(samples, features, seed, shift):
    X, y = planted(samples, features, noise=1, seed=seed)
    expected = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    fit = MirrorRegressor().fit(np.column_stack([X, np.full(samples, 0.1)]) + shift, y + shift)
    np.testing.assert_allclose(fit.coef_, [*expected, 0], atol=1e-6 * np.abs(expected).max())


def with_timestamps(samples, features, unit):
    random = np.random.default_rng(0)
    small = random.normal(size=(samples, features))
    return np.column_stack([unit * (1.7e9 + random.uniform(0, 3e7, samples)), small / 100]), small[:, 0]


@pytest.mark.parametrize("q", [1.1, 2, 10])
@pytest.mark.parametrize(("samples", "features", "unit"), [(20, 50, 1e3), (200, 3, 1e9)])
def test_a_timestamp_does_not_hide_the_other_features(q, samples, features, unit):
    X, y = with_timestamps(samples, features, unit)
    fit = MirrorRegressor(PNorm(q)).fit(X, y)
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-6)
    # Beside the others' weights a timestamp's costs nothing, so it acts as a second intercept.
    free = np.linalg.qr(np.column_stack([np.ones(samples), X[:, 0] - X[0, 0]]), mode="complete")[0][:, 2:].T
    exact = MirrorRegressor(PNorm(q), fit_intercept=False).fit(free @ X[:, 1:], free @ y).coef_
    np.testing.assert_allclose(fit.coef_[1:], exact, atol=1e-4)
    assert MirrorClassifier(PNorm(q)).fit(X, y > 0).certificates_[0].status == "converged"


@pytest.mark.parametrize("kind", [MirrorRegressor, MirrorClassifier])
def test_a_feature_that_is_constant_but_for_rounding_gets_no_weight(kind):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=100), (1e6 * random.dirichlet(np.ones(5), 100)).sum(axis=1)])
    assert np.ptp(X[:, 1]) > 0
    assert kind().fit(X, X[:, 0] + random.normal(size=100) > 0).coef_.ravel()[1] == 0


def test_overlapping_classes_in_mixed_units_get_the_least_loss_of_least_norm():
    X, y = with_timestamps(300, 2, 1e3)
    X, y = np.column_stack([X, 8 * X[:, 1]]), y + np.random.default_rng(1).normal(size=300) > 0
    fit = MirrorClassifier(PNorm(4)).fit(X, y)
    peer = make_pipeline(StandardScaler(), LogisticRegression(alpha=0, tol=1e-10)).fit(X[:, :3], y)
    np.testing.assert_allclose(fit.decision_function(X), peer.decision_function(X[:, :3]), atol=1e-4)
    assert fit.coef_[0, 3] == pytest.approx(2 * fit.coef_[0, 1])  # z = w³ is in the row space


def test_early_stopping_crosses_the_plateau_after_a_large_feature():
    X, y = with_timestamps(3000, 3, 1e-3)
    assert MirrorRegressor(PNorm(10), early_stopping=True, random_state=0).fit(X, y).score(X, y) > 0.99


def test_features_in_very_different_units_are_all_fitted():
    X, y = planted(50, 3)
    units = np.array([1e-6, 1, 1e6])
    np.testing.assert_allclose(MirrorRegressor().fit(X * units, y).coef_ * units, [3, 2, 1], rtol=1e-7)


@pytest.mark.parametrize("kind", [MirrorRegressor, MirrorClassifier])
def test_a_search_over_potentials_finds_the_sparse_one(kind):
    X, y = planted(60, 200)
    y = y if kind is MirrorRegressor else X[:, 0] > 0
    key = f"{kind.__name__.lower()}__potential"
    pipeline = make_pipeline(StandardScaler(), kind())
    search = GridSearchCV(pipeline, {key: [*potentials(200), Entropy()]}, cv=3, error_score="raise").fit(X, y)
    scores = search.cv_results_["mean_test_score"]
    assert scores[0] > 0.85 > 0.75 > scores[1]
    for psi in potentials(200):
        fit = clone(kind(psi)).fit(X, y)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(X), fit.predict(X))


def test_separable_classes_get_the_hard_margin_machine():
    X, y = planted(20, 30)
    labels = np.where(y > 10, "high", "low")
    fit, reference = MirrorClassifier().fit(X, labels), SVC(kernel="linear", C=1e9, tol=1e-10).fit(X, labels)
    np.testing.assert_allclose(fit.coef_, reference.coef_, atol=1e-6)
    np.testing.assert_allclose(fit.intercept_, reference.intercept_, atol=1e-6)
    assert fit.predict(X).tolist() == labels.tolist()


def test_overlapping_classes_get_logistic_regression():
    X, y = planted(200, 4, noise=4)
    fit, reference = (
        MirrorClassifier(PNorm(3)).fit(X, y > 10),
        LogisticRegression(alpha=1e-12, tol=1e-10).fit(X, y > 10),
    )
    np.testing.assert_allclose(fit.decision_function(X), reference.decision_function(X), atol=1e-4)
    assert fit.certificates_[0].status == "not separable"


@pytest.mark.parametrize("shape", [(15, 40), (60, 5)])
@pytest.mark.parametrize("alpha", [1e-3, 1, 1e3])
def test_a_penalty_at_q_2_is_ridge_and_the_squared_hinge(shape, alpha):
    X, y = planted(*shape, noise=2)
    fit, ridge = MirrorRegressor(alpha=alpha).fit(X, y), Ridge(alpha).fit(X, y)
    np.testing.assert_allclose([*fit.coef_, fit.intercept_], [*ridge.coef_, ridge.intercept_], atol=1e-9)
    machine = LinearSVC(C=1 / (2 * alpha), fit_intercept=False, dual=len(X) < 40, tol=1e-10).fit(X, y > 10)
    fit = MirrorClassifier(alpha=alpha, fit_intercept=False).fit(X, y > 10)
    np.testing.assert_allclose(fit.coef_, machine.coef_, atol=1e-6)


@pytest.mark.parametrize("q", [1.1, 4])
def test_a_penalty_at_another_q_is_cvxpys_minimum(q):
    X, y = planted(15, 40, noise=2)
    w, b = cp.Variable(40), cp.Variable()
    cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - y) / 2 + 3 * cp.sum(cp.abs(w) ** q) / q)).solve(cp.CLARABEL)
    fit = MirrorRegressor(PNorm(q), alpha=3).fit(X, y)
    np.testing.assert_allclose([*fit.coef_, fit.intercept_], [*w.value, b.value], atol=1e-3)


@pytest.mark.parametrize("start", [None, PNorm(3)])
def test_a_search_reaches_the_potentials_own_settings(start):
    search = GridSearchCV(MirrorRegressor(start), {"potential__q": [1.1, 2], "alpha": [0, 100]}, cv=3)
    best = search.fit(*planted(45, 100)).best_estimator_
    assert (best.potential, best.get_params()["potential__q"], best.alpha) == (PNorm(1.1), 1.1, 0)
    nested = MirrorRegressor().set_params(potential__potential__q=1.5, potential=Grouped(PNorm(3)))
    assert nested.potential == Grouped(PNorm(1.5))
    with pytest.raises(InputError, match="potential__q"):
        best.set_params(potential__beta=1)


@pytest.mark.parametrize("given_groups", [False, True])
def test_early_stopping_keeps_a_group_on_one_side(given_groups):
    """With copies on both sides, fitting pure noise would lower the validation error to 0."""
    random = np.random.default_rng(0)
    groups = np.arange(120) % 30
    X, y = random.normal(size=(30, 60))[groups], random.normal(size=30)[groups]
    X = X + given_groups * 1e-3 * random.normal(size=X.shape)
    fit = MirrorRegressor(early_stopping=True, random_state=0).fit(X, y, groups if given_groups else None)
    assert fit.certificates_[0].measures["validation_loss"] > 0.2


def test_the_estimators_are_public_names():
    assert {"MirrorClassifier", "MirrorRegressor"} <= set(linear.__all__) & set(dir(linear))


def test_many_classes_with_names_in_a_frame():
    iris = load_iris(as_frame=True)
    names = pd.Series(iris.target_names[iris.target])
    fit = MirrorClassifier().fit(iris.data, names)
    assert (fit.coef_.shape, fit.classes_.tolist()) == ((3, 4), iris.target_names.tolist())
    assert fit.score(iris.data, names) > 0.95


@pytest.mark.parametrize("kind", [MirrorRegressor, MirrorClassifier])
def test_early_stopping_helps_on_noisy_targets_and_is_not_called_converged(kind):
    X, y = planted(2100, 90, noise=3)
    y = y if kind is MirrorRegressor else y > 10
    early, late = (
        kind(PNorm(1.1), early_stopping=stop, random_state=0).fit(X[:100], y[:100]) for stop in (True, False)
    )
    assert early.score(X[100:], y[100:]) > late.score(X[100:], y[100:]) + 0.03
    assert (early.converged_, early.certificates_[0].status) == (False, "stopped early")


@pytest.mark.parametrize(
    ("estimator", "samples"),
    [
        (MirrorRegressor(PNorm(10), max_iter=1), 10),
        (MirrorRegressor(early_stopping=True, max_iter=2), 10),
        (MirrorRegressor(Entropy(simplex=True)), 200),
        (MirrorClassifier(max_iter=1), 200),
    ],
)
def test_a_fit_that_falls_short_warns(estimator, samples):
    X, y = planted(samples, 20, noise=5)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        estimator.fit(X, 5.0 * (y > 10))
    assert not estimator.converged_


@pytest.mark.parametrize(
    "setting",
    [{"potential": "l1"}, {"max_iter": 0}, {"alpha": -1}, {"validation_fraction": 1}, {"fit_intercept": "no"}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        MirrorRegressor(**setting).fit(*planted(5, 3))
