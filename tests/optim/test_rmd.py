"""RMD against the ridge solution and a plain loop."""

import doctest
import io
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch.nn.functional import cross_entropy, huber_loss, l1_loss, mse_loss

from mirrorlab import SMD, PNorm
from mirrorlab.errors import InputError
from mirrorlab.optim import rmd as regularized
from mirrorlab.optim.rmd import RMD

SAMPLES, WEIGHTS = 8, 12
EVERY = torch.arange(SAMPLES)


def problem(*outputs, seed=0):
    random = torch.Generator().manual_seed(seed)
    X = torch.randn(SAMPLES, WEIGHTS, generator=random, dtype=torch.float64) / WEIGHTS**0.5
    y = torch.randn(SAMPLES, *outputs, generator=random, dtype=torch.float64)
    return X, y, torch.zeros(WEIGHTS, *outputs, dtype=torch.float64, requires_grad=True)


def ridge(X, y, loss_weight):
    return torch.linalg.solve(X.T @ X + torch.eye(WEIGHTS, dtype=X.dtype) / loss_weight, X.T @ y)


def distance(w, exact):
    return float((w.detach() - exact).norm() / exact.norm())


def train(rmd, measure, epochs, batch_size=3, scheduler=None):
    for _ in range(epochs):
        for batch in EVERY.split(batch_size):
            rmd.optimizer.zero_grad()
            rmd(measure(batch), batch).backward()
            rmd.optimizer.step()
        if scheduler:
            scheduler.step()


def test_the_example_in_the_docstring():
    assert doctest.testmod(regularized) == (0, 5)


@pytest.mark.parametrize("loss_weight", [1e-4, 0.3, 3])
@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_signed_residuals_reach_ridge(loss_weight, batch_size):
    X, y, w = problem()
    rmd = RMD(SMD([w], lr=0.5 * batch_size), SAMPLES, loss_weight, signed=True)
    train(rmd, lambda i: X[i] @ w - y[i], 150, batch_size)
    assert distance(w, ridge(X, y, loss_weight)) < 1e-9
    torch.testing.assert_close(rmd.slacks, X @ w.detach() - y)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.95),
        lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=300),
    ],
)
def test_momentum_and_schedulers_leave_the_limit_of_several_outputs_alone(schedule):
    X, y, w = problem(2)
    optimizer = SMD([w], lr=1.0, momentum=0.8, nesterov=True)
    rmd = RMD(optimizer, (SAMPLES, 2), 2.0, signed=True)
    train(rmd, lambda i: X[i] @ w - y[i], 300, scheduler=schedule(optimizer))
    assert distance(w, ridge(X, y, 2.0)) < 1e-9


def test_another_potential_and_start_minimize_the_stated_objective():
    X, y, w = problem()
    w.data += 0.5
    rmd = RMD(SMD([w], lr=0.5, potential=PNorm(1.5)), SAMPLES, 2.0, signed=True)
    train(rmd, lambda i: X[i] @ w - y[i], 300)

    def objective(v):
        return np.sum(np.abs(v) ** 1.5 / 1.5 - 0.5**0.5 * v) + np.sum((X.numpy() @ v - y.numpy()) ** 2)

    assert distance(w, torch.from_numpy(minimize(objective, np.ones(WEIGHTS), jac="3-point", tol=1e-10).x)) < 1e-5


@pytest.mark.parametrize(
    "loss",
    [
        lambda guess, y: (guess - y) ** 2 / 2,
        lambda guess, y: 0.5 * (y - guess) * (y - guess),
        lambda guess, y: mse_loss(guess, y, reduction="none") / 2,
        lambda guess, y: (guess - y)[:, None].square().sum(1) / 2,
        lambda guess, y: (guess - y).abs() ** 2 / 2,
        lambda guess, y: (guess - y)[:, None].norm(dim=1).square() / 2,
        lambda guess, y: (1 + y.abs()) * (guess - y) * (guess - y) / (2 + 2 * y.abs()),
    ],
)
def test_a_squared_error_that_is_given_unsigned_reaches_ridge_under_momentum(loss):
    X, y, w = problem()
    rmd = RMD(SMD([w], lr=1.0, momentum=0.7), SAMPLES, 2.0, signed=False)
    train(rmd, lambda i: loss(X[i] @ w, y[i]), 200, SAMPLES)
    assert distance(w, ridge(X, y, 2.0)) < 1e-9
    torch.testing.assert_close(rmd.slacks, (X @ w.detach() - y).abs())


@given(st.integers(0, 99), st.sampled_from([1.5, 2, 3]), st.floats(0.01, 100), st.integers(1, SAMPLES))
def test_each_step_on_cross_entropy_is_that_of_a_plain_loop(seed, q, loss_weight, batch_size):
    X, scores, w = problem(3, seed=seed)
    labels = scores.argmax(1)
    w.data += 0.3
    rmd = RMD(SMD([w], lr=0.2, potential=PNorm(q)), SAMPLES, loss_weight, signed=False)
    train(rmd, lambda i: cross_entropy(X[i] @ w, labels[i], reduction="none"), 3, batch_size)

    z, slacks = np.full(w.shape, 0.3 ** (q - 1)), np.zeros(SAMPLES)
    for batch in 3 * EVERY.split(batch_size):
        v = np.sign(z) * np.abs(z) ** (1 / (q - 1))
        for i in batch.tolist():
            x, label = X[i].numpy(), int(labels[i])
            chances = np.exp(x @ v) / np.exp(x @ v).sum()
            root = np.sqrt(-2 * np.log(chances[label]))
            push = 0.2 * (root - slacks[i]) / (len(batch) + 0.2 / loss_weight)
            z -= push / root * np.outer(x, chances - np.eye(3)[label])
            slacks[i] += push / loss_weight
    np.testing.assert_allclose(w.detach(), np.sign(z) * np.abs(z) ** (1 / (q - 1)), rtol=1e-9)
    np.testing.assert_allclose(rmd.slacks, slacks, rtol=1e-9)


def test_a_loss_of_zero_moves_the_slack_alone_and_nan_is_not_hidden():
    w = torch.ones(1, requires_grad=True)
    rmd = RMD(SMD([w], lr=1.0), 1, 1.0, signed=False)
    rmd.parameter.data += 1
    rmd((w - 1) ** 2, [0]).backward()
    rmd.optimizer.step()
    assert (w.item(), rmd.slacks.item()) == (1, 0.5)
    assert rmd(w * torch.nan, [0]).isnan()


def test_accumulation_a_scaler_and_the_models_own_zero_grad_leave_the_limit_alone():
    X, y, w = problem()
    optimizer, scaler = SMD([w], lr=1.0), torch.amp.GradScaler("cpu")
    rmd = RMD(optimizer, SAMPLES, 1.0, signed=True)
    for _ in range(100):
        w.grad = None
        for batch in EVERY.split(4):
            scaler.scale(rmd(X[batch] @ w - y[batch], batch)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert distance(w, ridge(X, y, 1.0)) < 1e-9


def test_a_rate_set_by_hand_on_the_weights_alone_leaves_the_limit_alone():
    X, y, w = problem()
    rmd = RMD(SMD([w], lr=0.1), SAMPLES, 1.0, signed=True)
    rmd.optimizer.param_groups[0].update(lr=1.0, momentum=0.5)
    train(rmd, lambda i: X[i] @ w - y[i], 150)
    assert distance(w, ridge(X, y, 1.0)) < 1e-9


def test_training_goes_on_after_a_scaler_skips_an_overflow():
    X, y, w = problem()
    optimizer, scaler = SMD([w], lr=2.0), torch.amp.GradScaler("cpu")
    rmd = RMD(optimizer, SAMPLES, 1.0, signed=True)
    for step in range(150):
        w.grad = None
        scaler.scale(rmd((X @ w - y) * (torch.inf if step == 3 else 1), EVERY)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert distance(w, ridge(X, y, 1.0)) < 1e-9


def test_the_caller_must_say_whether_residuals_or_losses_come():
    with pytest.raises(TypeError, match="signed"):
        RMD(SMD([torch.ones(1, requires_grad=True)]), 1, 1.0)


def test_slacks_take_the_first_groups_rate_but_not_its_decay_or_narrow_type():
    group = {"params": [torch.ones(2, dtype=torch.bfloat16, requires_grad=True)], "lr": 0.25, "momentum": 0.5}
    rmd = RMD(SMD([group], potential=PNorm(3), weight_decay=0.1, scaled=True), 1, 1.0, signed=False)
    own = rmd.optimizer.param_groups[-1]
    assert (own["lr"], own["momentum"], own["weight_decay"], rmd.slacks.dtype) == (0.25, 0.5, 0, torch.float32)


def test_a_saved_run_resumes_bit_for_bit():
    X, y, _ = problem()

    def build(loss_weight):
        w = torch.full((WEIGHTS,), 0.1, dtype=torch.float64, requires_grad=True)
        rmd = RMD(SMD([w], lr=0.1, potential=PNorm(3), momentum=0.5), SAMPLES, loss_weight, signed=False)
        return w, rmd, lambda: train(rmd, lambda i: (X[i] @ w - y[i]) ** 2, 3)

    w, rmd, go_on = build(2.0)
    go_on()
    torch.save([w, rmd.optimizer.state_dict(), rmd.state_dict()], file := io.BytesIO())
    go_on()
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    other_w, other, resume = build(7.0)
    other_w.data.copy_(saved[0])
    other.optimizer.load_state_dict(saved[1])
    other.load_state_dict(saved[2])
    resume()
    assert torch.equal(w, other_w)
    assert torch.equal(rmd.slacks, other.slacks)


def scheduled(optimizer):
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return optimizer


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda w, rmd: RMD(torch.optim.Adam([w]), 3, 1.0, signed=False), "must be a mirrorlab.SMD, got 'Adam'"),
        (lambda w, rmd: RMD(SMD([w]), 0, 1.0, signed=False), "samples must be at least 1"),
        (lambda w, rmd: RMD(SMD([w]), 3, 0.0, signed=False), "loss_weight must be finite and above 0"),
        (lambda w, rmd: RMD(SMD([w], maximize=True), 3, 1.0, signed=False), "maximize"),
        (lambda w, rmd: RMD(scheduled(SMD([w])), 3, 1.0, signed=False), "before the scheduler"),
        (lambda w, rmd: rmd(w.mean(), [0, 1]), "no reduction"),
        (lambda w, rmd: rmd(w[:, None], [0, 1]), r"got \(2, 1\)"),
        (lambda w, rmd: rmd(w, [0, 3]), "from 0 to 2, got 3"),
        (lambda w, rmd: rmd(w, [-1, 0]), "from 0 to 2, got -1"),
        (lambda w, rmd: rmd(w, [True, False]), "type of indices"),
        (lambda w, rmd: rmd(w[:0], []), "shape of indices"),
        (lambda w, rmd: rmd(-w, [0, 1]), "signed=True"),
        (lambda w, rmd: rmd(l1_loss(w, torch.zeros(2), reduction="none"), [0, 1]), "not squared.*Abs"),
        (lambda w, rmd: rmd(huber_loss(w, torch.zeros(2), reduction="none"), [0, 1]), "not squared.*Huber"),
        (lambda w, rmd: rmd(w.outer(w).square().mean(1), [0, 1]), "several outputs"),
        (lambda w, rmd: rmd.load_state_dict({**rmd.state_dict(), "format": 2}), "must be 1, got 2"),
        (lambda w, rmd: rmd.load_state_dict(RMD(SMD([w]), 1, 1.0, signed=False).state_dict()), "samples must be"),
        (lambda w, rmd: rmd.load_state_dict(RMD(SMD([w]), 3, 1.0, signed=True).state_dict()), "signed must be True"),
    ],
)
def test_misuse_is_named(misuse, message):
    w = torch.ones(2, requires_grad=True)
    with pytest.raises(InputError, match=message):
        misuse(w, RMD(SMD([w]), 3, 1.0, signed=False))


def one_process(rank, folder):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    X, y, _ = problem()
    layer = torch.nn.Linear(WEIGHTS, 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(layer.weight)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    rmd = RMD(SMD(model.parameters(), lr=2.0), SAMPLES, 1.0, signed=True)
    for step in range(100):
        batch = EVERY.roll(step)[rank::2]
        rmd.optimizer.zero_grad()
        rmd(model(X[batch])[:, 0] - y[batch], batch).backward()
        rmd.optimizer.step()
    torch.distributed.destroy_process_group()
    assert distance(layer.weight[0], ridge(X, y, 1.0)) < 1e-9


@pytest.mark.slow
def test_two_processes_reach_ridge(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    from conftest import shell  # here, as the subprocess runs this file without it

    shell(sys.executable, __file__, tmp_path, cwd=tmp_path)


if __name__ == "__main__":
    torch.multiprocessing.spawn(one_process, (sys.argv[1],), nprocs=2)
