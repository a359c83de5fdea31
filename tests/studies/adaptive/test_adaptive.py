import copy
import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from shipped_studies import drawn_section, failed, settings_of, stored_result

from mirrorlab.errors import InputError
from mirrorlab.findings import Kind
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.studies import adaptive as study
from mirrorlab.studies.adaptive.trials import Problems, StackedRuns, best_trial, newton, stochastic

RATES = {"sgd_rates": [2.0], "adagrad_rates": [0.3], "adam_rates": [0.03]}
SMALL = {"weights": 40, "samples": 8, "batch_size": 8, "steps": 600, "target_loss": 1e-6, **RATES}


def run(**changes):
    return stored_result("adaptive", **SMALL | changes)


def trials(result, optimizer, truth=0):
    wanted = (optimizer, study.TRUTHS[truth])
    return next(cell.trials for cell in result.data.cells if (cell.optimizer, cell.truth) == wanted)


@pytest.fixture(scope="module")
def small():
    return settings_of("adaptive", **SMALL), run(repeats=2)


def test_the_claims_hold_and_the_section_quotes_the_result(small):
    _, result = small
    assert all(claim.holds for claim in result.claims if claim.kind != Kind.EMPIRICAL)
    for claim in result.claims[-2:]:  # Newton and L-BFGS end where SGD does
        evidence = "Its test error is within 1% of SGD's in every seed, as both end at the least-norm fit."
        assert (claim.verdict, claim.evidence) == ("fails", evidence)
    assert [run.status for run in result.runs] == [FITTED] * 10
    finding = drawn_section(result).finding
    assert f"SGD's test error of {result.runs[0].metrics['test_error']:.2f} is " in finding
    assert "within 1% of Newton's and L-BFGS's" in finding


def test_the_finding_says_which_way_sgd_differs(small):
    result = copy.deepcopy(small[1])
    for truth, shift in enumerate((1, -0.01)):
        shifted = [replace(sgd, test_error=sgd.test_error + 5 * shift) for sgd in trials(result, "SGD", truth)]
        trials(result, "Adam", truth)[:] = shifted
    first, second = drawn_section(result).finding.split("When all")
    assert re.search("lower than [^,]*Adam's", first)
    assert re.search("higher than [^,]*Adam's", second)
    [claim] = [claim for claim in study._claims(result.data.cells, 1e-6) if " Adam " in claim.claim]
    assert (claim.holds, "even weights" in claim.evidence) == (True, True)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])
def test_a_batched_run_equals_one_made_alone_with_autograd(small, name):
    settings, result = small
    problem = study.draw(settings, [1])
    A, b, planted, w = problem.A[0], problem.b[0, 1], problem.planted[0, 1], torch.zeros(40).double().requires_grad_()
    optimizer, steps = getattr(torch.optim, name)([w], lr=RATES[f"{name.lower()}_rates"][0]), 0
    while (loss := (A @ w - b).square().mean() / 2) > 1e-6 * b.square().mean() / 2:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps += 1
    A, b, planted, w = (tensor.detach().numpy() for tensor in (A, b, planted, w))
    rows = np.random.default_rng(0).standard_normal((50_000, 40)) * problem.scales.numpy()
    trial = trials(result, name, truth=1)[1]
    assert trial.steps == steps
    assert trial.norm == pytest.approx(np.linalg.norm(w) / np.linalg.norm(np.linalg.lstsq(A, b)[0]), rel=1e-3)
    off = w - A.T @ np.linalg.lstsq(A.T, w)[0]
    assert trial.off_row_space == pytest.approx(np.linalg.norm(off) / np.linalg.norm(w), abs=1e-3)
    sampled = np.mean((rows @ (w - planted)) ** 2) / np.mean((rows @ planted) ** 2)
    assert trial.test_error == pytest.approx(sampled, rel=0.03)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.Adam])
def test_each_rate_of_a_stack_runs_as_it_does_alone(small, kind):
    problems, rates = study.draw(small[0], [0, 1]), [0.03, 0.3]
    stack, *alone = (StackedRuns(problems.A, problems.b, each, 1e-16) for each in (rates, rates[:1], rates[1:]))
    for runs in (stack, *alone):
        runs.follow(islice(stochastic(kind, 4, runs), 20))
    torch.testing.assert_close(stack.w, torch.cat([runs.w for runs in alone], 1))


def test_newtons_step_is_that_of_the_hessians_pseudo_inverse(small):
    [A], _, _, [[b, _]], _ = study.draw(small[0], [0])
    step = torch.linalg.pinv(A.T @ A, hermitian=True) @ (A.T @ b)
    [w] = newton(StackedRuns(A[None], b[None, None], [1.0], 1e-6))
    torch.testing.assert_close(w.flatten(), step)


@given(st.integers(0, 999), st.floats(-12, -0.1), st.floats(-0.99, 0.99))
def test_a_step_is_cut_at_its_first_point_with_the_target_loss(seed, exponent, miss):
    random, target = np.random.default_rng(seed), 10**exponent
    A, b = torch.from_numpy(random.standard_normal((3, 7))), torch.from_numpy(random.standard_normal(3))
    runs, fit = StackedRuns(A[None], b[None, None], [1.0], target), torch.linalg.pinv(A) @ b
    runs.follow([(1 + miss * target**0.5) * fit.view_as(runs.w)])
    torch.testing.assert_close(runs.stopped_w.flatten(), (1 - target**0.5) * fit, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_rate_is_chosen_on_validation_rows_and_not_by_the_test_error(sign):
    """One candidate errs on a feature that the validation rows lack, and the other errs less, on one that they have."""
    A, held_out, planted = torch.eye(3)[None, :1], torch.eye(3)[None, 1:2], torch.ones(1, 1, 3)
    problems = Problems(A, held_out, planted, planted @ A.mT, torch.ones(3))
    runs = StackedRuns(A, problems.b, [0.1, 0.2], 1e-6)
    runs.stopped_w[0, :, 0], runs.steps[0, :, 0] = torch.tensor([[1.0, 1, 9], [1, 2, 1]]), torch.tensor([sign > 0, 1])
    trial = best_trial(problems, runs, 0, 0)
    assert trial.rate == (0.1 if sign > 0 else 0.2)  # unless the first never reached the target


@pytest.mark.parametrize(
    ("changes", "index", "status"), [({"sgd_rates": [1e4]}, 0, DIVERGED), ({"adam_rates": [1e-6]}, 4, STOPPED_SHORT)]
)
def test_a_method_that_misses_the_target_is_named_and_not_compared(changes, index, status):
    result = run(**changes)
    assert (result.runs[index].status, result.runs[index].metrics) == (status, {})
    assert any("same training loss" in claim for claim in failed(result))
    assert status in drawn_section(result).finding


def test_keeping_the_whole_last_step_fails_the_equal_loss_claim(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "lerp", lambda self, *_: self)
    claim, *ties = failed(run())
    assert ties == [f"On least squares, {name} can generalize worse than SGD" for name in ("Newton", "L-BFGS")]
    assert "same training loss" in claim


def test_rescaling_the_gradient_fails_each_row_space_claim(monkeypatch):
    monkeypatch.setattr(study, "SGD", torch.optim.Adagrad)
    for method in ("newton", "lbfgs"):
        monkeypatch.setattr(study, method, lambda runs: stochastic(torch.optim.Adagrad, 8, runs))
    claims = run(sgd_rates=[0.3]).claims
    assert claims[0].holds
    assert [(claim.holds, claim.measured > 0.1) for claim in claims[1:4]] == [(False, True)] * 3


@pytest.mark.parametrize("change", [{"samples": 200}, {"target_loss": 0}, {"adam_rates": []}, {"batch_size": 999}])
def test_bad_settings_are_refused(change):
    with pytest.raises(InputError, match=next(iter(change))):
        settings_of("adaptive", **change)
