import copy
import doctest

import numpy as np
import pytest
import torch
from references import feed, through_a_file
from torch import nn

from mirrorlab import SparseSMD
from mirrorlab.optim import sparse

SGD = {"lr": 0.05, "momentum": 0.9, "weight_decay": 1e-3}
ADAMW = {"lr": 0.01, "optimizer": torch.optim.AdamW}
FORMS = [SGD, ADAMW, SGD | {"channels": True}, SGD | {"reach": 0.01}, ADAMW | {"reach": 0.01}]


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 24, 3), nn.BatchNorm2d(24), nn.Flatten(), nn.Tanh(), nn.Linear(96, 40), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(40, 3))


def train(model, optimizer, steps):
    for step in steps:
        images = torch.randn(16, 2, 4, 4, generator=torch.Generator().manual_seed(step)).to(model[0].weight)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), images[:, 0, 0, :3].argmax(1)).backward()
        optimizer.step()
    return model


def matrices(model):
    return [p.detach() for p in model.parameters() if p.ndim > 1]


def zeros(tensors):
    return sum(int((w == 0).sum()) for w in tensors) / sum(w.numel() for w in tensors)


def test_the_docstring():
    results = doctest.testmod(sparse)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("settings", [SGD, ADAMW, SGD | {"p": 1}])
@pytest.mark.parametrize("sparsity", [0.3, 0.9, 0.995])
def test_it_holds_the_named_share_at_every_step_after_the_ramp(settings, sparsity):
    model = network()
    optimizer = SparseSMD(model.parameters(), sparsity=sparsity, ramp_steps=10, **settings)
    train(model, optimizer, range(5))
    assert zeros(matrices(model)) == pytest.approx(0.875 * sparsity, abs=0.03)
    train(model, optimizer, range(5, 9))
    for step in range(9, 25):
        assert zeros(matrices(train(model, optimizer, [step]))) == pytest.approx(sparsity, abs=0.001)
        assert all(w.any() for w in matrices(model))
    assert all(p.all() for p in model.parameters() if p.ndim == 1)


def test_a_layer_of_small_weights_is_not_cut_off():
    small, large = torch.rand(20, 50) / 1000, torch.rand(20, 50) + 1
    small.grad = large.grad = torch.zeros(20, 50)
    SparseSMD([small, large], sparsity=0.9, ramp_steps=0).step()
    assert small.count_nonzero() >= 10
    assert small.count_nonzero() + large.count_nonzero() == 200


def test_an_embedding_does_not_take_all_the_weights_that_are_left():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(100, 32), nn.Linear(32, 400))
    model(torch.arange(100)).mean().backward()
    SparseSMD(model.parameters(), sparsity=0.8, ramp_steps=0).step()
    assert all(0.5 < zeros([w]) < 0.9 for w in matrices(model))


def test_it_matches_a_plain_loop():
    random = np.random.default_rng(0)
    z, velocity = random.standard_normal((5, 8)), 0
    w, p = z, torch.tensor(z)
    optimizer = SparseSMD([p], 0.3, sparsity=0.75, ramp_steps=0, momentum=0.9, weight_decay=0.01)
    threshold, came_back = 1e-12, False
    for gradient in random.standard_normal((15, 5, 8)):
        rows = np.clip(np.linalg.norm(w, axis=1, keepdims=True) / threshold, 0.01, 1)
        velocity = 0.9 * velocity + rows * np.where(w == 0, 0.5, 1) * gradient + 0.01 * z
        z = z - 0.3 * velocity
        if (np.abs(z) > threshold).sum() != 10:
            threshold = np.sort(np.abs(z).ravel())[29] * (1 + 2**-20)
        before, w = w, np.sign(z) * np.cbrt(np.maximum(np.abs(z) ** 3 - threshold**3, 0))
        came_back |= w[before == 0].any()
        p.grad = torch.tensor(gradient)
        optimizer.step()
        np.testing.assert_allclose(p, w, rtol=1e-9)
    assert came_back


def test_with_no_sparsity_it_is_sgd():
    ours, theirs = network(), network()
    train(ours, SparseSMD(ours.parameters(), sparsity=0, ramp_steps=3, **SGD), range(8))
    train(theirs, torch.optim.SGD(theirs.parameters(), **SGD), range(8))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_channels_are_zero_as_wholes():
    model = network()
    train(model, SparseSMD(model.parameters(), sparsity=0.6, ramp_steps=8, channels=True, **SGD), range(15))
    *body, head = matrices(model)
    assert head.all()
    for w in body:
        assert set(w.flatten(1).count_nonzero(1).tolist()) <= {0, w[0].numel()}
        assert w.any()
    assert zeros(body) == pytest.approx(0.6, abs=96 / 4272)  # to within a row


@pytest.mark.parametrize(("channels", "sparsity"), [(True, 0.75), (False, 0.97)])
def test_batchnorm_does_not_blow_up_the_duals_of_zero_channels(channels, sparsity):
    model = network()
    optimizer = SparseSMD(model[:1].parameters(), sparsity=sparsity, ramp_steps=5, channels=channels, **SGD)
    optimizer.add_param_group({"params": model[1:].parameters(), "sparsity": 0})
    w = train(model, optimizer, range(30))[0].weight
    assert not w.flatten(1).any(1).all()
    assert optimizer.state[w]["dual"].flatten(1).norm(dim=1).max() < 2  # they start near 0.6


@pytest.mark.parametrize("settings", [SGD, ADAMW])
def test_under_reach_the_change_is_sparse_and_a_new_head_is_dense(settings):
    model = network()
    optimizer = SparseSMD(model.parameters(), sparsity=0.95, ramp_steps=10, reach=0.01, new=model[-1], **settings)
    *body, head = map(torch.sub, matrices(train(model, optimizer, range(25))), matrices(network()))
    assert zeros(body) == pytest.approx(0.95, abs=0.001)
    assert head.all()


def test_groups_share_a_sparsity_or_have_their_own():
    model = network()
    groups = [{"params": model[0].parameters()}, {"params": model[4].parameters(), "lr": 0.01}]
    optimizer = SparseSMD(groups, sparsity=0.9, ramp_steps=4, **SGD)
    optimizer.add_param_group({"params": model[6].parameters(), "sparsity": 0})
    *body, head = matrices(train(model, optimizer, range(8)))
    assert zeros(body) == pytest.approx(0.9, abs=0.001)
    assert zeros(body[:1]) != pytest.approx(0.9, abs=0.01)
    assert head.all()


@pytest.mark.parametrize("settings", FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_resume_and_a_copy_go_on_bit_for_bit(settings, dtype):
    model, resumed = network().to(dtype), network().to(dtype)
    optimizer = SparseSMD(model.parameters(), sparsity=0.8, ramp_steps=8, **settings)
    train(model, optimizer, range(5))
    other = SparseSMD(resumed.parameters(), sparsity=0.5, ramp_steps=100, **settings)
    other.load_state_dict(through_a_file(optimizer.state_dict()))
    resumed.load_state_dict(model.state_dict())
    copied = copy.deepcopy((model, optimizer))
    expected = train(model, optimizer, range(5, 12)).state_dict()
    for pair in ((resumed, other), copied):
        torch.testing.assert_close(train(*pair, range(5, 12)).state_dict(), expected, rtol=0, atol=0)


def test_a_first_step_at_rate_0_changes_nothing():
    model = network()
    train(model, SparseSMD(model.parameters(), lr=0, sparsity=0.9, ramp_steps=0), [0])
    torch.testing.assert_close(matrices(model), matrices(network()), rtol=0, atol=0)


def test_a_group_at_rate_0_is_left_alone_while_the_others_become_sparse():
    model = network()
    groups = [{"params": model[:-1].parameters()}, {"params": model[-1].parameters(), "lr": 0}]
    *body, head = matrices(train(model, SparseSMD(groups, sparsity=0.9, ramp_steps=3, **SGD), range(5)))
    assert zeros(body) == pytest.approx(0.9, abs=0.001)
    assert torch.equal(head, network()[-1].weight)


def test_weights_that_are_loaded_later_are_made_sparse_again():
    model = network()
    optimizer = SparseSMD(model.parameters(), sparsity=0.9, ramp_steps=2, **SGD)
    train(model, optimizer, range(4))
    loaded = {name: -3 * value for name, value in network().named_parameters()}
    model.load_state_dict(loaded, strict=False)
    w = train(model, optimizer, [4])[4].weight
    assert zeros(matrices(model)) == pytest.approx(0.9, abs=0.001)
    assert torch.equal(w[w != 0].sign(), loaded["4.weight"][w != 0].sign())


@pytest.mark.parametrize("sparsity", [-0.1, 1, 95, float("nan")])
def test_a_sparsity_outside_its_range_is_refused(sparsity):
    with pytest.raises(ValueError, match=f"sparsity must be at least 0 and below 1, such as 0.95, got {sparsity}"):
        SparseSMD(network().parameters(), sparsity=sparsity, ramp_steps=10)
    with pytest.raises(ValueError, match="sparsity must be"):
        SparseSMD([{"params": network().parameters(), "sparsity": sparsity}], sparsity=0.5, ramp_steps=10)


@pytest.mark.slow
def test_the_compiled_step_agrees_and_returns_zeros_to_their_exact_start():
    torch.manual_seed(0)
    start, gradients = torch.randn(60, 50) / 8, torch.randn(12, 60, 50)
    settings = {"sparsity": 0.9, "ramp_steps": 8, "reach": 0.01, **SGD}
    plain, compiled = (feed(SparseSMD([start.clone()], fused=fused, **settings), gradients) for fused in (False, True))
    assert zeros([compiled - start]) == pytest.approx(0.9, abs=0.001)
    assert (compiled - plain).norm() < 0.01 * (plain - start).norm()
