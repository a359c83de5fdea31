"""Sparse features give the dense answer, and stay sparse."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import torch
from linear_cases import POTENTIALS, distance, system
from scipy import sparse
from sklearn.linear_model import Ridge

from mirrorlab import PNorm
from mirrorlab.errors import InputError
from mirrorlab.linear import MirrorClassifier, MirrorRegressor, classify, max_margin, project, solve


def counts(samples, features, density=0.3):
    """With a repeated row, an empty feature, a constant one and one far from 0."""
    random = np.random.default_rng(0)
    X = random.exponential(size=(samples, features)) * (random.random((samples, features)) < density)
    X[:, 0], X[:, 1], X[:, 2] = 0, 0.1, 1000 + random.random(samples)
    X[1] = X[0]
    return X, X[:, 3:] @ random.normal(size=features - 3) + random.normal(size=samples)


@pytest.mark.parametrize("method", [project, solve])
@pytest.mark.parametrize("name", POTENTIALS)
def test_every_potential_has_the_dense_limit(method, name):
    X, y, w0 = system(name)
    found = method(sparse.coo_matrix(X), y, POTENTIALS[name], w0)
    assert found.converged
    assert distance(found.w, project(X, y, POTENTIALS[name], w0).w) < 1e-6


@pytest.mark.parametrize("shape", [(12, 40), (60, 8)])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 2}, {"gradual": True}, {"loss": "huber"}, {"regularization": 2}, {"lr": 1e-8, "max_iter": 9}],
)
def test_every_option_of_solve_gives_the_dense_answer(shape, options):
    X, y = counts(*shape)
    found, dense = (solve(kind(X), y, PNorm(1.5), **options) for kind in (sparse.csc_array, np.array))
    assert found.status == dense.status
    assert distance(found.w, dense.w) < 1e-6


@pytest.mark.parametrize("shape", [(12, 40), (80, 8)])
@pytest.mark.parametrize("q", [1.1, 2, 10])
@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("kind", [MirrorRegressor, MirrorClassifier])
def test_the_estimators_give_the_dense_answer(shape, q, alpha, kind):
    X, y = counts(*shape)
    y = y if kind is MirrorRegressor else np.r_[y[0], y[0], y[2:]] > np.median(y)
    fit, dense = (kind(PNorm(q), alpha=alpha).fit(rows, y) for rows in (sparse.csr_matrix(X), X))
    assert (fit.converged_, fit.certificates_[0].status) == (True, dense.certificates_[0].status)
    assert distance(fit.coef_, dense.coef_) < 1e-6
    np.testing.assert_allclose(fit.intercept_, dense.intercept_, rtol=1e-5)
    np.testing.assert_allclose(fit.predict(sparse.csr_array(X)), dense.predict(X), atol=1e-5)


def near_copies(difference, dependent):
    """Tall, with two columns that nearly agree."""
    random = np.random.default_rng(1)
    X = random.exponential(size=(60, 8)) * (random.random((60, 8)) < 0.5)
    X[:, 1] = X[:, 0] * (1 + difference * random.normal(size=60))
    if dependent:
        X[:, 2], X[:, 3] = X[:, 4] + X[:, 5], 0
    return X, X.T @ random.normal(size=60) + np.eye(8)[0] - np.eye(8)[1], random.normal(size=60)


@pytest.mark.parametrize("method", [project, solve])
@pytest.mark.parametrize("difference", [1e-5, 1e-7, 1e-8])
@pytest.mark.parametrize("dependent", [False, True])
def test_nearly_equal_columns_are_told_apart(method, difference, dependent):
    X, planted, noise = near_copies(difference, dependent)
    exact, noisy = (method(sparse.csr_array(X), y, PNorm(2)) for y in (X @ planted, noise))
    assert (exact.status, noisy.status) == ("converged", "inconsistent")
    assert distance(exact.w, planted) < 1e-6
    assert distance(noisy.w, np.linalg.lstsq(X, noise, rcond=1e-12)[0]) < 1e-6


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("difference", [1e-6, 1e-8, 1e-10])
@pytest.mark.parametrize("dependent", [False, True])
def test_a_penalty_makes_nearly_equal_columns_harmless(kind, difference, dependent):
    X, _, y = near_copies(difference, dependent)
    fit = MirrorRegressor(alpha=1.0).fit(kind(X), y)
    assert fit.converged_
    assert distance(fit.coef_, Ridge(1.0).fit(X, y).coef_) < 1e-9


@pytest.mark.parametrize("q", [1.5, 2])
def test_wide_features_may_have_a_column_in_large_units(q):
    X, y = counts(10, 30, 0.6)
    X[:, 5] *= 1e6
    fit, dense = (MirrorRegressor(PNorm(q)).fit(rows, y[1:]) for rows in (sparse.csr_array(X[1:]), X[1:]))
    assert fit.converged_
    assert distance(fit.coef_, dense.coef_) < 1e-6


@pytest.mark.parametrize("difference", [1e-5, 3e-6, 1e-6])
def test_a_best_fit_of_nearly_equal_rows_is_right_or_stops_short(difference):
    columns, _, _ = near_copies(difference, dependent=True)
    X, y = columns.T, columns.T @ np.ones(60) + np.eye(8)[3]
    found = solve(sparse.csr_array(X), y, PNorm(2))
    assert found.status == "stopped short" or distance(found.w, np.linalg.lstsq(X, y, rcond=1e-12)[0]) < 1e-6


@pytest.mark.parametrize("q", [1.1, 2, 3])
def test_conjugate_gradients_give_the_dense_answer(q):
    X, y = counts(320, 900, 0.02)
    X, y, rows = X[1:], y[1:], sparse.csr_array(X[1:])
    assert distance(*(MirrorRegressor(PNorm(q)).fit(each, y).coef_ for each in (rows, X))) < 1e-6
    assert distance(*(max_margin(each, np.sign(y), PNorm(q), intercept=True).w for each in (rows, X))) < 1e-6


def test_classify_takes_the_dense_path():
    X, y = counts(13, 40)
    found, dense = (
        classify(kind(X[1:]), np.sign(y[1:]), PNorm(3), intercept=True) for kind in (sparse.csr_array, np.array)
    )
    assert found.converged
    assert distance(found.w, dense.w) < 1e-6


@pytest.mark.parametrize("shape", [(1000, 50_000), (50_000, 100)])
@pytest.mark.parametrize("kind", [MirrorRegressor, MirrorClassifier])
def test_nothing_of_the_dense_size_is_made(shape, kind):
    random = np.random.default_rng(0)
    places = random.integers(shape, size=(30_000, 2)).T
    X, y = sparse.csr_array((random.random(30_000), tuple(places)), shape), 1.0 * (random.random(shape[0]) > 0.5)
    tracemalloc.start()
    try:
        fit = kind(alpha=1.0).fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 8 * np.prod(shape) / 2
    finally:
        tracemalloc.stop()
    assert fit.converged_
    if kind is MirrorRegressor:
        assert distance(fit.coef_, Ridge(1.0, tol=1e-12).fit(X, y).coef_) < 1e-7


def test_a_sparse_tensor_gives_tensors():
    X, y, _ = system("q2")
    assert distance(project(torch.tensor(X).to_sparse(), y, PNorm(3)).w.numpy(), project(X, y, PNorm(3)).w) < 1e-8


def test_repeated_entries_are_summed_in_a_copy():
    X = sparse.csr_array(([3.0, 1.0, 1.0], [1, 0, 1], [0, 3]), (1, 2))
    np.testing.assert_allclose(project(X, [9.0], PNorm(3)).w, [1, 2])
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("method", [project, solve, classify, max_margin])
def test_an_infinity_is_named_by_its_place(method):
    with pytest.raises(InputError, match=r"inf at X\[1, 2\]"):
        method(sparse.csc_array([[1, 0, 0], [0, 2, np.inf]]), [1, -1], PNorm(2))


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_column_in_large_units_does_not_hide_the_error_of_a_regularized_fit(seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((8, 12)) * np.logspace(-5, 6, 12)
    y, sizes = X @ random.standard_normal(12), np.hypot(np.linalg.norm(X, axis=0), 1)
    ridge = np.linalg.lstsq(np.vstack([X, np.eye(12)]) / sizes, np.append(y, np.zeros(12)))[0] / sizes
    cut, whole = (solve(sparse.csr_array(X), y, PNorm(2), regularization=1, max_iter=most) for most in (1, None))
    assert not cut.converged or distance(cut.w, ridge) < 1e-6
    assert whole.converged
    assert distance(whole.w, ridge) < 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_a_run_that_stalls_ends_near_its_best_step(seed):
    random = np.random.default_rng(seed)
    X, y = random.standard_normal((6, 6)) * np.logspace(-4, 4, 6), random.standard_normal(6)
    losses = solve(sparse.csr_array(X), y, PNorm(10), record=True).path.losses
    assert losses[-1] <= 1e4 * losses.min() + 1e-25


def test_a_residual_that_rounds_to_zero_certifies_no_wrong_weight():
    for seed in range(100):
        random = np.random.default_rng(seed)
        X = np.array([[2.0**20, 2.0**-20], [2.0**20, 0]]) * random.uniform(1, 2, (2, 2))
        y = X @ random.uniform(1, 2, 2)
        first = Fraction(y[1]) / Fraction(X[1, 0])
        exact = np.array([first, (Fraction(y[0]) - Fraction(X[0, 0]) * first) / Fraction(X[0, 1])], float)
        found = project(sparse.csr_array(X), y, PNorm(3))
        assert not found.converged or distance(found.w, exact) < 1e-6
