"""All that surrounds an optimizer in a user's loop keeps working."""

import copy

import numpy as np
import pytest
import torch
from references import Cosh, feed, mirror_descent, relative_error, through_a_file
from torch import nn
from torch.optim import lr_scheduler

from mirrorlab import SMD, ElasticNet, Entropy, Hypentropy, PNorm, Quadratic

BACK_ENDS = [
    pytest.param(("cpu", False), id="eager"),
    pytest.param(("cpu", True), id="fused", marks=pytest.mark.slow),
    pytest.param(("cuda", None), id="cuda", marks=pytest.mark.gpu),
]
SIZE = 12
H = np.eye(SIZE) + 0.5
RAMP = np.linspace(1, 5, SIZE)
# Each potential, with its two maps in plain NumPy.
FAMILIES = {
    "q-norm": (PNorm(3), lambda w: w * abs(w), lambda z: np.sign(z) * abs(z) ** 0.5),
    "hypentropy": (Hypentropy(0.01), lambda w: np.arcsinh(w / 0.01), lambda z: 0.01 * np.sinh(z)),
    "entropy": (Entropy(), np.log, np.exp),
    "simplex": (Entropy(simplex=True), np.log, lambda z: np.exp(z) / np.exp(z).sum()),
    "elastic net": (ElasticNet(0.1), lambda w: w + 0.1 * np.sign(w), lambda z: np.sign(z) * (abs(z) - 0.1).clip(0)),
    "full H": (Quadratic(H), lambda w: H @ w, lambda z: np.linalg.solve(H, z)),
    "diagonal H": (Quadratic(RAMP), lambda w: RAMP * w, lambda z: z / RAMP),
    "ramp": (Quadratic(condition=5), lambda w: RAMP * w, lambda z: z / RAMP),
    "a user's own": (Cosh(), np.sinh, np.arcsinh),
}
DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def start(seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(SIZE))


def gradients(count=20):
    return np.random.default_rng(1).normal(size=(count, SIZE))


def weights(values, dtype=torch.float32, device="cpu"):
    return nn.Parameter(torch.tensor(values, dtype=dtype, device=device))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 120))


def train(model, optimizer, steps=3, after=lambda: None):
    inputs = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0)).to(next(model.parameters()).dtype)
    for _ in range(steps):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        after()
    return torch.cat([p.detach().flatten() for p in model.parameters()])


@pytest.mark.parametrize("back_end", [*BACK_ENDS, pytest.param(("cpu", None), id="laid out as for a GPU")])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_potential_follows_a_float64_loop_through_an_edit(family, back_end, monkeypatch):
    if back_end == ("cpu", None):
        monkeypatch.setattr("mirrorlab.optim.bucket.on_accelerator", lambda _: True)
    (psi, mirror, inverse), (device, fused) = FAMILIES[family], back_end
    p = weights(start(), device=device)
    optimizer, velocity = SMD([p], 0.02, psi, 0.9, True, 0.1, fused), 0
    for seed in (0, 1):
        p.data.copy_(torch.tensor(start(seed)))
        z = mirror(start(seed))
        for gradient in gradients():
            direction = gradient + 0.1 * z
            velocity = 0.9 * velocity + direction
            z = z - 0.02 * (direction + 0.9 * velocity)
        assert relative_error(feed(optimizer, gradients()), inverse(z)) < 1e-5


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("psi", [PNorm(1.1), PNorm(2), PNorm(10), *(psi for psi, *_ in FAMILIES.values())], ids=repr)
def test_a_zero_gradient_moves_nothing_and_state_resumes_bit_for_bit(psi, dtype):
    first = SMD([weights(start(), dtype)], 0.01, psi, 0.9)
    assert torch.equal(feed(first, np.zeros((3, SIZE))), weights(start(), dtype))
    half_idle = gradients() * (np.arange(SIZE) % 2)
    second = SMD([nn.Parameter(feed(first, half_idle).clone())], potential=psi)
    second.load_state_dict(through_a_file(first.state_dict()))
    third = copy.deepcopy(first)
    expected = feed(first, gradients())
    assert torch.equal(feed(second, gradients()), expected)
    assert torch.equal(feed(third, gradients()), expected)


@pytest.mark.parametrize("psi", [Hypentropy(0.3), Entropy(True), ElasticNet(0.2)], ids=repr)
def test_saved_state_brings_its_potential(psi):
    optimizer = SMD([weights(start())])
    optimizer.load_state_dict(through_a_file(SMD([weights(start())], potential=psi).state_dict()))
    assert optimizer.param_groups[0]["potential"] == psi


def test_state_of_another_model_or_optimizer_is_refused():
    first, other = SMD([weights(start())], potential=PNorm(3)), SMD([weights(start().reshape(3, 4))])
    feed(first, gradients(1))
    other.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match=r"shape \(12,\) can't serve weights of \(3, 4\)"):
        feed(other, [np.zeros((3, 4))])
    with pytest.raises(ValueError, match="neither SMD's nor SGD's"):
        first.load_state_dict(torch.optim.Adam([weights(start())]).state_dict())


@pytest.mark.slow
def test_a_callers_compile_leaves_the_step_alone():
    optimizer, graphs = SMD([weights(start())], 0.01, PNorm(3)), []
    optimizer.step = torch.compile(optimizer.step, backend=lambda graph, _: graphs.append(graph) or graph)
    assert relative_error(feed(optimizer, gradients()), mirror_descent(start(), gradients(), 3, 0.01)) < 1e-5
    assert not graphs


def test_state_for_another_h_is_refused():
    saved = SMD([weights(start())], potential=Quadratic(H)).state_dict()
    with pytest.raises(ValueError, match="Quadratic"):
        SMD([weights(start())], potential=Quadratic(2 * H)).load_state_dict(saved)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("q", [2, 10])
@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_steps_below_half_precision_add_up(q, dtype, back_end, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:  # which looks for edits at every step
        monkeypatch.setattr("mirrorlab.optim.bucket.on_accelerator", lambda _: True)
    optimizer = SMD([weights([1.0] * 3, dtype, back_end[0])], 2**-14, PNorm(q), fused=back_end[1])
    expected = torch.tensor((1 - 2**-4) ** (1 / (q - 1))).to(dtype)
    assert feed(optimizer, np.ones((1024, 3))).tolist() == [expected.item()] * 3


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("q", [1.1, 2, 10])
def test_state_is_one_copy_of_the_weights_plus_momentum(q, dtype):
    for momentum, copies in ((0, 1), (0.9, 2)):
        model = network().to(dtype)
        optimizer = SMD(model.parameters(), 1e-3, PNorm(q), momentum)
        for step in range(4):  # a changing set of gradients must leave no old buffer alive
            model[0].bias.requires_grad_(step % 2 == 0)
            count = train(model, optimizer, 1).numel()
        stores = [t.untyped_storage() for state in optimizer.state.values() for t in state.values()]
        assert sum({s.data_ptr(): s.nbytes() for s in stores}.values()) <= copies * count * max(dtype.itemsize, 4)


@pytest.mark.parametrize("size", [50, 300_000])
@pytest.mark.parametrize(
    "edit",
    [
        lambda p: p.data.clamp_(-0.5, 0.5),
        lambda p: p.data.copy_(p.data.flip(0)),
        lambda p: p.data.neg_(),
        lambda p: p.data[-1:].zero_(),
        lambda p: p.detach().numpy().__setitem__(7, 0.25),
        lambda p: setattr(p, "data", p.data * 2),
        lambda p: setattr(p, "data", p.data.double()),
    ],
)
def test_no_edit_is_overwritten(edit, size):
    random = np.random.default_rng(0)
    p, pushes = weights(random.normal(size=size)), random.normal(size=(2, size))
    optimizer = SMD([p], 0.01, PNorm(3))
    feed(optimizer, pushes)
    edit(p)
    edited = p.detach().clone()
    assert torch.equal(feed(optimizer, [np.zeros(size)]), edited)
    found, expected = feed(optimizer, pushes).double().numpy(), mirror_descent(edited, pushes, 3, 0.01)
    np.testing.assert_allclose(found * abs(found), expected * abs(expected), atol=1e-4)


def test_loaded_and_pruned_weights_are_kept():
    from torch.nn.utils import prune

    model, fresh = network(), network()
    optimizer = SMD(model.parameters(), 0.01, PNorm(1.5))
    train(model, optimizer)
    model.load_state_dict(fresh.state_dict())
    for each in (model, fresh):
        prune.l1_unstructured(each[4], "weight", 0.5)
        prune.remove(each[4], "weight")
    torch.testing.assert_close(train(model, optimizer), train(fresh, SMD(fresh.parameters(), 0.01, PNorm(1.5))))


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("q", [2, 10])
def test_reach_is_mirror_descent_on_the_change_and_spares_trained_weights(q, back_end):
    random = np.random.default_rng(0)
    w, pushes = np.float32(random.standard_t(3, 500)), 0.01 * random.normal(size=(20, 500))
    first = SMD([weights(w, device=back_end[0])], 0.01, PNorm(q), 0.9, False, 0.1, back_end[1], reach=0.01)
    second = SMD([nn.Parameter(feed(first, pushes[:10]).clone())], fused=back_end[1])
    second.load_state_dict(through_a_file(first.state_dict()))
    found, scale = feed(second, pushes[10:]), 0.01 * np.sqrt(np.mean(w**2)) * 9 ** (1 / 8)
    assert torch.equal(found, feed(first, pushes[10:]))
    change = mirror_descent(0 * w, pushes, q, 0.01, 0.9, weight_decay=0.1, scale=scale)
    assert relative_error(found.cpu() - torch.tensor(w), change) < 1e-4
    assert relative_error(found, w) < 0.02


def test_cleared_state_starts_afresh():
    w = start()
    optimizer = SMD([weights(w)], 0.01, PNorm(3), 0.9)
    halfway = feed(optimizer, gradients()).clone()
    optimizer.state.clear()
    assert relative_error(feed(optimizer, gradients()), mirror_descent(halfway, gradients(), 3, 0.01, 0.9)) < 1e-5


@pytest.mark.parametrize(
    ("back_end", "few_calls"),
    [
        (("cpu", False), False),
        (("cpu", False), True),
        pytest.param(("cpu", True), False, marks=pytest.mark.slow),
        pytest.param(("cpu", True), True, marks=pytest.mark.slow),
        pytest.param(("cuda", None), True, marks=pytest.mark.gpu),
    ],
)
def test_tensors_of_any_size_and_layout_with_gradients_that_come_and_go(back_end, few_calls, monkeypatch):
    """`few_calls` lays the step out as for a GPU."""
    monkeypatch.setattr("mirrorlab.optim.bucket.on_accelerator", lambda _: few_calls)
    torch.manual_seed(0)
    tensors = [torch.randn(shape, device=back_end[0]) for shape in [(), (0,), (5, 3), (400, 400), *[(30_000,)] * 5]]
    tensors += [torch.randn(n, 9, 3, 3, device=back_end[0]).to(memory_format=torch.channels_last) for n in (4, 900)]
    tensors.append(torch.randn(300, 300, device=back_end[0])[:, ::2])
    params = [nn.Parameter(t) for t in tensors]
    starts, seen = [t.cpu().clone() for t in tensors], [[] for _ in params]
    optimizer = SMD(params, 0.01, PNorm(3), 0.9, fused=back_end[1], scaled=True)
    for step in range(4):
        for index, p in enumerate(params):
            p.grad = None if step == 2 and index % 2 else torch.randn(p.shape, device=p.device)
            seen[index] += [] if p.grad is None else [p.grad.cpu().clone()]
        optimizer.step()
        assert all(p.grad is None or torch.equal(p.grad.cpu(), own[-1]) for p, own in zip(params, seen, strict=True))
    for p, w, own in zip(params, starts, seen, strict=True):
        if p.numel():
            scale = 2 * max(0.1, w.double().square().mean().sqrt().item())
            assert relative_error(p, mirror_descent(w, own, 3, 0.01, 0.9, scale=scale)) < 1e-5


def test_groups_frozen_and_tied_weights():
    def run(kind, **first):
        torch.manual_seed(0)
        a, b, c, frozen = (nn.Linear(4, 4) for _ in range(4))
        b.weight = a.weight
        c.bias.data = a.bias.data  # two parameters on one piece of memory
        model, before = nn.Sequential(a, b, c, frozen.requires_grad_(False)), frozen.weight.clone()
        optimizer = kind([{"params": model[:3].parameters(), **first}], 0.1, momentum=0.9, weight_decay=0.0)
        optimizer.add_param_group({"params": frozen.parameters(), "lr": 0.01})
        for step in range(4):
            assert step > 2 or torch.equal(frozen.weight, before)
            frozen.requires_grad_(step >= 2)
            optimizer.zero_grad()
            model(torch.ones(4)).square().sum().backward()
            optimizer.step()
        return list(model.parameters())

    # With λ = 0 the elastic net is SGD by way of a stored dual.
    for psi in (PNorm(2), ElasticNet(0)):
        torch.testing.assert_close(run(SMD, potential=psi), run(torch.optim.SGD))


SCHEDULERS = {
    "LambdaLR": lambda o: lr_scheduler.LambdaLR(o, lambda step: step / 5),
    "MultiplicativeLR": lambda o: lr_scheduler.MultiplicativeLR(o, lambda _: 0.9),
    "StepLR": lambda o: lr_scheduler.StepLR(o, 3),
    "MultiStepLR": lambda o: lr_scheduler.MultiStepLR(o, [2, 5]),
    "ConstantLR": lr_scheduler.ConstantLR,
    "LinearLR": lr_scheduler.LinearLR,
    "ExponentialLR": lambda o: lr_scheduler.ExponentialLR(o, 0.8),
    "PolynomialLR": lr_scheduler.PolynomialLR,
    "CosineAnnealingLR": lambda o: lr_scheduler.CosineAnnealingLR(o, 10),
    "CosineAnnealingWarmRestarts": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 4),
    "CyclicLR": lambda o: lr_scheduler.CyclicLR(o, 0.01, 0.1, 3),
    "OneCycleLR": lambda o: lr_scheduler.OneCycleLR(o, 0.1, 21),
    "ChainedScheduler": lambda o: lr_scheduler.ChainedScheduler([lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 3)]),
    "SequentialLR": lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 3)], [5]),
    "ReduceLROnPlateau": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=2),
    "SWALR": lambda o: torch.optim.swa_utils.SWALR(o, 0.01),
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_drives_the_dual_as_it_drives_sgd_with_no_recompile(name, back_end):
    device, fused = back_end
    # Two steps at a fixed rate compile all that there is: the update with and without the search for edits.
    feed(SMD([weights(start(), device=device)], 0.05, PNorm(3), 0.9, fused=fused), gradients(2))
    ours = SMD([weights(start(), device=device)], 0.05, PNorm(3), 0.9, fused=fused)
    on_the_dual = torch.optim.SGD([weights(start() ** 2, torch.float64)], 0.05, momentum=0.9)
    schedulers = [SCHEDULERS[name](optimizer) for optimizer in (ours, on_the_dual)]
    for gradient in gradients():
        with torch.compiler.set_stance("fail_on_recompile" if fused is not False else "default"):
            w, z = feed(ours, [gradient]), feed(on_the_dual, [gradient])
        for scheduler in schedulers:
            scheduler.step(*[1.0] * (name == "ReduceLROnPlateau"))
    assert relative_error(w * w.abs(), z.numpy()) < 1e-5


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autocast_and_a_grad_scaler_that_skips_an_overflow(device):
    def run(scale, steps):
        torch.manual_seed(0)
        model, inputs = nn.Linear(8, 2).to(device), torch.randn(16, 8).to(device)
        optimizer, scaler = SMD(model.parameters(), 0.01, PNorm(3), 0.9), torch.amp.GradScaler(device, scale)
        for poison in steps:
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                loss = model(inputs).float().square().mean() * poison
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return model.weight.detach()

    torch.testing.assert_close(run(1024, [1, torch.inf, 1, 1]), run(1, [1, 1, 1]), rtol=1e-3, atol=1e-5)
    assert not torch.allclose(run(1, [1, 1, 1]), run(1, [1, 1]), rtol=1e-3)


@pytest.mark.parametrize(
    ("psi", "values", "message"),
    [
        (Entropy(), [0.5, -0.25], "positive weights, and 1 of 2 are not .*-0.25"),
        (Entropy(), [0.5, 0.0], "positive weights"),
        (Entropy(simplex=True), [0.5, 0.25], "sum to 1, got 0.75"),
        (Quadratic(H), [0.5, 0.25], "H is for 12 weights, got 2"),
        (PNorm(3), [0.5, -np.inf], "no finite dual"),
        (type("Slip", (Cosh,), {"inverse": lambda _, z: z})(), [2.0, 1.0], "Slip.inverse does not undo"),
        (PNorm(10), [0.5, 1e6], "no finite dual in torch.float32"),
    ],
)
def test_weights_outside_the_domain_stop_a_step_before_it_moves_any(psi, values, message):
    sound, unsound = weights([1.0]), weights(values)
    optimizer = SMD([{"params": [sound]}, {"params": [unsound], "potential": psi}], 0.1)
    (sound.sum() + unsound.sum()).backward()
    with pytest.raises(ValueError, match=message):
        optimizer.step()
    assert (sound.tolist(), unsound.tolist()) == ([1.0], values)


def test_under_the_entropy_a_pruned_weight_stays_zero_and_a_negative_one_is_refused():
    p = weights([0.5, 0.5])
    optimizer = SMD([p], 0.1, Entropy(), weight_decay=1e-3)
    feed(optimizer, [[1.0, 1.0]])
    p.data[0] = 0
    assert feed(optimizer, [[-1.0, -1.0]] * 3)[0] == 0
    p.data[0] = -1
    with pytest.raises(ValueError, match="positive weights"):
        optimizer.step()
    assert p[0] == -1


def test_a_shared_gradient_does_not_wear_out_the_simplex():
    optimizer = SMD([weights(start())], 1.0, Entropy(simplex=True))
    expected = start() * np.exp(-1e-2 * gradients()[0])
    feed(optimizer, np.full((1000, SIZE), 8.0))
    assert relative_error(feed(optimizer, 1e-4 * gradients()[[0] * 100]), expected / expected.sum()) < 1e-4


def test_a_nan_gradient_shows_in_the_weights():
    assert feed(SMD([weights([1.0, 1.0])], 0.1, PNorm(3)), [[np.nan, 0.0]]).isnan().tolist() == [True, False]
