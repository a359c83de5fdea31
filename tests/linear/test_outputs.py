"""A matrix of targets, with a column for each output."""

import cvxpy as cp
import numpy as np
import pytest
from linear_cases import POTENTIALS, distance
from scipy import sparse
from sklearn.linear_model import Ridge

from mirrorlab import ElasticNet, Grouped, PNorm
from mirrorlab.errors import InputError
from mirrorlab.linear import MirrorRegressor, max_margin, project, solve

both = pytest.mark.parametrize("method", [project, solve])
kinds = pytest.mark.parametrize("kind", [np.array, sparse.csr_array])


def outputs(samples=8, features=20, count=3):
    random = np.random.default_rng(0)
    X = random.standard_normal((samples, features))
    return X, X @ random.random((features, count))


@both
@kinds
@pytest.mark.parametrize("name", ["q1.1", "q2", "q10", "entropy", "elastic", "own"])
def test_a_separable_potential_fits_each_column_alone(method, kind, name):
    X, Y = outputs()
    Y = Y * [1, 0.01, 3]
    found = method(kind(X), Y, POTENTIALS[name])
    assert found.converged
    assert distance(found.w, np.column_stack([project(X, y, POTENTIALS[name]).w for y in Y.T])) < 1e-6


@both
@kinds
@pytest.mark.parametrize("psi", [PNorm(1.1), PNorm(4), ElasticNet(2)], ids=str)
def test_a_potential_that_couples_the_columns_has_cvxpys_minimum(method, kind, psi):
    X, Y = outputs()
    lengths = cp.norm(W := cp.Variable((20, 3)), axis=1)
    objective = cp.pnorm(lengths, psi.q) if isinstance(psi, PNorm) else 2 * cp.sum(lengths) + cp.sum_squares(W) / 2
    cp.Problem(cp.Minimize(objective), [X @ W == Y]).solve(cp.CLARABEL)
    found = method(kind(X), Y, Grouped(psi))
    assert found.converged
    assert distance(found.w, W.value) < 1e-3  # CVXPY's accuracy


def test_many_unknowns_go_to_conjugate_gradients():
    X, Y = outputs(40, 120, 10)
    exact, run = project(X, Y, Grouped(PNorm(1.2))), solve(X, Y, Grouped(PNorm(1.2)))
    assert (exact.converged, run.converged) == (True, True)
    assert distance(run.w, exact.w) < 1e-6


@pytest.mark.parametrize("psi", [PNorm(1.5), Grouped(PNorm(1.5))], ids=str)
@pytest.mark.parametrize("options", [{"lr": 0.01}, {"batch_size": 2}, {"loss": "huber"}])
def test_every_kind_of_step_has_the_same_limit_and_a_path_of_matrices(psi, options):
    X, Y = outputs()
    start = np.random.default_rng(1).standard_normal((20, 3))
    run = solve(X, Y, psi, start, record=True, **options)
    assert run.converged
    assert distance(run.w, project(X, Y, psi, start).w) < 1e-6
    assert run.path.weights.shape == (run.iterations + 1, 20, 3)


@kinds
@pytest.mark.parametrize("shape", [(8, 20), (30, 5)])
def test_the_regressor_is_ridge(kind, shape):
    X, Y = outputs(*shape)
    fit, ridge = MirrorRegressor(alpha=2).fit(kind(X), Y + 5), Ridge(2).fit(X, Y + 5)
    np.testing.assert_allclose(fit.coef_, ridge.coef_, atol=1e-9)
    np.testing.assert_allclose(fit.predict(X), ridge.predict(X), atol=1e-9)


@kinds
def test_the_penalized_regressor_has_cvxpys_minimum(kind):
    X, Y = outputs()
    lengths, b = cp.norm(W := cp.Variable((20, 3)), axis=1), cp.Variable((1, 3))
    misfit = cp.sum_squares(X @ W + np.ones((8, 1)) @ b - Y) / 2
    cp.Problem(cp.Minimize(misfit + 0.5 * cp.sum(lengths**1.5) / 1.5)).solve(cp.CLARABEL)
    fit = MirrorRegressor(Grouped(PNorm(1.5)), alpha=0.5).fit(kind(X), Y)
    assert fit.converged_
    assert distance(np.vstack([fit.coef_.T, fit.intercept_]), np.vstack([W.value, b.value])) < 1e-3


@pytest.mark.parametrize("shape", [(8, 20), (30, 5)])
@pytest.mark.parametrize("intercept", [False, True])
def test_the_margin_of_a_matrix_is_in_the_potentials_own_norm(shape, intercept):
    X, Y = outputs(*shape)
    W, b = cp.Variable((shape[1], 3)), np.ones((len(X), 1)) @ cp.Variable((1, 3)) * intercept
    size = cp.pnorm(cp.norm(W, axis=1), 1.5)
    least = cp.Problem(cp.Minimize(size), [cp.multiply(np.sign(Y), X @ W + b) >= 1]).solve(cp.CLARABEL)
    found = max_margin(X, np.sign(Y), Grouped(PNorm(1.5)), intercept=intercept)
    assert found.converged
    assert found.margin == pytest.approx(1 / least, rel=1e-6)


@both
@pytest.mark.parametrize(
    ("Y", "w0", "message"),
    [
        (np.ones((2, 3)), None, "length of y must be 1"),
        (np.ones((1, 3, 1)), None, r"1- or 2-dimensional, got \(1, 3, 1\)"),
        (np.ones((1, 3)), np.ones((2, 2)), r"shape of w0 must be \(2, 3\)"),
        ([[1, np.inf]], None, r"inf at y\[0, 1\]"),
    ],
)
def test_a_bad_shape_or_an_infinity_is_named(method, Y, w0, message):
    with pytest.raises(InputError, match=message):
        method([[1.0, 2.0]], Y, PNorm(2), w0)
