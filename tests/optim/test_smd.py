import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from references import feed, mirror_descent, relative_error, through_a_file
from torch import nn

from mirrorlab import SMD, PNorm, Potential

QS = [1.01, 1.1, 1.5, 3, 10, 20]
OPTIONS = [{}, {"momentum": 0.9}, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}]
# Eager on the CPU, fused on the CPU, and CUDA's default.
BACK_ENDS = [
    pytest.param("cpu", False, id="eager"),
    pytest.param("cpu", True, id="fused", marks=pytest.mark.slow),
    pytest.param("cuda", None, id="cuda", marks=pytest.mark.gpu),
]


def problem(q, seed=0, size=200):
    """Weights of the usual size, and a rate that moves them by a few per cent a step."""
    random = np.random.default_rng(seed)
    w = random.normal(0, 0.01, size).astype(np.float32)
    return w, random.normal(size=(20, size)).astype(np.float32), 0.03 * (q - 1) * 0.01 ** (q - 1)


def parameter(values, **kind):
    return nn.Parameter(torch.tensor(values, **kind))


@pytest.mark.parametrize("options", [*OPTIONS, {"momentum": 0.5, "dampening": 0.3}, {"maximize": True}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_q_2_is_sgd_bit_for_bit(options, dtype):
    w, gradients, _ = problem(2)
    ours = SMD([parameter(w, dtype=dtype)], 0.1, PNorm(2), **options)
    theirs = torch.optim.SGD([parameter(w, dtype=dtype)], 0.1, **options)
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9) for optimizer in (ours, theirs)]
    for gradient in gradients:
        assert torch.equal(feed(ours, [gradient]), feed(theirs, [gradient]))
        for scheduler in schedulers:
            scheduler.step()


@pytest.mark.parametrize(("device", "fused"), BACK_ENDS)
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("q", [*QS, 2])
def test_matches_a_float64_loop(q, options, device, fused):
    w, gradients, lr = problem(q)
    optimizer = SMD([parameter(w, device=device)], lr, PNorm(q), fused=fused, **options)
    assert relative_error(feed(optimizer, gradients), mirror_descent(w, gradients, q, lr, **options)) < 1e-5


@given(st.floats(1.01, 20), st.integers(0, 1000), st.sampled_from(OPTIONS))
def test_float64_is_exact_for_any_q(q, seed, options):
    w, gradients, lr = problem(q, seed, size=10)
    optimizer = SMD([parameter(w, dtype=torch.float64)], lr, PNorm(q), **options)
    assert relative_error(feed(optimizer, gradients), mirror_descent(w, gradients, q, lr, **options)) < 1e-11


def test_a_large_tensor_taken_in_pieces():
    w, gradients, lr = problem(3, size=(600_000))
    w, gradients = w.reshape(100, 60, 10, 10), gradients[:3].reshape(3, 100, 60, 10, 10)
    p = nn.Parameter(torch.tensor(w).to(memory_format=torch.channels_last))
    found = feed(SMD([p], lr, PNorm(3), momentum=0.9), gradients)
    assert relative_error(found, mirror_descent(w, gradients, 3, lr, 0.9)) < 1e-5


@pytest.mark.parametrize(("device", "fused"), BACK_ENDS)
@pytest.mark.parametrize("q", QS)
def test_no_weight_is_zeroed_by_underflow(q, device, fused):
    w = np.float32(np.geomspace(1e-30, 1, 200))
    optimizer = SMD([parameter(w, device=device)], 0.1, PNorm(q), fused=fused)
    assert np.array_equal(feed(optimizer, np.zeros((3, 200))).cpu(), w)


@pytest.mark.parametrize(("device", "fused"), BACK_ENDS)
def test_weight_decay_zeroes_no_weight_whose_dual_is_subnormal(device, fused):
    w = np.float32(np.geomspace(1e-6, 1e-3, 200))
    optimizer = SMD([parameter(w, device=device)], 0.1, PNorm(10), weight_decay=0.1, fused=fused)
    np.testing.assert_allclose(feed(optimizer, np.zeros((3, 200))).cpu(), w * 0.99 ** (3 / 9), rtol=0.01)


def test_tiny_steps_move_tiny_weights_at_q_20():
    w, gradients = np.float32([1e-4, -1e-4]), [[1.0, 1.0]] * 3
    found = feed(SMD([parameter(w)], 1e-77, PNorm(20)), gradients)
    assert relative_error(found, mirror_descent(w, gradients, 20, 1e-77)) < 1e-6


def test_a_weight_passes_through_zero_at_q_near_1():
    """It underflows for many steps on the way, and only the stored dual knows how far it has come."""
    gradients = [[1.0]] * 190
    found = feed(SMD([parameter([0.5])], 0.01, PNorm(1.01)), gradients)
    assert found < 0
    assert relative_error(found, mirror_descent([0.5], gradients, 1.01, 0.01)) < 1e-6


def test_bfloat16_weights_gather_steps_below_their_resolution():
    found = feed(SMD([parameter([1.0], dtype=torch.bfloat16)], 1e-3, PNorm(3)), [[1.0]] * 750)
    assert found.item() == 0.5


@pytest.mark.parametrize(("device", "fused"), BACK_ENDS)
@pytest.mark.parametrize("q", [1.1, 10])
def test_outside_edits_are_kept(q, device, fused):
    w, gradients, lr = problem(q)
    p = parameter(w, device=device)
    optimizer = SMD([p], lr, PNorm(q), fused=fused)
    feed(optimizer, gradients[:5])
    edited = p.data.clamp_(-0.005, 0.005).cpu().numpy().copy()
    assert relative_error(feed(optimizer, gradients[5:]), mirror_descent(edited, gradients[5:], q, lr)) < 1e-5


def test_replacing_the_potential_goes_on_from_the_weights():
    w, gradients, lr = problem(3)
    optimizer = SMD([parameter(w)], lr, PNorm(3))
    halfway = feed(optimizer, gradients).numpy().copy()
    optimizer.param_groups[0]["potential"] = PNorm(1.5)
    assert relative_error(feed(optimizer, gradients), mirror_descent(halfway, gradients, 1.5, lr)) < 1e-5


@pytest.mark.parametrize(("device", "fused"), BACK_ENDS)
@pytest.mark.parametrize("q", [1.1, 3, 10])
@pytest.mark.parametrize("shrink", [1, 1e-4, 0])
def test_scaled_matches_a_float64_loop(q, shrink, device, fused):
    w, gradients, _ = problem(q)
    w *= 20 * shrink
    scale = (0.1 if shrink < 1 else np.sqrt(np.mean(np.float64(w) ** 2))) * (q - 1) ** (1 / (q - 2))
    optimizer = SMD([parameter(w, device=device)], 3e-4, PNorm(q), momentum=0.9, fused=fused, scaled=True)
    expected = mirror_descent(w, gradients, q, 3e-4, 0.9, scale=scale)
    assert relative_error(feed(optimizer, gradients), expected) < 1e-5
    assert optimizer.state_dict()["state"][0]["scale"].item() == pytest.approx(scale)


@pytest.mark.parametrize("q", [1.1, 1.5, 2, 3, 5, 10])
def test_the_default_rate_trains_a_scaled_network(q, digits):
    torch.manual_seed(0)
    inputs, labels = (
        torch.tensor((digits.train_images - digits.mean) / digits.deviation).float().flatten(1),
        torch.tensor(digits.train_labels),
    )
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = SMD(model.parameters(), potential=PNorm(q), momentum=0.9, scaled=True)
    for _ in range(15):
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()
    assert (model(inputs).argmax(1) == labels).float().mean() > 0.95


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("q", [1.01, 2, 3, 20])
def test_saved_state_resumes_bit_for_bit(q, scaled):
    w, gradients, lr = problem(q)
    first = SMD([parameter(w)], 1e-4 if scaled else lr, PNorm(q), momentum=0.9, scaled=scaled)
    second = SMD([nn.Parameter(feed(first, gradients[:10]).clone())], lr=1.0)
    second.load_state_dict(through_a_file(first.state_dict()))
    third = copy.deepcopy(first)
    expected = feed(first, gradients[10:])
    assert torch.equal(feed(second, gradients[10:]), expected)
    assert torch.equal(feed(third, gradients[10:]), expected)


def test_state_of_format_1_loads():
    group = {"lr": 0.5, "potential": {"name": "PNorm", "q": 3.0}, "momentum": 0.5, "scaled": True, "format": 1}
    state = {"dual": torch.tensor([2.0]), "written": torch.tensor([2.0]), "momentum_buffer": torch.tensor([4.0])}
    optimizer = SMD([parameter([2.0])])
    saved = {"state": {0: {**state, "scale": torch.tensor(2.0)}}, "param_groups": [{**group, "params": [0]}]}
    optimizer.load_state_dict(saved)
    assert feed(optimizer, [[1.0]]).item() == pytest.approx(1.0)  # z = 2 − 0.5·3, and w = 2·√(z/2)
    saved["param_groups"][0]["format"] = 4
    with pytest.raises(ValueError, match="formats 1 to 3, got 4"):
        optimizer.load_state_dict(saved)


def test_takes_over_from_sgd():
    w, gradients, _ = problem(2)
    sgd = torch.optim.SGD([parameter(w)], 0.1, momentum=0.9)
    ours = SMD([nn.Parameter(feed(sgd, gradients).clone())])
    ours.load_state_dict(sgd.state_dict())
    assert torch.equal(feed(ours, gradients), feed(sgd, gradients))


def test_groups_closure_missing_and_sparse_gradients():
    a, unused, table = (
        parameter([2.0]),
        parameter([3.0]),
        nn.Embedding.from_pretrained(torch.ones(2, 2), False, sparse=True),
    )
    optimizer = SMD([{"params": [a, unused]}, {"params": table.parameters(), "potential": PNorm(1.5)}], 0.5, PNorm(3))

    def closure():
        loss = 6 * a.sum() + table(torch.tensor([0])).sum()
        loss.backward()
        return loss

    assert optimizer.step(closure).item() == 14
    assert [a.item(), unused.item(), a.grad.item()] == [1, 3, 6]
    assert table.weight.tolist() == [[0.25, 0.25], [1, 1]]


class Coupled(Potential):
    H = torch.tensor([[2.0, 1.0], [1.0, 2.0]])

    def value(self, w):
        return w @ self.H @ w / 2

    def mirror(self, w):
        return self.H @ w

    def inverse(self, z):
        return torch.linalg.solve(self.H, z)


def test_a_users_potential_need_not_be_separable():
    p = parameter([1.0, 1.0])
    optimizer = SMD([p], 1.0, Coupled())
    assert feed(optimizer, [[3.0, 0.0]]).tolist() == pytest.approx([-1, 2])
    p.data[0] = 0
    assert feed(optimizer, [[3.0, 0.0]]).tolist() == pytest.approx([-2, 3])
    with pytest.raises(ValueError, match="Coupled"):
        SMD([p]).load_state_dict(through_a_file(optimizer.state_dict()))


@pytest.mark.parametrize("q", [1.5, 3])
def test_reaches_the_fit_that_the_theorem_names(q):
    """Its conditions: Xw = y, and z − z₀ lies in the row space of X."""
    torch.manual_seed(0)
    X, y, w = torch.randn(3, 10).double(), torch.randn(3).double(), nn.Parameter(torch.randn(10).double())
    start, optimizer = w.detach().clone(), SMD([w], 0.005, PNorm(q), momentum=0.5)
    for _ in range(2000):
        optimizer.zero_grad()
        (X @ w - y).square().sum().backward()
        optimizer.step()
    moved = w.sign() * w.abs() ** (q - 1) - start.sign() * start.abs() ** (q - 1)
    assert (X @ w - y).norm() < 1e-9
    assert (moved - torch.linalg.pinv(X) @ X @ moved).norm() < 1e-9


@pytest.mark.slow
def test_one_compile_serves_every_q_rate_and_momentum():
    w, gradients, lr = problem(3, size=7)
    feed(SMD([parameter(w)], lr, PNorm(3), momentum=0.9, fused=True), gradients[:1])
    with torch.compiler.set_stance("fail_on_recompile"):
        for q in (1.1, 10):
            lr = problem(q)[2]
            found = feed(SMD([parameter(w)], lr, PNorm(q), momentum=0.5, fused=True), gradients)
            assert relative_error(found, mirror_descent(w, gradients, q, lr, 0.5)) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": -1}, "lr .* got -1"),
        ({"lr": float("nan")}, "lr .* got nan"),
        ({"momentum": -0.1}, "momentum .* got -0.1"),
        ({"weight_decay": -2}, "weight_decay .* got -2"),
        ({"nesterov": True}, "nesterov needs momentum"),
        ({"potential": 3}, "PNorm.* got 3"),
    ],
)
def test_bad_arguments_are_quoted(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SMD([parameter([1.0])], **options)
    with pytest.raises((ValueError, TypeError), match=message):
        SMD([{"params": [parameter([1.0])], **options}])
