"""PowerThreshold, Grouped and MatricesOnly."""

import doctest
import sys

import cvxpy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp
from references import feed, through_a_file

from mirrorlab import SMD, ElasticNet, Entropy, Grouped, Hypentropy, MatricesOnly, PNorm, PowerThreshold, Quadratic
from mirrorlab.linear import project
from mirrorlab.potentials.parametric import rebuild

ON_ROWS = [PNorm(1.5), PNorm(4), Hypentropy(0.3), ElasticNet(1.5), PowerThreshold(1.5)]


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("kind", [PowerThreshold, Grouped])
def test_the_docstrings(kind):
    results = doctest.testmod(sys.modules[kind.__module__])
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 8])
@pytest.mark.parametrize("w", [1e-6, 0.7, -3.0, 1e6])
def test_the_value_is_the_integral_of_the_mirror_map(p, w):
    exact = mp.quad(lambda u: (u**p + 0.5**p) ** (1 / p), [0, *(x for x in (0.5, 10, 1000) if x < abs(w)), abs(w)])
    assert PowerThreshold(0.5, p).value(torch.tensor([w], dtype=torch.float64)).item() == pytest.approx(exact, 1e-10)


@given(st.floats(1, 8), st.floats(0.1, 2), st.integers(0, 1000))
def test_the_maps_agree_with_their_formulas(p, t, seed):
    psi, z = PowerThreshold(t, p), 2 * normal(20, seed=seed)
    w = psi.inverse(z).requires_grad_()
    torch.testing.assert_close(w, z.sign() * (z.abs() ** p - t**p).clamp_min(0) ** (1 / p))
    torch.testing.assert_close(psi.mirror(w), z * (z.abs() > t))
    torch.testing.assert_close(torch.autograd.grad(psi.value(w), w)[0], psi.mirror(w))


def test_at_p_1_it_is_the_elastic_net():
    ours, theirs, z = PowerThreshold(0.7, 1), ElasticNet(0.7), normal(30)
    for name in ("value", "mirror", "inverse"):
        torch.testing.assert_close(getattr(ours, name)(z), getattr(theirs, name)(z))


def test_extreme_duals_stay_finite_in_float32():
    z = torch.tensor([0.0, 1e-40, -1e30])
    assert PowerThreshold(1.0).inverse(z).tolist() == [0, 0, z[2]]


@pytest.mark.parametrize("psi", [PowerThreshold(0.8), PowerThreshold(0.8, 1), *map(Grouped, ON_ROWS)], ids=str)
def test_the_curvature_is_the_slope_of_the_inverse_map(psi):
    z, changes = normal(6, 2, 2), normal(3, 6, 2, 2, seed=1)
    slopes = torch.stack([(psi.inverse(z + 1e-6 * each) - psi.inverse(z - 1e-6 * each)) / 2e-6 for each in changes])
    torch.testing.assert_close(psi.curvature(z, changes), slopes, rtol=1e-6, atol=1e-8)
    torch.testing.assert_close(psi.curvature(z, changes[0]), slopes[0], rtol=1e-6, atol=1e-8)


def test_the_curvature_at_a_row_of_zeros():
    z, change = torch.zeros(2, 3, dtype=torch.float64), normal(2, 3)
    torch.testing.assert_close(Grouped(PNorm(2)).curvature(z, change), change)
    torch.testing.assert_close(Grouped(ElasticNet(1)).curvature(z, change), z)


def test_the_solvers_find_the_least_point_of_the_threshold():
    X, y = normal(8, 30).numpy(), normal(8, seed=1).numpy()
    psi = PowerThreshold(2.0)
    w = project(X, y, psi).w
    np.testing.assert_allclose(X @ w, y, atol=1e-7)
    # Optimality: some dual in the rows' span equals ψ′ on the support, and lies within the threshold elsewhere.
    support, multipliers = w != 0, cvxpy.Variable(8)
    slopes = np.sign(w) * np.cbrt(np.abs(w) ** 3 + 8)
    misfit = cvxpy.norm(X.T[support] @ multipliers - slopes[support])
    assert cvxpy.Problem(cvxpy.Minimize(misfit), [cvxpy.abs(X.T[~support] @ multipliers) <= 2]).solve() < 1e-6
    assert 8 <= support.sum() < 20


@pytest.mark.parametrize("phi", ON_ROWS, ids=str)
def test_grouped_applies_the_potential_to_the_lengths_of_the_rows(phi):
    psi, w = Grouped(phi), normal(5, 2, 3, 3).requires_grad_()
    lengths = w.flatten(1).norm(dim=1)
    torch.testing.assert_close(psi.value(w), phi.value(lengths))
    torch.testing.assert_close(psi.norm(w), phi.norm(lengths))
    torch.testing.assert_close(psi.mirror(w), torch.autograd.grad(psi.value(w), w)[0])
    torch.testing.assert_close(psi.inverse(psi.mirror(w)), w)
    torch.testing.assert_close(psi.inverse(w[:, 0, 0, 0]), phi.inverse(w[:, 0, 0, 0]))
    assert not psi.mirror(0 * w).any()
    assert not psi.inverse(0 * w).any()


def test_grouped_steps_match_a_plain_loop_and_zero_whole_channels():
    start, gradients = normal(6, 2, 3, 3) / 8, normal(20, 6, 2, 3, 3, seed=1)
    rows = start.flatten(1).numpy()
    z = rows * (1 + 2 / np.linalg.norm(rows, axis=1, keepdims=True))
    for gradient in gradients:
        z = z - 0.1 * (gradient.flatten(1).numpy() + 0.3 * z)
    expected = z * np.maximum(0, 1 - 2 / np.linalg.norm(z, axis=1, keepdims=True))
    w = start.to(memory_format=torch.channels_last).requires_grad_()
    found = feed(SMD([w], 0.1, Grouped(ElasticNet(2)), weight_decay=0.3), gradients).flatten(1)
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert set(found.count_nonzero(1).tolist()) == {0, 18}


@pytest.mark.parametrize("kind", [Grouped, MatricesOnly])
def test_a_bias_takes_plain_steps(kind):
    ours, theirs, gradients = normal(4).requires_grad_(), normal(4).requires_grad_(), normal(5, 4, seed=1)
    feed(SMD([ours], 0.1, kind(PNorm(3)), momentum=0.9, scaled=True), gradients)
    assert torch.equal(ours, feed(torch.optim.SGD([theirs], 0.1, momentum=0.9), gradients))


def test_matrices_only_gives_a_matrix_the_potential_itself():
    potentials, gradients = (MatricesOnly(PNorm(3)), PNorm(3)), normal(5, 4, 3, seed=1)
    assert torch.equal(*(feed(SMD([normal(4, 3)], 0.1, psi, scaled=True), gradients) for psi in potentials))


def test_scaled_rows_of_a_typical_length_grow_as_under_sgd():
    w = torch.ones(4, 50, dtype=torch.float64)
    feed(SMD([w], 1e-5, Grouped(PNorm(6)), scaled=True), [-torch.ones(4, 50)])
    torch.testing.assert_close(w - 1, torch.full_like(w, 1e-5), rtol=1e-3, atol=0)


@pytest.mark.parametrize("psi", [PowerThreshold(2, 1.5), Grouped(ElasticNet(1)), MatricesOnly(PNorm(3))], ids=str)
def test_a_description_rebuilds_the_potential(psi):
    assert rebuild(through_a_file(psi.describe())) == psi


def test_bad_arguments_are_refused():
    for phi in (Entropy(), Quadratic(torch.eye(2)), Grouped(PNorm(2))):
        with pytest.raises(ValueError, match="one even function"):
            Grouped(phi)
    with pytest.raises(TypeError, match=r"got 1.0"):
        Grouped(1.0)
    with pytest.raises(ValueError, match="threshold must be finite and above 0, got 0"):
        PowerThreshold(0)
    with pytest.raises(ValueError, match=r"p must be from 1 to 8, got 0.5"):
        PowerThreshold(1, 0.5)
