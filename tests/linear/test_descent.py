import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from references import power

from mirrorlab import Entropy, PNorm
from mirrorlab.errors import InputError
from mirrorlab.linear import descend, project, solve
from mirrorlab.linear._numerics import arrays
from mirrorlab.linear._numerics.gram import weighted_gram
from mirrorlab.linear._numerics.maps import Maps
from mirrorlab.linear.problems import Design, Problem


@given(st.floats(1.1, 3), st.integers(1, 20), st.integers(0, 100))
def test_matches_a_plain_loop(q, samples, seed):
    X, y, w = problem = Design(weights=20, start_deviation=0.5).draw(samples, seed)
    [path] = descend([problem], PNorm(q), [1e-4], [0.99], 30)
    z = power(w, q - 1)
    for i in range(30):
        z = z - 1e-4 * 0.99**i * 2 * X.T @ (X @ w - y)
        w = power(z, 1 / (q - 1))
    np.testing.assert_allclose(path.w, w, rtol=1e-8, atol=1e-12)
    assert path.losses[-1] == pytest.approx(np.sum((X @ w - y) ** 2))


@pytest.mark.parametrize("batch_size", [0, 1, 3])
def test_q_2_reaches_the_projection_of_the_start(batch_size):
    X, y, start = problem = Design(weights=30, rows="gaussian").draw(5, seed=0)
    [path] = descend([problem], PNorm(2), [0.25], [1.0], 1000, batch_size)
    np.testing.assert_allclose(path.w, start + np.linalg.pinv(X) @ (y - X @ start), atol=1e-10)


@pytest.mark.parametrize("batch_size", [0, 1, 4])
def test_runs_in_one_batch_end_as_they_do_alone(batch_size):
    problems = [Design(weights=21, start_deviation=0.5).draw(samples, seed=0) for samples in (2, 6, 15)]
    runs = [(problem, PNorm(q), 0.01 / q, 0.99, int(10 * q)) for q in (1.5, 2, 2.5) for problem in problems]
    *columns, seeds = zip(*runs, strict=True)
    for (problem, psi, rate, decay, seed), curve in zip(runs, descend(*columns, 40, batch_size, seeds), strict=True):
        [alone] = descend([problem], psi, [rate], [decay], 40, batch_size, seed)
        assert (curve.w.tolist(), curve.losses) == (alone.w.tolist(), alone.losses)


@pytest.mark.parametrize("samples", [2, 15])
def test_many_runs_on_one_matrix_differ_from_lone_ones_only_by_rounding(samples):
    problem, rates = Design(weights=21).draw(samples, seed=0), np.linspace(0.001, 0.01, 9)
    for rate, curve in zip(rates, descend([problem] * 9, PNorm(1.5), rates, [1.0] * 9, 40), strict=True):
        np.testing.assert_allclose(curve.w, descend([problem], PNorm(1.5), [rate], [1.0], 40)[0].w, rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_work_in_pieces_gives_the_same_answers(order, monkeypatch):
    X, y, start = Design(weights=300, rows="gaussian").draw(10, seed=0)
    problem = Problem(np.asarray(X, order=order), y, start)
    [whole] = descend([problem], PNorm(1.5), [0.1], [0.99], 70)
    limit = solve(X, y, PNorm(3)).w
    monkeypatch.setattr(arrays, "_PIECE_ENTRIES", 700)
    np.testing.assert_allclose(descend([problem], PNorm(1.5), [0.1], [0.99], 70)[0].w, whole.w, rtol=1e-9)
    np.testing.assert_allclose(solve(problem.X, y, PNorm(3)).w, limit, rtol=1e-7)
    weights = np.maximum(start, 0)
    with arrays.numerics():
        np.testing.assert_allclose(weighted_gram(problem.X, weights), X * weights @ X.T, atol=1e-15)


@pytest.mark.parametrize("loss", ["squared", "quartic"])
@pytest.mark.parametrize("batch_size", [None, 1, 4])
@pytest.mark.parametrize("scale", [30, 1e6])
def test_a_large_start_does_not_send_the_entropy_s_dual_far_below_zero(loss, batch_size, scale):
    random = np.random.default_rng(0)
    X, start = random.lognormal(size=(9, 25)), scale * random.random(25)
    y = X @ random.dirichlet(np.ones(25))
    found = solve(X, y, Entropy(), start, loss=loss, batch_size=batch_size)
    assert found.converged
    np.testing.assert_allclose(found.w, project(X, y, Entropy(), start).w, atol=1e-7)


@given(st.floats(1.01, 20))
def test_the_power_of_an_array_is_that_of_a_tensor(q):
    z = np.append(np.geomspace(1e-30, 1e30, 50) * (-1) ** np.arange(50), [0, np.inf, np.nan])
    with arrays.numerics():
        found = Maps(PNorm(q), z.shape).inverse(z)
    np.testing.assert_allclose(found, PNorm(q).inverse(torch.from_numpy(z)), rtol=1e-15, atol=1e-300)


def test_overflow_is_a_status_and_no_warning():
    X, y, start = problem = Design(weights=20).draw(2, seed=0)
    assert descend([problem], PNorm(1.01), [1e6], [1.0], 20)[0].diverged_at
    assert solve(X, y, PNorm(1.01), start, lr=1e6).status == "diverged"


def test_planted_weights_and_noise():
    X, y, _ = Design(weights=50, targets="sparse", sparsity=0.1).draw(200, seed=0)
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1)
    assert np.sum(np.abs(np.linalg.lstsq(X, y, rcond=None)[0]) > 1e-9) == 5
    noisy = Design(weights=50, targets="sparse", sparsity=0.1, noise=0.5).draw(200, seed=0)
    assert np.std(noisy.y - y) == pytest.approx(0.5, rel=0.15)


def test_a_huge_design_is_refused():
    with pytest.raises(InputError, match="at most 100,000,000"):
        Design(weights=10**5)
