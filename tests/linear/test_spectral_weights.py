"""The linear solvers under Spectral, against CVXPY and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy import sparse

from mirrorlab import ElasticNet, Hypentropy, PNorm, Spectral
from mirrorlab.linear import MirrorRegressor, max_margin, project, solve

FAMILY = [PNorm(1.1), PNorm(1.5), PNorm(2), PNorm(3), PNorm(10), Hypentropy(0.1), ElasticNet(2)]


def draw(samples, features, outputs):
    rng = np.random.default_rng(0)
    return rng.normal(size=(samples, features)), rng.normal(size=(samples, outputs))


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def elastic_net(w, l1):
    return l1 * cp.normNuc(w) + cp.sum_squares(w) / 2


def minimize(objective, *constraints):
    cp.Problem(cp.Minimize(objective), constraints).solve(cp.SCS, eps=1e-10)


@pytest.mark.parametrize("solver", [project, solve])
@pytest.mark.parametrize("shape", [(6, 10, 3), (3, 8, 5)], ids=str)
@pytest.mark.parametrize("phi", FAMILY, ids=str)
def test_from_zero_every_spectral_potential_gives_the_pseudoinverse(solver, shape, phi):
    """Rows outside the row space of X can only raise singular values."""
    X, Y = draw(*shape)
    found = solver(X, Y, Spectral(phi))
    assert found.converged, found.reason
    assert distance(found.w, np.linalg.pinv(X) @ Y) < 1e-6


@pytest.mark.parametrize("solver", [project, solve])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_from_another_start_the_fit_is_cvxpys(solver, kind):
    (X, Y), psi, w = draw(5, 9, 3), Spectral(ElasticNet(2)), cp.Variable((9, 3))
    start = np.random.default_rng(1).normal(size=w.shape)
    tilt = psi.mirror(torch.from_numpy(start)).numpy()
    minimize(elastic_net(w, 2) - cp.sum(cp.multiply(tilt, w)), X @ w == Y)
    found = solver(kind(X), Y, psi, w0=start)
    assert found.converged, found.reason
    assert distance(found.w, w.value) < 1e-6


@pytest.mark.parametrize("shape", [(8, 12, 4), (30, 5, 4)], ids=str)
def test_the_penalized_regressor_is_cvxpys_and_has_a_low_rank(shape):
    (X, Y), w, b = draw(*shape), cp.Variable(shape[1:]), cp.Variable((1, shape[2]))
    minimize(cp.sum_squares(X @ w + np.ones((len(X), 1)) @ b - Y) / 2 + 2 * elastic_net(w, 2.5))
    model = MirrorRegressor(Spectral(ElasticNet(2.5)), alpha=2).fit(X, Y)
    assert distance(model.coef_.T, w.value) < 1e-6
    assert 0 < np.linalg.matrix_rank(model.coef_, 1e-9) < 4


@pytest.mark.parametrize("intercept", [False, True])
def test_the_largest_margin_is_cvxpys(intercept):
    (X, Y), w, b = draw(8, 10, 3), cp.Variable((10, 3)), cp.Variable((1, 3))
    minimize(elastic_net(w, 3), cp.multiply(np.sign(Y), X @ w + intercept * np.ones((8, 1)) @ b) >= 1)
    found = max_margin(X, np.sign(Y), Spectral(ElasticNet(3)), intercept=intercept)
    assert found.converged, found.reason
    assert distance(found.w, w.value) < 1e-6


@pytest.mark.parametrize("q", [1.1, 1.5, 3, 10])
def test_the_margin_is_in_the_schatten_norm(q):
    X, Y = draw(8, 10, 3)
    found = max_margin(X, np.sign(Y), Spectral(PNorm(q)))
    assert found.converged, found.reason
    assert found.margin == pytest.approx(1 / np.linalg.norm(np.linalg.svd(found.w, compute_uv=False), q), rel=1e-6)


def test_a_threshold_far_above_the_weights_converges():
    X, noise = draw(60, 12, 8)
    found = solve(X, X[:, :2] @ X[:2, :8] + 0.3 * noise, Spectral(ElasticNet(200)), regularization=10)
    assert found.converged, found.reason
    assert np.linalg.matrix_rank(found.w, 1e-8) == 2
