import math

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from linear_cases import POTENTIALS, bregman, distance, spectra, system
from references import Cosh, power

from mirrorlab import Entropy, PNorm, Quadratic
from mirrorlab.errors import InputError
from mirrorlab.linear import project, solve
from mirrorlab.linear._numerics.steps import Iterate
from mirrorlab.linear.problems import Design
from mirrorlab.linear.regression.small_weights import resolve_small_weights
from mirrorlab.linear.regression.system import System

both = pytest.mark.parametrize("method", [project, solve])


@pytest.mark.parametrize("name", POTENTIALS)
@pytest.mark.parametrize("started", [False, True])
def test_it_is_cvxpys_minimum(name, started):
    X, y, w0 = system(name)
    w0 = w0 if started else None
    objective, constraints = bregman(name, w := cp.Variable(X.shape[1]), w0)
    cp.Problem(cp.Minimize(objective), [X @ w == y, *constraints]).solve(cp.CLARABEL)
    found = project(X, y, POTENTIALS[name], w0)
    assert found.converged
    assert distance(found.w, w.value) < 1e-3  # CVXPY's accuracy


@given(st.floats(1.1, 10), st.integers(1, 40), st.sampled_from(["uniform", "gaussian"]), st.sampled_from([0, 0.01, 3]))
def test_the_conditions_hold_when_recomputed_from_the_weights(q, samples, rows, deviation):
    X, y, w0 = Design(80, rows=rows, start_deviation=deviation).draw(samples, seed=1)
    found = project(X, y, PNorm(q), w0)
    z, z0 = (np.sign(w) * np.abs(w) ** (q - 1) for w in (found.w, w0))
    stray = z - z0 - X.T @ np.linalg.lstsq(X.T, z - z0)[0]
    assert found.converged
    assert np.linalg.norm(stray) / np.linalg.norm(z) < 1e-8 > distance(X @ found.w, y)
    assert found.feasibility == pytest.approx(distance(X @ found.w, y), abs=1e-15)


@both
def test_a_full_quadratic_has_its_closed_form(method):
    X, y, w0 = system("q2")
    root = np.random.default_rng(0).standard_normal((24, 24))
    H = root @ root.T + 0.01 * np.eye(24)
    scaled = np.linalg.solve(H, X.T)
    assert distance(method(X, y, Quadratic(H), w0).w, w0 + scaled @ np.linalg.solve(X @ scaled, y - X @ w0)) < 1e-8


@both
@pytest.mark.parametrize("q", [1.1, 3, 10])
def test_one_equation_has_its_closed_form(method, q):
    x = np.array([0.5, -2.0, 0.0, 1.0, 1e-9])
    direction = np.sign(x) * np.abs(x) ** (1 / (q - 1))
    assert distance(method([x], [3.0], PNorm(q)).w, 3 * direction / (x @ direction)) < 1e-6


@both
@pytest.mark.parametrize("q", [1.1, 3, 10])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e9, 1), (1e-9, 1), (1, -1e12), (1e150, 1e150), (1e-170, 1e-170)])
def test_units_only_rescale_the_answer(method, q, x_unit, y_unit):
    X, y, _ = system("q2")
    found = method(X * x_unit, y * y_unit, PNorm(q))
    assert found.converged
    assert distance(found.w * (x_unit / y_unit), method(X, y, PNorm(q)).w) < 1e-7


@both
@pytest.mark.parametrize("q", [1.1, 10])
def test_dependent_rescaled_and_empty_lines_change_nothing(method, q):
    X, y, _ = system("q2")
    mix = np.vstack([np.diag(np.logspace(-6, 6, 8)), np.eye(8)[:2], np.ones(8), np.zeros(8)])
    found = method(np.insert(mix @ X, 1, 0, axis=1), mix @ y, PNorm(q))
    assert found.converged
    assert found.w[1] == 0
    assert distance(np.delete(found.w, 1), method(X, y, PNorm(q)).w) < 1e-7


@pytest.mark.parametrize("name", ["q1.1", "q2", "q3", "q10", "hypentropy", "elastic", "quadratic"])
def test_centred_spectra(name):
    X, y = spectra()
    exact, run = project(X, y, POTENTIALS[name], np.zeros(X.shape[1])), solve(X, y, POTENTIALS[name])
    assert exact.converged
    assert run.converged
    assert distance(run.w, exact.w) < 1e-6


@both
@pytest.mark.parametrize("shape", [(30, 4, 4), (30, 8, 3), (6, 20, 3)])
def test_an_inconsistent_system_gives_the_least_squares_fit_nearest_the_start(method, shape):
    (n, m, rank), random = shape, np.random.default_rng(0)
    X = random.standard_normal((n, rank)) @ random.standard_normal((rank, m))
    y, w0 = random.standard_normal(n), random.standard_normal(m)
    found = method(X, y, PNorm(2), w0)
    assert (found.status, found.converged) == ("inconsistent", False)
    assert distance(found.w, w0 + np.linalg.pinv(X, 1e-10) @ (y - X @ w0)) < 1e-9
    assert distance(X @ method(X, y, PNorm(1.1)).w, X @ found.w) < 1e-8


@both
def test_least_squares_survives_features_in_very_different_units(method):
    random, units = np.random.default_rng(0), np.logspace(-6, 6, 5)
    X, y = random.standard_normal((40, 5)), random.standard_normal(40)
    assert distance(method(X * units, y, PNorm(1.5)).w * units, np.linalg.lstsq(X, y)[0]) < 1e-7


@both
@pytest.mark.parametrize("simplex", [False, True])
def test_an_infeasible_entropy_says_so_and_fits_what_it_can(method, simplex):
    X, y, _ = Design(30).draw(20, seed=0)
    found = method(X, y, Entropy(simplex))
    w = cp.Variable(30, nonneg=True)
    least = cp.Problem(cp.Minimize(cp.norm(X @ w - y)), [cp.sum(w) == 1] if simplex else []).solve(cp.CLARABEL)
    assert (found.status, found.converged) == ("infeasible", False)
    assert np.linalg.norm(X @ found.w - y) == pytest.approx(least, rel=1e-6)


@both
@pytest.mark.parametrize("q", [1.1, 2, 10])
def test_zeros(method, q):
    X, y, w0 = system("q2")
    assert method(X, 0 * y, PNorm(q)).converged
    assert method(X, 0 * y, PNorm(q), w0).converged
    empty = method(0 * X, y, PNorm(q), w0)
    assert (empty.status, empty.w.tolist()) == ("inconsistent", w0.tolist())


@both
def test_a_run_that_is_cut_short_says_so(method):
    found = method(*system("q10")[:2], PNorm(10), max_iter=2)
    assert (found.status, found.converged, found.iterations) == ("stopped short", False, 2)


@both
@pytest.mark.parametrize(("q", "small"), [(10, 0.01), (20, 0.1), (20, 1e-4)])
def test_weights_far_below_the_largest_have_their_closed_form(method, q, small):
    pair = np.array([1, 2 ** (1 / (q - 1))])
    found = method([[1, 2, 0, 0], [0, 0, 1, 2]], [1, small], PNorm(q))
    assert found.converged
    assert distance(found.w, np.kron([1, small], pair / (pair @ [1, 2]))) < 1e-8


@both
@given(st.sampled_from([4, 10, 20]), st.integers(2, 10), st.integers(0, 999), st.booleans())
def test_a_planted_limit_is_found_whatever_the_spread_of_its_weights(method, q, samples, seed, mixed):
    """Any z in the row space is the dual of a limit. Exact sums keep the smallest duals beside the largest."""
    random = np.random.default_rng(seed)
    X = np.hstack([np.eye(samples), random.integers(-2, 4, (samples, 30)) * (random.random((samples, 30)) < 0.15)])
    multipliers = random.standard_normal(samples) * 1e-3 ** ((q - 1) * random.random(samples))
    planted = power(np.array([math.fsum(multipliers * column) for column in X.T]), 1 / (q - 1))
    X = X + mixed * np.tril(random.integers(-1, 2, (samples, samples)), -1) @ X
    found = method(X, X @ planted, PNorm(q))
    assert found.converged
    assert distance(found.w, planted) < 1e-6


def test_a_fit_with_the_wrong_small_weights_is_not_called_converged():
    X, start = np.array([[1.0, 2, 0, 0], [0, 0, 1, 2]]), np.array([0.3, 0.3, 0, 0])
    system, w = System(X, np.array([0.9, 0.01]), PNorm(10), start, 1e-10), np.array([0.3, 0.3, 0.01, 0])
    limit = resolve_small_weights(system, point := Iterate(w, w**9), lambda part: Iterate(*_limit_of(part)))
    judged = system.conclude(point, limit, 1, "it ended", X)
    assert (max(judged.feasibility, judged.optimality) < 1e-12, judged.status) == (True, "stopped short")


def _limit_of(part):
    found = project(part.X, part.y, part.maps.psi)
    return found.w, found.z


def test_masked_entries_are_not_taken_for_data():
    with pytest.raises(ValueError, match="X has masked entries"):
        project(np.ma.masked_equal([[1.0, -999.0]], -999), [1.0], PNorm(2))


def test_the_certificate_rejects_a_fit_that_is_not_the_limit():
    X, y, _ = system("q3")
    w = np.linalg.pinv(X) @ y
    judged = System(X, y, PNorm(3), None, 1e-10).conclude(point := Iterate(w, w * np.abs(w)), point, 1, "it ended", X)
    assert judged.feasibility < 1e-12
    assert judged.optimality > 0.01
    assert not judged.converged


@both
def test_tensors_come_back_and_inputs_are_left_alone(method):
    arrays = system("q2")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    for array in arrays:
        array.setflags(write=False)
    for psi in (PNorm(2), PNorm(3)):
        found = method(*tensors[:2], psi, tensors[2])
        assert torch.equal(found.w, torch.tensor(method(*arrays[:2], psi, arrays[2]).w))
    assert all(tensor.tolist() == array.tolist() for tensor, array in zip(tensors, arrays, strict=True))


@both
@pytest.mark.parametrize(
    ("X", "y", "more", "message"),
    [
        ([[1, np.nan]], [1], {}, r"nan at X\[0, 1\]"),
        ([[1, 2]], [np.inf], {}, "y must be finite"),
        (np.zeros((0, 3)), [], {}, "non-empty"),
        ([1, 2], [1], {}, "2-dimensional"),
        ([[1, 2]], [1, 2], {}, "length of y"),
        ([["a", 2]], [1], {}, "real numbers"),
        ([[1j, 2]], [1], {}, "real"),
        ([[1, 2]], [1], {"w0": [1]}, "length of w0"),
        ([[1, 2]], [1], {"psi": 3}, "a Potential"),
        ([[1, 2]], [1], {"psi": Entropy(), "w0": [1, -1]}, "positive"),
        ([[1, 2]], [1], {"psi": Quadratic([1, 2, 3])}, "H is for 3"),
    ],
)
def test_bad_input_is_named(method, X, y, more, message):
    with pytest.raises(InputError, match=message):
        method(X, y, **{"psi": PNorm(2), **more})


@both
def test_a_users_potential_with_a_wrong_inverse_is_not_certified(method):
    slip = type("Slip", (Cosh,), {"inverse": lambda _, z: 2 * z.asinh()})()
    with pytest.raises(ValueError, match=r"Slip\.inverse does not undo"):
        method(np.ones((1, 3)), np.ones(1), slip)


@pytest.mark.parametrize("seed", [2, 5, 13])
def test_duals_that_are_small_by_cancellation_give_no_false_limit(seed):
    random = np.random.default_rng(seed)
    X, w = random.normal(size=(5, 30)), random.normal(size=30)
    z = np.sign(w) * np.abs(w / np.abs(w).max()) ** 11
    X[0] = z - X[1:].sum(axis=0)
    found = project(X, X @ w, PNorm(12), max_iter=100)
    assert found.status == "stopped short" or distance(found.w, w) < 1e-6
