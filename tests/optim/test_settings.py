"""Parameter groups as plain data, settings that change between steps, and saved state."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from references import Cosh, feed, mirror_descent, relative_error, through_a_file
from torch import nn

from mirrorlab import SMD, ElasticNet, PNorm, Quadratic

START, GRADIENTS = np.float32([0.5, -0.25, 2.0]), np.random.default_rng(0).normal(size=(6, 3))


def weights(values=START, dtype=torch.float32):
    return nn.Parameter(torch.tensor(values, dtype=dtype))


@pytest.mark.parametrize("psi", [PNorm(3), Quadratic([1, 2, 3]), Cosh()], ids=repr)
def test_live_groups_are_plain_data_that_can_be_saved_and_put_back(psi):
    first, second = (SMD([{"params": [weights()], "potential": psi}], 0.1) for _ in range(2))
    live = {key: value for key, value in first.param_groups[0].items() if key != "params"}
    assert live["potential"] == psi
    assert b"mirrorlab" not in pickle.dumps(live)
    assert json.loads(json.dumps(live)) | {"params": [0]} == first.state_dict()["param_groups"][0]
    second.param_groups = [through_a_file(live) | {"params": second.param_groups[0]["params"]}]
    third = pickle.loads(pickle.dumps(first))
    assert feed(first, GRADIENTS).tolist() == feed(second, GRADIENTS).tolist() == feed(third, GRADIENTS).tolist()


def test_code_that_walks_nested_data_can_rebuild_a_groups_potential():
    described = SMD([weights()], potential=PNorm(3)).param_groups[0]["potential"]
    assert type(described)(described.items()) == {"name": "PNorm", "q": 3}


def test_a_potential_in_a_group_can_be_read_but_not_edited_in_place():
    [group] = SMD([weights()], potential=PNorm(3)).param_groups
    assert group["potential"].q == 3
    with pytest.raises(TypeError, match="give the group a new potential"):
        group["potential"]["q"] = 4


@pytest.mark.parametrize("schedule", [lambda step: 1 + 1e-9 * step, lambda step: 3 if step < 25 else 1])
def test_a_resting_weight_keeps_its_dual_while_lambda_changes(schedule):
    optimizer = SMD([weights([0.0])], 0.1)
    for step in range(50):
        optimizer.param_groups[0]["potential"] = ElasticNet(schedule(step))
        found = feed(optimizer, [[-1.0]])
    assert found.item() == pytest.approx(4.0, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("measure", [{}, {"scaled": True}, {"reach": 0.1}])
def test_a_slight_change_of_q_at_every_step_changes_the_run_slightly(measure, dtype):
    fixed, changing = (SMD([weights(dtype=dtype)], 1e-3, PNorm(4), 0.9, **measure) for _ in range(2))
    for step, gradient in enumerate([*GRADIENTS] * 5):
        changing.param_groups[0]["potential"] = PNorm(4 + 1e-7 * step)
        torch.testing.assert_close(feed(changing, [gradient]), feed(fixed, [gradient]), rtol=1e-4, atol=0)


def test_the_origin_outlives_a_change_of_family():
    optimizer = SMD([weights()], 0.1, PNorm(10), reach=0.01)
    moved = feed(optimizer, GRADIENTS).clone()
    optimizer.param_groups[0]["potential"] = ElasticNet(1)
    torch.testing.assert_close(feed(optimizer, [np.zeros(3)]), moved)
    optimizer.param_groups[0]["weight_decay"] = 5.0
    np.testing.assert_allclose(feed(optimizer, np.zeros((20, 3))), START, rtol=1e-6)


def test_a_change_that_no_step_has_seen_is_saved_with_the_state():
    first = SMD([weights([0.0, 1.0, 0.0])], 0.1, ElasticNet(2))
    second = SMD([nn.Parameter(feed(first, -np.ones((15, 3))).clone())])
    first.param_groups[0]["potential"] = ElasticNet(1)
    second.load_state_dict(through_a_file(first.state_dict()))
    assert feed(second, -np.ones((5, 3))).tolist() == feed(first, -np.ones((5, 3))).tolist() == pytest.approx([1, 3, 1])


def test_a_users_load_hooks_have_the_last_word():
    first, second = (SMD([weights(), weights(2 * START)], 0.1, PNorm(15), 0.9) for _ in range(2))
    for p in first.param_groups[0]["params"]:
        p.grad = torch.ones(3)
    first.step()
    saved, (a, b) = copy.deepcopy(first.state_dict()), second.param_groups[0]["params"]
    second.register_load_state_dict_pre_hook(lambda _, s: s | {"state": {0: s["state"][1], 1: s["state"][0]}})
    second.register_load_state_dict_post_hook(lambda o: o.state[b].update(momentum_buffer=torch.zeros(3)))
    second.load_state_dict(saved)
    torch.testing.assert_close(second.state[a], saved["state"][1], rtol=0, atol=0)
    assert not second.state[b]["momentum_buffer"].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fine_tuning_state_of_format_2_goes_on_without_its_origin(dtype):
    change = mirror_descent(0 * START, GRADIENTS[:3], 10, 0.02, scale=0.01)
    state = {"scale": 0.01, "origin": START, "dual": -0.02 * GRADIENTS[:3].sum(0)}
    group = {"lr": 0.02, "potential": {"name": "PNorm", "q": 10.0}, "momentum": 0.0, "reach": 0.01, "format": 2}
    state = {name: torch.tensor(value, dtype=dtype) for name, value in state.items()}
    optimizer = SMD([p := weights(START + change, dtype)])
    optimizer.load_state_dict({"state": {0: state}, "param_groups": [group | {"params": [0]}]})
    expected = mirror_descent(0 * START, GRADIENTS, 10, 0.02, scale=0.01)
    assert relative_error(feed(optimizer, GRADIENTS[3:]) - torch.tensor(START), expected) < 1e-4
    assert "origin" not in optimizer.state[p]


@pytest.mark.parametrize("psi", [PNorm(2), ElasticNet(0)], ids=repr)
@pytest.mark.parametrize("seed", range(5))
def test_views_that_overlap_anywhere_each_get_their_update(psi, seed):
    ends = np.sort(np.random.default_rng(seed).integers(0, 30, (4, 2)))
    results = []
    for make in (torch.optim.SGD, lambda params, lr: SMD(params, lr, psi)):
        memory = torch.zeros(30)
        params = [nn.Parameter(memory[start:stop]) for start, stop in ends] + [nn.Parameter(memory[::7])]
        optimizer = make(params, 1.0)
        for _ in range(2):
            for size, p in enumerate(params, 1):
                p.grad = torch.full_like(p, size)
            optimizer.step()
        results.append(memory.tolist())
    assert results[0] == results[1]


@pytest.mark.parametrize("compiler", [None, "/usr/bin/gcc"])
def test_a_gpu_compiles_only_where_there_is_a_c_compiler(compiler, monkeypatch):
    from mirrorlab.optim import kernels

    monkeypatch.setattr(kernels, "_has_triton", lambda: True)
    monkeypatch.setattr("shutil.which", lambda _: compiler)
    assert kernels.can_compile_for(torch.device("cuda")) == bool(compiler)


@pytest.mark.parametrize("tensors", [3, 300])
def test_on_a_gpu_one_call_of_the_update_steps_a_whole_model(tensors, monkeypatch):
    calls = []
    monkeypatch.setattr("mirrorlab.optim.bucket.on_accelerator", lambda _: True)
    monkeypatch.setattr("mirrorlab.optim.kernels.fused", lambda _: lambda slot, *_: calls.append(slot.weights.shape))
    params = [nn.Parameter(torch.ones(size, 7)) for size in range(1, tensors + 1)]
    for p in params:
        p.grad = torch.ones_like(p)
    SMD(params, potential=PNorm(10), fused=True, reach=0.01).step()
    assert [shape[1:] for shape in calls] == [(128,)]
