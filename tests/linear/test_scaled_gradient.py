from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mirrorlab import Quadratic
from mirrorlab.errors import InputError
from mirrorlab.linear import project, solve
from mirrorlab.linear.scaled_gradient import scaled_gradient
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT


def system(seed, rows=4, columns=9, of_H=100.0, of_A=3.0, full=True):
    """A, b, H and a start, with these condition numbers."""
    random = np.random.default_rng(seed)
    left, right, axes = (np.linalg.qr(random.standard_normal((n, n)))[0] for n in (rows, columns, columns))
    A, values = (left * np.geomspace(1, of_A, rows)) @ right[:rows], np.geomspace(1, of_H, columns)
    H = (axes * values) @ axes.T
    return A, random.standard_normal(rows), (H + H.T) / 2 if full else values, random.standard_normal(columns)


def square(H):
    return H if H.ndim == 2 else np.diag(H)


def exact(A, b, H, x0):
    """Solves H(x − x₀) = Aᵀν and Ax = b in rational numbers, with no rounding."""
    A, b, H, x0 = map(np.vectorize(Fraction, [object]), (A, b, square(H), x0))
    table = np.block([[H, A.T, (H @ x0)[:, None]], [A, 0 * A @ A.T, b[:, None]]])
    for i in range(len(table)):
        pivot = table[i] / table[i, i]
        table -= np.outer(table[:, i], pivot)
        table[i] = pivot
    return table[: len(x0), -1].astype(float)


def apart(x, reference):
    return np.linalg.norm(x - reference) / np.linalg.norm(reference)


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("from_zero", [False, True])
@pytest.mark.parametrize(("of_H", "of_A"), [(1, 1), (1e3, 1e3), (1e6, 3), (1, 1e6)])
def test_it_meets_the_closed_form(full, from_zero, of_H, of_A):
    for seed in range(3):
        A, b, H, x0 = system(seed, of_H=of_H, of_A=of_A, full=full)
        found = scaled_gradient(A, b, H, None if from_zero else x0)
        assert found.converged, found.reason
        assert apart(found.w, exact(A, b, H, x0 * (not from_zero))) < 1e-8


@given(st.integers(0, 999), st.floats(0, 14), st.floats(0, 13), st.booleans())
def test_it_never_claims_an_accuracy_that_it_lacks(seed, of_H, of_A, full):
    problem = system(seed, of_H=10**of_H, of_A=10**of_A, full=full)
    found = scaled_gradient(*problem)
    assert found.status == STOPPED_SHORT or apart(found.w, exact(*problem)) < 1e-8


@given(st.integers(0, 999), st.floats(0.01, 2.02), st.integers(1, 300), st.booleans())
def test_its_iterates_are_those_of_a_plain_loop(seed, share, count, full):
    A, b, H, x = system(seed, full=full)
    directions = np.linalg.solve(square(H), A.T)
    beta = np.linalg.eigvals(directions @ A).real.max()
    found = scaled_gradient(A, b, H, x, share / beta, max_iter=count, tol=0)
    for _ in range(count):
        x = x - share / beta * directions @ (A @ x - b)
    assert found.beta == pytest.approx(beta, rel=1e-12)
    assert apart(found.w, x) < 1e-10


def test_single_steps_and_the_projection_reach_the_same_limit_at_a_condition_of_a_million():
    A, b, H, x0 = system(0, rows=5, columns=40, of_H=1e6)
    found = scaled_gradient(A, b, H, x0)
    assert apart(solve(A, b, Quadratic(H), x0, lr=found.step, max_iter=found.iterations, tol=0).w, found.w) < 1e-8
    assert apart(project(A, b, Quadratic(H), x0).w, found.w) < 1e-8


@pytest.mark.parametrize("seed", range(5))
def test_it_converges_just_under_the_bound_and_never_from_there_on(seed):
    problem = system(seed)
    bound = 2 / scaled_gradient(*problem).beta
    under, at, over = (scaled_gradient(*problem, step=share * bound) for share in (1 - 1e-6, 1, 1 + 1e-6))
    assert (under.converged, at.status, over.status) == (True, STOPPED_SHORT, DIVERGED)
    assert all("not below 2/β" in found.reason and np.isfinite(found.w).all() for found in (at, over))


def test_a_run_that_is_cut_short_says_so_and_how_far():
    problem = system(0)
    found = scaled_gradient(*problem, max_iter=100)
    assert (found.status, found.iterations) == (STOPPED_SHORT, 100)
    assert "max_iter" in found.reason
    assert found.distance == pytest.approx(apart(exact(*problem), found.w))


def test_repeated_rows_are_harmless_unless_they_disagree():
    A, b, H, x0 = system(0)
    twice = np.vstack([A, A, 0 * A])
    assert apart(scaled_gradient(twice, [*b, *b, *0 * b], H, x0).w, exact(A, b, H, x0)) < 1e-8
    assert scaled_gradient(twice, [*b, *b, *0 * b], H, x0).converged
    assert "no x fits" in scaled_gradient(twice, [*b, *b + 1e-3, *0 * b], H, x0).reason
    assert not scaled_gradient([[1, 0, 0], [0, 1e-20, 0]], [1, 1e-20], np.ones(3)).converged


def test_a_start_that_fits_stays_and_a_limit_of_zero_is_reached():
    assert scaled_gradient([[1, 1]], [0], [1, 2]).iterations == 0
    found = scaled_gradient([[1, 1]], [0], [1, 1], x0=[3, 3])
    assert found.converged
    assert np.abs(found.w).max() < 1e-10


def test_tensors_and_potentials_are_accepted():
    found = scaled_gradient(torch.ones(1, 2), torch.tensor([5.0]), Quadratic(condition=4))
    torch.testing.assert_close(found.w, torch.tensor([4.0, 1.0], dtype=torch.float64))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"H": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"H": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"H": [[1, 1], [1, 1]]}, "not positive definite"),
        ({"H": [1, 0]}, "not positive definite"),
        ({"H": [1, 1, 1]}, "H is for 3"),
        ({"A": [[0, 0]]}, "β"),
        ({"b": [np.nan]}, "b must be finite"),
        ({"b": [1, 2]}, "length of b"),
        ({"x0": [1]}, "length of x0"),
        ({"step": 0}, "step"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_bad_input_is_refused_with_the_reason(change, cause):
    with pytest.raises(InputError, match=cause):
        scaled_gradient(**{"A": [[1, 1]], "b": [1], "H": [1, 1]} | change)


def test_a_uselessly_small_step_is_named_as_the_cause():
    found = scaled_gradient([[1.0, 1.0]], [5.0], [1.0, 4.0], step=1e-300)
    assert not found.converged
    assert "too far below 1/β" in found.reason
