import copy
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from references import power
from torch import nn

from mirrorlab import PNorm
from mirrorlab.deep import analysis, checkpoint
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.resnet import resnet18
from mirrorlab.deep.step import Step
from mirrorlab.deep.training import Training, train
from mirrorlab.errors import InputError

SMALL = Recipe(0.02, 2, 256, width=4, scaled=True, momentum=0.9, nesterov=True, schedule="triangle", crop_padding=1)
OPTIONS = replace(SMALL, small_epochs=1, small_size=6, batchnorm_images=300, flip=True, alternate_flips=True)


def trained(images, q=3, seed=0, hardware=None, **changes):
    training = Training(PNorm(q), replace(SMALL, **changes), images, seed, hardware or Hardware())
    train([training])
    return training


def same_bits(a, b):
    pairs = zip(a.model.state_dict().values(), b.model.state_dict().values(), strict=True)
    return a.progress.curve == b.progress.curve and all(torch.equal(*pair) for pair in pairs)


def test_the_cifar_network_and_its_published_start():
    state = torch.get_rng_state()
    model = resnet18(0, start="published")
    assert torch.equal(state, torch.get_rng_state())
    assert sum(p.numel() for p in model.parameters()) == 11_173_962
    assert model[:-3](torch.zeros(2, 3, 32, 32)).shape == (2, 512, 4, 4)
    for kind in (nn.Conv2d, nn.BatchNorm2d):
        weights = torch.cat([m.weight.flatten() for m in model.modules() if isinstance(m, kind)])
        assert weights.square().mean().sqrt().item() == pytest.approx(0.01, rel=0.05)
    assert not model.bn1.bias.any()
    assert model.fc.weight.abs().max() <= 0.01 < model.fc.bias.abs().max() <= 0.1


def test_an_epoch_matches_a_plain_sgd_loop(digits):
    ours = trained(digits, q=2, epochs=1, schedule="constant")
    model, loss_sum, right = resnet18(0, 1, 4), 0, 0
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9, nesterov=True)
    for pixels, labels in ours.batches.epoch(0):
        logits = model((pixels.view(-1, 1, 8, 8) - float(digits.mean[0])) / float(digits.deviation[0]))
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss_sum, right = loss_sum + loss.item() * len(labels), right + (logits.argmax(1) == labels).sum().item()
    torch.testing.assert_close(ours.model.network.state_dict(), model.state_dict(), rtol=1e-4, atol=1e-5)
    assert ours.progress.curve[0].loss == pytest.approx(loss_sum / 1437)
    assert ours.progress.curve[0].running_accuracy == pytest.approx(100 * right / 1437)


@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adagrad", torch.optim.Adagrad)])
def test_adaptive_optimizers_match_a_plain_loop(digits, name, kind):
    ours = Training(PNorm(2), replace(SMALL, lr=0.002, epochs=1, weight_decay=0.01), digits, 0, Hardware(), name)
    ours.model.double()
    ours.step = Step(ours.model, PNorm(2), ours.recipe, name)
    train([ours])
    model = resnet18(0, 1, 4).double()
    optimizer = kind(model.parameters(), weight_decay=0.01)
    for (pixels, labels), rate in zip(ours.batches.epoch(0), ours.recipe.rates(0, 6).tolist(), strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        inputs = (pixels.permute(0, 3, 1, 2) - ours.model.mean) / ours.model.deviation
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    torch.testing.assert_close(ours.model.network.state_dict(), model.state_dict())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_same_seed_gives_the_same_bits(digits, precision):
    first, second, other = (trained(digits, 3, seed, Hardware(precision=precision), epochs=1) for seed in (0, 0, 1))
    assert same_bits(first, second)
    assert not same_bits(first, other)
    state = [tensor for slots in first.step.optimizer.state.values() for tensor in slots.values()]
    assert {tensor.dtype for tensor in [*state, *first.model.parameters()]} == {torch.float32}


@pytest.mark.parametrize(
    ("q", "steps", "recipe"), [(1.1, 4, SMALL), (2, 6, SMALL), (20, 9, SMALL), (3, 4, OPTIONS), (3, 8, OPTIONS)]
)
def test_a_resumed_run_gives_the_same_bits(digits, tmp_path, q, steps, recipe):
    first, second = (Training(PNorm(q), recipe, digits, 0, Hardware()) for _ in range(2))

    def save():
        if first.progress.steps == steps:
            checkpoint.save(tmp_path / "run.pt", first.state_dict())

    train([first], save)
    second.load_state_dict(checkpoint.load(tmp_path / "run.pt"))
    train([second])
    assert same_bits(first, second)


def test_runs_trained_together_do_not_touch_each_other(digits):
    runs = [Training(PNorm(q), replace(SMALL, epochs=epochs), digits, 0, Hardware()) for q, epochs in ((3, 2), (10, 1))]
    train(runs)
    assert same_bits(runs[0], trained(digits))
    assert same_bits(runs[1], trained(digits, q=10, epochs=1))


@pytest.mark.parametrize(
    ("changes", "status", "steps"),
    [
        ({"target_accuracy": 1, "schedule": "constant"}, "fitted", 6),
        ({"target_accuracy": 1, "fit_on": "clean", "extra_epochs": 5}, "fitted", 12),
        ({"target_accuracy": 1, "max_steps": 8}, "stopped short", 8),
        ({"target_accuracy": 1, "schedule": "constant", "small_epochs": 1, "small_size": 6}, "fitted", 12),
        ({"extra_epochs": 1}, "stopped short", 18),
        ({"lr": 1e30, "epochs": 100}, "diverged", 2),
        ({"lr": 1e300, "max_steps": 1}, "diverged", 1),
    ],
)
def test_how_a_run_ends(digits, changes, status, steps):
    progress = trained(digits, **changes).progress
    assert (progress.status, progress.steps) == (status, steps)


def test_the_triangle_peaks_after_a_tenth_and_ends_low():
    recipe = Recipe(2.0, 10, schedule="triangle")
    rates = torch.cat([torch.tensor(recipe.rates(epoch, 10)) for epoch in range(11)])
    assert rates[[0, 9, 54, 99, 109]].tolist() == pytest.approx([0.2, 2, 1, 0.04, 0.04])


def test_pruning_matches_torchs_own(digits):
    from torch.nn.utils import prune

    training = trained(digits, batch_size=32, width=8)
    model, before = training.model, copy.deepcopy(training.model.state_dict())
    [row] = analysis.pruned_accuracies(model, *training.batches.held_set, [70])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    whole = model.accuracy(*training.batches.held_set)
    layers = [
        (m, "weight") for m in model.to(memory_format=torch.contiguous_format).modules() if isinstance(m, nn.Conv2d)
    ]
    prune.global_unstructured(layers, prune.L1Unstructured, amount=0.7)
    assert whole != row.accuracy == model.accuracy(*training.batches.held_set)


@pytest.mark.parametrize("scaled", [False, True])
def test_distance_is_the_bregman_divergence(scaled):
    a, b = np.random.default_rng(0).normal(size=(2, 3, 10))
    s = 2 * np.sqrt(np.mean(b**2, axis=1, keepdims=True)) if scaled else 1
    expected = np.sum((np.abs(a) ** 3 / 3 - np.abs(b) ** 3 / 3 - power(b, 2) * (a - b)) / s)
    assert analysis.distance(PNorm(3), scaled, torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


def test_a_histogram_counts_every_weight():
    counts = analysis.log_histogram(np.array([0, 1e-30, -1.05, 1.1, 1e9])).counts
    assert {index: count for index, count in enumerate(counts) if count} == {0: 2, 200: 2, 259: 1}


def test_a_checkpoint_is_never_unpickled_freely(tmp_path):
    torch.save({"format": 1, "training": PNorm(3)}, tmp_path / "code.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "code.pt").read_bytes()[:100])
    for name in ("code.pt", "cut.pt"):
        with pytest.raises(InputError, match=f"{name} is missing or damaged"):
            checkpoint.load(tmp_path / name)


def test_zeros_are_counted_in_the_weight_matrices_alone():
    network = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Linear(4, 3))
    with torch.no_grad():
        network[0].weight[0] = 0
        network[2].weight[:, 0] = torch.tensor([0, -0.0, 1e-40])
    zeros = analysis.share_of_zeros(network)
    assert (zeros.share, zeros.by_layer) == (6 / 20, {"0.weight": 4 / 8, "2.weight": 2 / 12})


def test_recomputed_batchnorm_statistics_are_torchs_and_leave_training_alone(digits):
    plain, fresh = trained(digits), trained(digits, batchnorm_images=400)
    assert all(map(torch.equal, plain.model.parameters(), fresh.model.parameters()))
    torch.optim.swa_utils.update_bn(fresh.batches.plain_sample(400).split(200), plain.model)
    for ours, theirs in zip(fresh.model.buffers(), plain.model.buffers(), strict=True):
        if ours.is_floating_point():
            torch.testing.assert_close(ours, theirs)
    assert fresh.progress.curve[-1].test_accuracy == plain.model.accuracy(*plain.batches.held_set)


@pytest.mark.parametrize("deterministic", [False, True])
def test_tuning_keeps_a_users_request_for_deterministic_kernels(monkeypatch, deterministic):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(cudnn, "deterministic", deterministic)
    with Hardware("cuda:0").tuned():
        assert (cudnn.enabled, cudnn.deterministic, cudnn.benchmark) == (True, deterministic, not deterministic)
    assert (cudnn.deterministic, cudnn.benchmark) == (deterministic, False)


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "float32"), ((9, 0), "bfloat16")])
def test_a_gpu_without_bfloat16_or_triton_is_served(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr("mirrorlab.optim.kernels._has_triton", lambda: False)
    assert Hardware.choose("cuda") == Hardware("cuda:0", precision, compile=False, capture=True)
    assert not Hardware.choose("cuda", compile=False).capture
