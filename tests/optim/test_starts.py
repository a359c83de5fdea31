"""What SMD takes from the starting weights: scales, the reach of new layers, and its refusals."""

import copy

import numpy as np
import pytest
import torch
from references import feed, mirror_descent, relative_error
from torch import nn

from mirrorlab import SMD, ElasticNet, Grouped, Hypentropy, PNorm, Spectral
from mirrorlab.errors import InputError
from mirrorlab.optim.starts import SAFE_ADAPTER_SIZE

FINE_TUNING = {"potential": PNorm(10), "momentum": 0.9, "reach": 0.01}


def push(optimizer, steps=1, size=1.0):
    """Steps on seeded random gradients. Returns how far each parameter moved, as a root mean square."""
    params, random = [p for group in optimizer.param_groups for p in group["params"]], torch.Generator().manual_seed(0)
    before = [p.detach().clone() for p in params]
    for _ in range(steps):
        for p in params:
            p.grad = size * torch.randn(p.shape, generator=random).to(p)
        optimizer.step()
    return [float((p.detach() - start).square().mean().sqrt()) for p, start in zip(params, before, strict=True)]


def layer(seed, size=0.05):
    torch.manual_seed(seed)
    model = nn.Linear(40, 20, bias=False)
    nn.init.normal_(model.weight, std=size)
    return model


@pytest.mark.parametrize("psi", [PNorm(10), PNorm(4), Hypentropy(100), Grouped(PNorm(10))], ids=repr)
def test_the_default_rate_is_refused_where_it_would_throw_the_weights_away(psi):
    model = layer(0)
    with pytest.raises(InputError, match=r"default lr .* scaled=True .* reach"):
        push(SMD(model.parameters(), potential=psi))
    assert torch.equal(model.weight, layer(0).weight)
    assert push(SMD([{"params": model.parameters(), "lr": 0.02}], potential=psi))[0] > 0


@pytest.mark.parametrize("psi", [PNorm(1.5), ElasticNet(0.5)], ids=repr)
def test_the_default_rate_serves_a_potential_that_moves_no_further_than_sgd(psi):
    assert 0 < push(SMD(layer(0).parameters(), potential=psi), size=0.01)[0] < 3e-4


@pytest.mark.parametrize(("q", "size"), [(1.1, 1.0), (3, 0.001)])
def test_a_gain_of_one_or_a_small_bias_does_not_rule_out_the_default_rate(q, size):
    assert push(SMD([nn.Parameter(torch.full((4,), size))], potential=PNorm(q)))[0] > 0


@pytest.mark.parametrize(("q", "deviation"), [(1.1, 0), (1.1, 0.0023), (1.02, 0.0023), (10, 0), (10, 0.0023)])
def test_a_head_trains_from_a_zero_or_small_start(q, deviation, digits):
    torch.manual_seed(0)
    inputs, labels = torch.tensor(digits.train_images).flatten(1), torch.tensor(digits.train_labels)
    inputs = inputs / inputs.max()
    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    nn.init.normal_(model[2].weight, 0, deviation)
    optimizer = SMD(model.parameters(), potential=PNorm(q), momentum=0.9, scaled=True)
    for batch in torch.randint(len(labels), (300, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    assert (model(inputs).argmax(1) == labels).float().mean() > 0.8


@pytest.mark.parametrize("settings", [{"reach": 0.01}, {"scaled": True}])
@pytest.mark.parametrize("history", [{"steps": 5}, {"size": 0.0}])
@pytest.mark.parametrize(
    "load",
    [
        lambda model, other: model.load_state_dict(other.state_dict()),
        lambda model, other: model.weight.data.copy_(other.weight),
        lambda model, other: setattr(model.weight, "data", other.weight.detach().clone()),
    ],
)
def test_newly_loaded_weights_train_as_under_a_new_optimizer(settings, history, load):
    model, other = layer(0), layer(1, size=1.0)
    optimizer = SMD(model.parameters(), potential=PNorm(10), **settings)
    push(optimizer, **history)
    load(model, other)
    push(optimizer, 5), push(SMD(other.parameters(), potential=PNorm(10), **settings), 5)
    assert torch.equal(model.weight, other.weight)


@pytest.mark.parametrize("psi", [PNorm(10), ElasticNet(1)], ids=repr)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("resumed", [False, True])
def test_loading_the_pretrained_weights_again_starts_afresh(psi, dtype, resumed):
    def fine_tune():
        for _ in range(3):
            optimizer.zero_grad()
            (0.3 * model(torch.arange(5)).sum()).backward()  # most of the embedding's rows are never used
            optimizer.step()
        return copy.deepcopy(model.state_dict())

    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(50, 40), layer(0)).to(dtype)
    pretrained, optimizer = copy.deepcopy(model.state_dict()), SMD(model.parameters(), potential=psi, reach=0.01)
    first = fine_tune()
    if resumed:
        optimizer.load_state_dict(optimizer.state_dict())
        fine_tune()
    model.load_state_dict(pretrained)
    torch.testing.assert_close(fine_tune(), first, rtol=0, atol=0)
    assert not any(torch.equal(first[name], pretrained[name]) for name in first)


@pytest.mark.parametrize("psi", [PNorm(10), ElasticNet(1)], ids=repr)
@pytest.mark.parametrize("edit", [lambda w: w.mul_(0.9999), lambda w: w.clamp_(-0.06, 0.06), lambda w: w.triu_()])
def test_under_reach_decay_clamping_and_masks_at_every_step_keep_the_dual(psi, edit):
    model, twin = layer(0), layer(0)
    optimizers = [SMD(each.parameters(), potential=psi, reach=0.01) for each in (model, twin)]
    for _ in range(5):
        push(optimizers[0], size=0.005), push(optimizers[1], size=0.005)
        edit(model.weight.detach())
    assert torch.equal(optimizers[0].state[model.weight]["dual"], optimizers[1].state[twin.weight]["dual"])


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_weights_that_come_back_after_a_swap_for_their_average_are_not_new(memory_format):
    torch.manual_seed(0)
    start = torch.randn(8, 8, 3, 3)
    swapped, twin = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    optimizers = [SMD([p], **FINE_TUNING) for p in (swapped, twin)]
    push(optimizers[0], 3), push(optimizers[1], 3)
    backup = swapped.data.clone(memory_format=memory_format)
    swapped.data.mul_(0.5)
    swapped.data = backup
    push(optimizers[0], 3), push(optimizers[1], 3)
    torch.testing.assert_close(swapped, twin)


def test_a_group_that_stays_at_rate_0_keeps_its_state_from_step_to_step():
    frozen = layer(0).weight
    optimizer = SMD([{"params": [frozen], "lr": 0.0}, {"params": [layer(1).weight]}], **FINE_TUNING)
    push(optimizer)
    dual = optimizer.state[frozen]["dual"]
    assert push(optimizer, 2)[0] == 0
    assert optimizer.state[frozen]["dual"] is dual


def test_a_step_at_rate_0_fixes_nothing():
    model, other = layer(0), layer(0, size=0.052)
    optimizer = SMD(model.parameters(), 0.0, **FINE_TUNING)
    push(optimizer, size=0.0)
    assert optimizer.state_dict()["state"][0].keys() == {"dual", "scale", "momentum_buffer"}
    optimizer.param_groups[0]["lr"] = 0.02
    model.load_state_dict(other.state_dict())
    push(optimizer, 5), push(SMD(other.parameters(), **FINE_TUNING), 5)
    assert torch.equal(model.weight, other.weight)


@pytest.mark.parametrize("psi", [PNorm(10), ElasticNet(1)], ids=repr)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_reach_an_edit_moves_the_origin_and_keeps_the_dual(psi, dtype):
    model, twin = layer(0).to(dtype), layer(0).to(dtype)
    optimizers = [SMD(each.parameters(), potential=psi, reach=0.01) for each in (model, twin)]
    for optimizer in optimizers:
        push(optimizer, 2, size=0.01)
    model.weight.data[:18], before = 0, twin.weight.detach().clone()
    for optimizer in optimizers:
        push(optimizer, 2, size=0.01)
    assert torch.equal(optimizers[0].state[model.weight]["dual"], optimizers[1].state[twin.weight]["dual"])
    rounding = 0.25 * torch.finfo(dtype).eps
    torch.testing.assert_close(model.weight[:18], (twin.weight - before)[:18], rtol=0, atol=rounding)


@pytest.mark.parametrize(("momentum", "copies"), [(0, 1), (0.9, 2)])
def test_reach_keeps_one_copy_of_the_weights_plus_momentum(momentum, copies):
    model = layer(0)
    push(optimizer := SMD(model.parameters(), potential=PNorm(10), momentum=momentum, reach=0.01))
    assert sum(t.untyped_storage().nbytes() for t in optimizer.state[model.weight].values()) == 4 * (copies * 800 + 1)


def test_in_bfloat16_changes_below_the_resolution_add_up():
    w, gradients = np.float32([1, -1, 1]), np.ones((64, 3))
    optimizer = SMD([nn.Parameter(torch.tensor(w).bfloat16())], 2**-10, reach=0.01)
    assert relative_error(feed(optimizer, gradients), w + mirror_descent(0 * w, gradients, 2, 2**-10)) == 0


def test_a_sparse_change_returns_to_the_start_exactly():
    model = layer(0)
    optimizer = SMD(model.parameters(), potential=ElasticNet(1), reach=0.01)
    assert push(optimizer, 3)[0] > 0.01
    push(optimizer, 3, size=-1.0)
    assert torch.equal(model.weight, layer(0).weight)


@pytest.mark.parametrize(
    "psi", [PNorm(1.1), PNorm(1.7), Hypentropy(0.1), Grouped(PNorm(1.1)), Spectral(PNorm(1.5))], ids=repr
)
def test_reach_is_refused_where_a_change_would_run_away(psi):
    with pytest.raises(InputError, match="speeds up"):
        SMD(layer(0).parameters(), potential=psi, reach=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("frozen", "given", "size"), [(0.02, True, 8.6), (0.5, True, 45), (0.5, False, 10)])
def test_both_factors_of_pefts_lora_are_found_and_sized_by_the_frozen_matrix(frozen, given, size, dtype):
    from peft import LoraConfig, get_peft_model

    layers = nn.ModuleList([layer(0), layer(1), layer(2)]).to(dtype)
    nn.init.constant_(layers[1].weight, frozen)
    model = get_peft_model(layers, LoraConfig(r=4, target_modules=["1"]))
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = SMD(model.parameters() if given else trained, **FINE_TUNING)
    sum(p.sum() for p in trained).backward()
    optimizer.step()
    for p in trained:
        expected = 0.01 * size / p.shape[1] ** 0.5 * 9 ** (1 / 8)
        assert optimizer.state[p]["scale"].item() == pytest.approx(expected, rel=torch.finfo(dtype).resolution)
    assert [tuple(p.shape) for p in trained] == [(4, 40), (20, 4)]


@pytest.mark.parametrize(
    ("shapes", "are_adapters"),
    [
        (4 * [(4, 64), (64, 4)] + [(2, 64)], True),
        (4 * [(256, 64), (64, 256)], False),  # a stack of perceptrons
        (4 * [(4, 64), (64, 4), (64, 64)], False),  # squeeze and excitation
    ],
)
def test_saved_adapters_train_on_as_new_ones_do_and_bottlenecks_are_no_adapters(shapes, are_adapters):
    params = [nn.Parameter(torch.full(shape, 0.05)) for shape in shapes]
    push(optimizer := SMD(params, **FINE_TUNING))
    for p in params[:8]:
        size = SAFE_ADAPTER_SIZE / p.shape[1] ** 0.5 if are_adapters else 0.05
        assert optimizer.state[p]["scale"].item() == pytest.approx(0.01 * size * 9 ** (1 / 8), rel=1e-5)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("rank", [2, 24])
def test_saved_adapters_of_any_rank_are_found_by_their_frozen_matrices_even_in_groups_of_their_own(rank, apart):
    named = []
    for block, size in enumerate([0.02, 0.05]):
        named.append((f"{block}.base_layer", nn.Parameter(torch.full((32, 64), size), requires_grad=False)))
        named.append((f"{block}.lora_A", nn.Parameter(torch.full((rank, 64), 0.05))))
        named.append((f"{block}.lora_B", nn.Parameter(torch.full((32, rank), 0.05))))
    optimizer = SMD([{"params": named[start::3]} for start in (2, 1, 0)] if apart else named, **FINE_TUNING)
    trained = [p for _, p in named if p.requires_grad]
    sum(p.sum() for p in trained).backward()
    optimizer.step()
    for p, size in zip(trained, [8.6, 8.6, 21.5, 21.5], strict=True):
        expected = 0.01 * size / p.shape[1] ** 0.5 * 9 ** (1 / 8)
        assert optimizer.state[p]["scale"].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("named", [True, False])
def test_a_new_head_goes_much_further_than_pretrained_layers(named):
    model = nn.ModuleDict({"head_block": layer(0), "head": layer(1)})
    optimizer = SMD(model.named_parameters(), new="head" if named else model["head"], **FINE_TUNING)
    body, head = push(copy.deepcopy(optimizer), 5, size=0.01)
    assert body < 0.02 * 0.05 < head / 20


def test_a_new_layer_that_cannot_be_found_is_named():
    with pytest.raises(InputError, match="'head' is no part of any parameter's name"):
        SMD(layer(0).named_parameters(), new="head", **FINE_TUNING)
    with pytest.raises(InputError, match="named_parameters"):
        SMD(layer(0).parameters(), new="head", **FINE_TUNING)
    with pytest.raises(InputError, match="a Linear that this optimizer does not train"):
        SMD(layer(0).parameters(), new=layer(1), **FINE_TUNING)
    with pytest.raises(InputError, match="not to a group"):
        SMD([{"params": layer(0).parameters(), "new": "head"}], **FINE_TUNING)


@pytest.mark.parametrize(
    "learned",
    [
        lambda w: w * torch.randn(len(w), 1).exp(),
        lambda w: w * torch.randn_like(w),
        lambda w: w + 0.04 * torch.randn(64, 1).sign() * torch.randn(64).sign(),
    ],
)
def test_scaled_at_a_large_q_refuses_trained_weights(learned):
    torch.manual_seed(0)
    p = nn.Parameter(learned(0.1 * torch.randn(64, 64)))
    with pytest.raises(InputError, match=r"already trained.*reach=0\.01"):
        push(SMD([p], potential=PNorm(10), scaled=True))
    for psi, scaled in ((PNorm(1.5), True), (PNorm(10), "always")):
        assert push(SMD([p], potential=psi, scaled=scaled))[0] > 0


@pytest.mark.parametrize("shape", [(8, 8), (10, 512), (300, 9), (32, 16, 3, 3)])
def test_no_usual_random_start_passes_for_trained(shape):
    starts = [nn.init.normal_, nn.init.kaiming_uniform_, nn.init.trunc_normal_, nn.init.orthogonal_, nn.init.zeros_]
    for seed in range(10):
        torch.manual_seed(seed)
        for start in starts:
            assert push(SMD([nn.Parameter(start(torch.empty(shape)))], potential=PNorm(10), scaled=True))[0] > 0
