"""Each check of a theorem passes on the real thing, and fails when the run is broken on purpose."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shipped_studies import drawn_section, settings_of, stored_result, verdicts

from mirrorlab import SMD, ElasticNet, Entropy, Hypentropy, PNorm, Potential, Quadratic
from mirrorlab.errors import InputError
from mirrorlab.linear import solve
from mirrorlab.linear.theorems import (
    IDENTITY_TOLERANCE,
    Trajectory,
    exact_limit,
    identity_errors,
    into_domain,
    step_bound,
)
from mirrorlab.studies.theorems import convergence, identity

FAMILIES = [PNorm(1.1), PNorm(10), Hypentropy(0.1), Entropy(), Entropy(True), ElasticNet(1), Quadratic(condition=10)]
SMALL = {"weights": 30, "samples": 5, "identity_steps": 20, "rate_factors": [0.5, 3.0], "epochs": 200}


class WrongMirror(Potential):
    """`inverse` undoes `mirror`, so it trains without complaint. But `mirror` is not the gradient of `value`."""

    separable = True

    def value(self, w):
        return PNorm(3).value(w)

    def mirror(self, w):
        return PNorm(2.99).mirror(w)

    def inverse(self, z):
        return PNorm(2.99).inverse(z)


def trajectories(psi):
    return identity.linear_trajectory(psi, "huber", 30, 0), identity.network_trajectory(psi, 30, 0)


def errors(psi, run, reference):
    each, summed = identity_errors(psi, run, reference)
    return np.array([each.max(), summed])


def test_the_identity_on_a_step_worked_by_hand():
    # ψ = w²/2 and L = (w − 2)²/2 at η = 1/2 take 0 to 1. With the reference at 2, the two sides are 2 + 0 and
    # 1/2 + 1/2 + 1. A step to 3/2 makes the second 1/8 + 5/8 + 1, which is 1/4 short in terms that total 15/4.
    for end, error in ((1.0, 0), (1.5, 1 / 15)):
        points = torch.tensor([[0.0], [end]], dtype=torch.float64)
        run = Trajectory(points, points, [lambda w: (w - 2).square().sum() / 2], [0.5])
        assert errors(PNorm(2), run, points.new_tensor([2.0])) == pytest.approx(error)


@given(st.sampled_from(FAMILIES), st.sampled_from(list(identity.LOSSES)), st.integers(0, 999))
def test_the_identity_holds_for_any_reference(psi, loss, seed):
    reference = torch.from_numpy(into_domain(psi, np.random.default_rng([seed, 2]).standard_normal(40)))
    for run, _ in (identity.linear_trajectory(psi, loss, 8, seed), identity.network_trajectory(psi, 8, seed)):
        assert errors(psi, run, reference).max() < IDENTITY_TOLERANCE


def test_a_wrong_mirror_map_breaks_the_identity():
    for run, reference in trajectories(WrongMirror()):
        assert errors(WrongMirror(), run, reference).min() > 1000 * IDENTITY_TOLERANCE


@pytest.mark.parametrize("psi", FAMILIES, ids=repr)
def test_a_rate_that_is_off_by_a_thousandth_breaks_the_identity(psi):
    for run, reference in trajectories(psi):
        wrong = run._replace(rates=[1.001 * rate for rate in run.rates])
        assert errors(psi, wrong, reference).min() > 100 * IDENTITY_TOLERANCE


def test_a_wrong_start_breaks_the_first_step_alone():
    for run, reference in trajectories(PNorm(3)):
        run.weights[0] *= 1.01
        each, summed = identity_errors(PNorm(3), run, reference)
        assert each[1:].max() < IDENTITY_TOLERANCE < 1e-4 < min(each[0], summed)


def test_the_elastic_nets_zeros_need_the_stored_dual():
    psi = ElasticNet(1)
    run, reference = identity.linear_trajectory(psi, "squared", 100, 0)
    assert (run.weights == 0).any()
    assert errors(psi, run, reference).max() < IDENTITY_TOLERANCE
    assert errors(psi, run._replace(duals=psi.mirror(run.weights)), reference).min() > 1e-5


def test_the_exact_limit_is_the_closed_form_or_nan():
    X, (start, planted) = np.random.default_rng(0).random((3, 7)), np.random.default_rng(1).random((2, 7))
    nearest = start + np.linalg.pinv(X) @ X @ (planted - start)
    np.testing.assert_allclose(exact_limit(X, X @ planted, PNorm(2), start), nearest)
    assert np.isnan(exact_limit(X, -X @ planted, Entropy())).all()


def test_the_step_bound_in_closed_form():
    X = np.array([[3.0, 0.0], [1.0, 2.0]])
    assert step_bound(X, PNorm(2), np.zeros((1, 2))) == pytest.approx(1 / 9)
    assert step_bound(X, Quadratic([9.0, 1.0]), np.zeros((1, 2))) == pytest.approx(1 / (1 / 9 + 4))
    assert step_bound(X, Entropy(), np.log([[1.0, 5.0], [2.0, 1.0]])) == pytest.approx(1 / 22)
    assert step_bound(X, Entropy(True), np.zeros((1, 2))) == pytest.approx(4 / 9)
    assert step_bound(X, PNorm(3), np.array([[1.0, 1.0], [4.0, 4.0]])) == pytest.approx(2 / 9)
    assert step_bound(X, PNorm(3), np.array([[1.0, 1.0], [4.0, -4.0]])) == 0


def test_the_euclidean_iteration_converges_beyond_the_bound_up_to_twice_it():
    sweep = convergence.sweep_rates(PNorm(2), [0.9, 1.9, 2.1], 500, near=False, seed=0)
    assert sweep.bound == pytest.approx(1)
    outcomes = [(run.within, run.status) for run in sweep.runs]
    assert outcomes == [(True, "fitted"), (False, "fitted"), (False, "diverged")]


def test_a_shortened_sweep_ends_at_the_same_first_failure():
    factors = [0.9, 1.9, 2.1, 4.0]
    whole, short = (convergence.sweep_rates(PNorm(2), factors, 500, False, 0, whole).runs for whole in (True, False))
    assert [run.status for run in short] == [run.status for run in whole[:3]] == ["fitted", "fitted", "diverged"]


def test_the_study_holds_for_every_family():
    names = ["l1", "linf", "hypentropy", "entropy", "simplex", "elastic_net", "quadratic"]
    result = stored_result("theorems", names, **SMALL)
    assert verdicts(result) == [True] * 7 + [False]  # a small start is not a zero start
    assert result.data.checked["l1"].small_start.distance > 0.5
    assert "7 of 7 hold" in drawn_section(result).finding


def test_the_study_sees_a_solver_that_takes_a_wrong_start(monkeypatch):
    def shifted(X, y, psi, w0, **options):
        return solve(X, y, psi, 0.001 + (np.zeros(X.shape[1]) if w0 is None else w0), **options)

    for module in (identity, convergence):
        monkeypatch.setattr(module, "solve", shifted)
    result = stored_result("theorems", ["l2"], **SMALL)
    assert verdicts(result)[:7] == [True] * 4 + [False] * 3
    assert "4 of 7 hold" in drawn_section(result).finding


def test_the_study_sees_a_solver_and_an_optimizer_with_a_wrong_mirror_map(monkeypatch):
    for module in (identity, convergence):
        monkeypatch.setattr(module, "solve", lambda X, y, _, w0, **options: solve(X, y, PNorm(2.99), w0, **options))
    monkeypatch.setattr(identity, "SMD", lambda params, lr, _: SMD(params, lr, PNorm(2.99)))
    assert verdicts(stored_result("theorems", ["l3"], **SMALL))[:7] == [False] * 7


def test_the_study_sees_a_bound_that_is_too_generous(monkeypatch):
    monkeypatch.setattr(convergence, "step_bound", lambda *arguments: 2.5 * step_bound(*arguments))
    assert verdicts(stored_result("theorems", ["l2"], **SMALL | {"rate_factors": [0.9]}))[:7] == [True] * 6 + [False]


@pytest.mark.parametrize("change", [{"samples": 200}, {"epochs": 0}, {"rate_factors": [2.0, 1.0]}])
def test_bad_settings_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        settings_of("theorems", **change)
