"""`complete`, against CVXPY, closed forms and its own certificate."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy import sparse

from mirrorlab import ElasticNet, Hypentropy, PNorm, Spectral
from mirrorlab.errors import InputError
from mirrorlab.linear import Solution, complete

NAN = np.nan


def draw(rows, columns, rank, share, noise=0.0, spread=0.0, seed=0):
    """A matrix, and a copy with NaN in it. `spread` is the number of decades over which the rows' sizes range."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns)) + noise * rng.normal(size=(rows, columns))
    truth *= 10 ** rng.uniform(0, spread, (rows, 1))
    known = rng.random(truth.shape) < share
    cover = np.arange(max(rows, columns))
    known[cover % rows, cover % columns] = True
    return truth, np.where(known, truth, NAN)


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def assert_certified(found, M):
    """Weak duality, from the returned matrices alone."""
    known = ~np.isnan(M)
    assert found.converged
    assert np.array_equal(found.w[known], M[known])
    assert not found.z[~known].any()
    assert np.linalg.norm(found.z, 2) <= 1 + 1e-12
    gap = 1 - found.z[known] @ M[known] / np.linalg.norm(found.w, "nuc")
    assert gap <= found.optimality + 1e-13 <= 1.001e-8


HARD = {
    "too few": (12, 12, 3, 0.25),
    "noisy": (12, 12, 2, 0.6, 0.1),
    "barely noisy": (12, 12, 1, 0.7, 1e-5),
    "tall": (20, 5, 2, 0.5),
    "wide": (5, 20, 2, 0.5),
    "badly scaled": (12, 10, 2, 0.6, 0, 3),
    "full rank": (10, 10, 10, 0.7),
}


@pytest.mark.parametrize("case", HARD)
def test_the_least_nuclear_norm_is_cvxpys_where_recovery_fails(case):
    _, M = draw(*HARD[case])
    M /= np.nanmax(np.abs(M))
    w, known = cp.Variable(M.shape), ~np.isnan(M)
    least = cp.Problem(cp.Minimize(cp.normNuc(w)), [w[known] == M[known]]).solve(cp.CLARABEL)
    assert_certified(found := complete(M), M)
    assert np.linalg.norm(found.w, "nuc") == pytest.approx(least, rel=1e-7)
    assert distance(found.w, w.value) < 1e-3  # an interior point's error is the root of its gap
    assert distance(found.w, complete(M, tol=1e-12).w) < 1e-6


@pytest.mark.parametrize("problem", [(60, 60, 2, 0.4), (40, 150, 3, 0.5), (50, 50, 2, 0.3)], ids=str)
def test_a_low_rank_is_recovered_without_decomposing_the_matrix(problem):
    truth, M = draw(*problem)
    assert_certified(found := complete(M, max_iter=1), M)
    assert distance(found.w, truth) < 1e-8
    assert f"rank {problem[2]}" in found.reason


@pytest.mark.parametrize("seed", range(25))
def test_any_small_matrix_is_certified(seed):
    rng = np.random.default_rng(seed)
    _, M = draw(*rng.integers(1, 14, 2), rng.integers(1, 4), rng.uniform(0.1, 1.1), seed=seed)
    M = M.round() if seed % 2 else M  # whole numbers bring ties and zeros
    M[0, 0] = 1
    assert_certified(complete(M), M)


def test_a_fit_of_rank_one_is_passed_over_if_its_norm_is_not_least():
    # Rank one would need 4. The norm of [[1, 2], [2, x]] is √((1 − x)² + 16) up to there.
    assert complete([[1, 2], [2, NAN]]).w[1, 1] == pytest.approx(1, abs=1e-6)
    M = np.ones((30, 30))
    M[0], M[:, 0], M[0, 0] = 40, 40, NAN
    assert_certified(found := complete(M), M)
    assert found.w[0, 0] == pytest.approx(29, abs=1e-4)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_do_not_matter(unit):
    _, M = draw(*HARD["noisy"])
    assert distance(complete(M * unit).w / unit, complete(M).w) < 1e-6


@pytest.mark.parametrize("psi", [None, Spectral(PNorm(1.5))], ids=str)
def test_a_run_that_is_cut_short_says_so(psi):
    found = complete(draw(*HARD["noisy"])[1], psi, max_iter=5)
    assert (found.status, found.iterations) == ("stopped short", 5)
    assert "max_iter = 5" in found.reason


@pytest.mark.parametrize("phi", [PNorm(1.1), PNorm(1.5), PNorm(3), PNorm(6), Hypentropy(0.01), ElasticNet(50)], ids=str)
@pytest.mark.parametrize("case", ["noisy", "wide"])
def test_a_potential_meets_the_conditions_that_define_its_limit(phi, case):
    _, M = draw(*HARD[case])
    found, known = complete(M, psi := Spectral(phi)), ~np.isnan(M)
    assert found.converged
    assert distance(found.w[known], M[known]) < 1e-8
    assert np.linalg.norm(found.z[~known]) < 1e-8 * np.linalg.norm(found.z)
    w, z = torch.from_numpy(found.w), torch.from_numpy(found.z)
    steep = isinstance(phi, PNorm) and phi.q > 2
    assert (distance(psi.mirror(w), z) if steep else distance(psi.inverse(z), w)) < 1e-9


def test_the_elastic_net_is_cvxpys_and_tends_to_the_least_nuclear_norm():
    _, M = draw(*HARD["too few"])
    w, known = cp.Variable(M.shape), ~np.isnan(M)
    cp.Problem(cp.Minimize(5 * cp.normNuc(w) + cp.sum_squares(w) / 2), [w[known] == M[known]]).solve(cp.SCS, eps=1e-10)
    assert distance(complete(M, Spectral(ElasticNet(5))).w, w.value) < 1e-6
    least = np.linalg.norm(complete(M).w, "nuc")
    assert np.linalg.norm(complete(M, Spectral(ElasticNet(1e5))).w, "nuc") == pytest.approx(least, rel=1e-6)


def test_at_q_2_the_missing_entries_are_zero():
    _, M = draw(*HARD["tall"])
    np.testing.assert_allclose(complete(M, Spectral(PNorm(2))).w, np.nan_to_num(M), atol=1e-8)


def test_a_large_q_is_not_converged_where_rounding_hides_an_entry():
    # The small block is completed as it would be alone, but its part in z is 10⁻³⁸ of the other's.
    M = np.array([[100, 0, 0], [0, 1, 2], [0, 2, NAN]])
    found = complete(M, Spectral(PNorm(20)), max_iter=300)
    assert found.status == "stopped short"
    assert complete(M[1:, 1:], Spectral(PNorm(20))).w[1, 1] == pytest.approx(-0.9, abs=0.1)


def test_every_form_of_input_gives_the_same_answer():
    _, M = draw(*HARD["wide"])
    M[0, 0] = 0  # a stored zero is known
    known, before = ~np.isnan(M), M.copy()
    stored = sparse.coo_array((M[known], np.nonzero(known)), M.shape)
    tensors = [
        torch.tensor(M, requires_grad=True),
        torch.sparse_coo_tensor(np.array(stored.coords), stored.data, check_invariants=True),
    ]
    forms = [M.tolist(), np.asfortranarray(M), np.ma.array(np.nan_to_num(M, nan=np.inf), mask=~known)]
    expected = complete(M)
    assert isinstance(expected, Solution)
    for form in [*forms, stored, stored.tocsr(), sparse.csc_matrix(stored), *tensors]:
        found = complete(form)
        assert isinstance(found.w, torch.Tensor if isinstance(form, torch.Tensor) else np.ndarray)
        np.testing.assert_array_equal(found.w, expected.w)
    np.testing.assert_array_equal(M, before)


def test_zeros_are_completed_with_zeros():
    found = complete([[0, NAN], [NAN, 0]])
    assert found.converged
    assert not found.w.any()


@pytest.mark.parametrize(
    ("M", "message"),
    [
        ([[1, 2], [NAN, NAN]], "row 1 of M"),
        ([[1, NAN, NAN], [2, NAN, NAN]], r"column 1 of M \(nor in 1 more\)"),
        (sparse.csr_array([[0.0, 0], [1, 2]]), "row 0 of M"),
        ([[1, np.inf], [NAN, 1]], r"inf at M\[0, 1\]"),
        (sparse.csr_array([[1, 1], [-np.inf, 2]]), r"-inf at M\[1, 0\]"),
        (sparse.coo_array(([1, 2, 3], ([0, 1, 1], [0, 1, 1]))), r"M\[1, 1\] is given more than once"),
        ([1, NAN], r"shape of M must be 2-dimensional, got \(2,\)"),
        (torch.ones(2, 2, 2), r"got \(2, 2, 2\)"),
        (np.ones((0, 3)), "non-empty"),
        ([[1, 2], [3]], "matrix of real numbers"),
        ([["a", "b"]], "matrix of real numbers"),
        ([[1j, 2]], "real"),
        (sparse.eye_array(10**5), "at most 100,000,000 entries"),
    ],
)
def test_bad_input_is_named(M, message):
    with pytest.raises(InputError, match=message):
        complete(M)


def test_a_potential_of_single_entries_is_refused_as_it_would_fill_in_zeros():
    with pytest.raises(InputError, match=r"Spectral\(PNorm"):
        complete([[1, 2], [2, NAN]], PNorm(1.1))
