"""What `solve` shares with `project` (inputs, scaling, statuses) is in test_project.py."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_cases import POTENTIALS, bregman, distance, spectra, system
from references import power

from mirrorlab import PNorm
from mirrorlab.errors import InputError
from mirrorlab.linear import project, solve
from mirrorlab.linear._numerics import steps
from mirrorlab.linear.problems import Design

SLOPES = {"squared": lambda r: r, "huber": lambda r: np.clip(r, -1, 1), "quartic": lambda r: r**3}


@given(
    st.floats(1.1, 10),
    st.integers(1, 50),
    st.sampled_from(["uniform", "gaussian"]),
    st.sampled_from(["uniform", "dense", "sparse"]),
    st.sampled_from([0, 0.01, 3]),
)
def test_it_reaches_the_projection_with_no_tuning(q, samples, rows, targets, deviation):
    X, y, w0 = Design(100, rows=rows, targets=targets, start_deviation=deviation).draw(samples, seed=2)
    run = solve(X, y, PNorm(q), w0)
    assert run.converged
    assert distance(run.w, project(X, y, PNorm(q), w0).w) < 1e-6


@pytest.mark.parametrize("name", POTENTIALS)
@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_every_potential_loss_and_batch_size_has_the_same_limit(name, loss, batch_size):
    X, y, w0 = system(name)
    run = solve(X, y, POTENTIALS[name], w0, loss=loss, batch_size=batch_size)
    assert run.converged
    assert distance(run.w, project(X, y, POTENTIALS[name], w0).w) < 1e-6


@pytest.mark.parametrize("gradual", [False, True])
@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("q", [1.1, 10])
def test_every_step_keeps_the_dual_in_the_row_space(q, batch_size, gradual):
    X, y, w0 = system("q2")
    path = solve(X, y, PNorm(q), w0, batch_size=batch_size, record=True, gradual=gradual).path
    moves = path.duals - power(w0, q - 1)
    assert np.abs(moves - moves @ np.linalg.pinv(X) @ X).max() < 1e-11 * np.abs(moves).max()
    np.testing.assert_allclose(path.weights, power(path.duals, 1 / (q - 1)), rtol=1e-12)


@pytest.mark.parametrize("loss", SLOPES)
@pytest.mark.parametrize("batch_size", [None, 1, 3])
def test_a_given_rate_is_the_plain_loop(loss, batch_size):
    X, y, w = system("q3")
    run = solve(
        X, y, PNorm(3), w, loss=loss, batch_size=batch_size, lr=1e-4, decay=0.9, max_iter=24, tol=0, record=True
    )
    z = power(w, 2)
    for i, chosen in enumerate(run.path.samples):
        z = z + 1e-4 * 0.9**i * SLOPES[loss](y[chosen] - X[chosen] @ w) @ X[chosen]
        np.testing.assert_allclose(run.path.weights[i + 1], w := power(z, 0.5), rtol=1e-10)
    assert (run.iterations, run.status, run.path.iterations) == (24, "stopped short", list(range(25)))
    assert run.path.rates == pytest.approx(1e-4 * 0.9 ** np.arange(24))
    assert len(set(np.bincount(np.concatenate(run.path.samples)))) == 1  # whole epochs


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_given_rate_converges_or_says_that_it_diverged(batch_size):
    X, y, w0 = system("q2")
    run = solve(X, y, PNorm(1.5), w0, lr=0.005, batch_size=batch_size)
    assert run.converged
    assert distance(run.w, project(X, y, PNorm(1.5), w0).w) < 1e-8
    for lr in (1.0, 1e300):
        blown = solve(X, y, PNorm(1.5), w0, lr=lr, batch_size=batch_size)
        assert (blown.status, blown.converged, np.isfinite(blown.w).all()) == ("diverged", False, True)


@pytest.mark.parametrize(("loss", "penalty"), [("huber", cp.huber), ("quartic", lambda r: cp.power(r, 4))])
def test_an_inconsistent_system_gets_the_least_of_its_own_loss(loss, penalty):
    X, y, _ = system("q2", samples=40, weights=4)
    y = y + 5 * np.random.default_rng(1).standard_t(2, 40)
    cp.Problem(cp.Minimize(cp.sum(penalty(y - X @ (w := cp.Variable(4)))))).solve(cp.CLARABEL)
    run = solve(X, y, PNorm(3), loss=loss)
    assert run.status == "inconsistent"
    assert distance(run.w, w.value) < 1e-4


@pytest.mark.parametrize("shape", [(8, 24), (30, 5)])
@pytest.mark.parametrize(
    "steps", [{}, {"batch_size": 1}, {"gradual": True}, {"lr": 0.01}, {"lr": 0.01, "batch_size": 1}]
)
def test_regularizer_mirror_descent_reaches_the_ridge_solution(shape, steps):
    X, y, _ = system("q2", *shape)
    y = y + np.random.default_rng(1).standard_normal(len(y))
    run = solve(X, y, PNorm(2), regularization=0.2, **steps)
    assert run.converged
    assert distance(run.w, np.linalg.solve(X.T @ X + np.eye(shape[1]) / 0.2, X.T @ y)) < 1e-8


@pytest.mark.parametrize("weight", [1e-6, 1, 1e6])
def test_ridge_on_spectra(weight):
    X, y = spectra()
    left, values, right = np.linalg.svd(X, full_matrices=False)
    run = solve(X, y, PNorm(2), regularization=weight)
    assert run.converged
    assert distance(run.w, y @ left * values / (values**2 + 1 / weight) @ right) < 1e-6


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_regularized_limit_is_cvxpys_minimum(name):
    X, y, w0 = system(name)
    objective, constraints = bregman(name, w := cp.Variable(24), w0)
    cp.Problem(cp.Minimize(objective + 0.3 * cp.sum_squares(X @ w - y) / 2), constraints).solve(cp.CLARABEL)
    run = solve(X, y, POTENTIALS[name], w0, regularization=0.3)
    assert run.converged
    assert distance(run.w, w.value) < 1e-3


def test_a_gradual_path_passes_the_best_ridge_fit():
    random = np.random.default_rng(0)
    X, planted = random.standard_normal((50, 60)) / np.arange(1, 61), random.standard_normal(60)
    y = X @ planted + 0.3 * random.standard_normal(50)

    def risk(w):
        return np.sum(((w - planted) / np.arange(1, 61)) ** 2)

    ridge = min(risk(np.linalg.solve(X.T @ X + alpha * np.eye(60), X.T @ y)) for alpha in np.logspace(-3, 3, 50))
    risks = [risk(w) for w in solve(X, y, PNorm(2), record=True, gradual=True).path.weights]
    assert min(risks) < 1.25 * ridge < risks[-1] / 2


def test_a_callback_stops_the_run_at_an_iterate_that_can_be_had_again():
    X, y, _ = system("q3")
    seen = {}
    run = solve(X, y, PNorm(3), callback=lambda iteration, w: seen.update({iteration: w}) or iteration == 4)
    assert (list(seen), run.status) == ([1, 2, 3, 4], "stopped short")
    assert run.w.tolist() == seen[4].tolist() == solve(X, y, PNorm(3), max_iter=4).w.tolist()


@pytest.mark.parametrize("name", ["q1.1", "q10", "entropy"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"loss": "huber"}, {"regularization": 1}, {"max_iter": 3}])
def test_watching_changes_nothing(name, options):
    X, y, _ = Design(30).draw(20, seed=0)  # the entropy can't fit these
    unwatched = solve(X, y, POTENTIALS[name], **options)
    for watch in ({"record": True}, {"callback": lambda *_: None}):
        run = solve(X, y, POTENTIALS[name], **options, **watch)
        assert (run.w.tolist(), run.iterations, run.reason) == (
            unwatched.w.tolist(),
            unwatched.iterations,
            unwatched.reason,
        )


def test_a_long_record_is_thinned(monkeypatch):
    monkeypatch.setattr(steps, "_MOST_STEPS", 10)
    run = solve(*system("q2")[:2], PNorm(2), lr=1e-3, max_iter=50, record=True)
    assert run.path.iterations == [0, 8, 16, 24, 32, 40, 48, 50]
    assert run.path.weights[-1].tolist() == run.w.tolist()


@pytest.mark.parametrize("method", [project, solve])
def test_memory_stays_within_three_times_x(method):
    X, y, _ = Design(100_000, [60]).draw(60, seed=0)
    X[-1], y[-1] = X[0], y[0]  # a dependent row takes the costlier factorization
    tracemalloc.start()
    try:
        assert method(X, y, PNorm(3)).converged
        assert tracemalloc.get_traced_memory()[1] < 2 * X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "hinge"},
        {"lr": 0},
        {"lr": np.nan},
        {"decay": 0.5},
        {"decay": 2, "lr": 1},
        {"batch_size": 0},
        {"max_iter": 0},
        {"tol": -1},
        {"record": -1},
        {"regularization": 0},
        {"regularization": 1, "loss": "huber"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        solve([[1.0]], [1.0], PNorm(2), **options)
