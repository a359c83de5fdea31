"""Spectral: its formulas, and its steps in SMD."""

import copy
import io
import math

import numpy as np
import pytest
import torch

from mirrorlab import SMD, ElasticNet, Entropy, Hypentropy, Mirrored, PNorm, Spectral
from mirrorlab.errors import InputError
from mirrorlab.optim import bucket

FAMILY = [PNorm(1.1), PNorm(1.5), PNorm(2), PNorm(3), Hypentropy(0.3), ElasticNet(0.8)]
SHAPES = [(4, 4), (6, 3), (3, 6), (4, 2, 2, 2), (5,)]


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def with_singular_values(sizes, rows, columns):
    left, right = (torch.linalg.qr(normal(count, len(sizes), seed=count)).Q for count in (rows, columns))
    return left * torch.tensor(sizes, dtype=torch.float64) @ right.T


def step(optimizer, w, grad):
    w.grad = grad.to(w.dtype)
    optimizer.step()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("phi", FAMILY, ids=str)
def test_the_formulas_agree_with_autograd(phi, shape):
    psi, w, changes = Spectral(phi), normal(*shape).requires_grad_(), normal(3, *shape, seed=1)
    z = psi.mirror(w).detach()
    torch.testing.assert_close(z, torch.autograd.grad(psi.value(w), w)[0])
    torch.testing.assert_close(psi.inverse(z), w)
    expected = torch.stack([torch.autograd.functional.vjp(psi.inverse, z, change)[1] for change in changes])
    torch.testing.assert_close(psi.curvature(z, changes), expected)
    torch.testing.assert_close(psi.curvature(z, changes[0]), expected[0])


@pytest.mark.parametrize("sizes", [[1, 1, 1], [1.2, 1.2, 0], [1, 0, 0], [0, 0, 0], [1, 1 + 1e-11, 0.5]], ids=str)
@pytest.mark.parametrize("phi", FAMILY, ids=str)
def test_the_curvature_is_right_at_repeated_and_zero_singular_values(phi, sizes):
    psi, z, change = Spectral(phi), with_singular_values(sizes, 3, 5), normal(3, 5)
    found = psi.curvature(z, change)
    assert found.isfinite().all()
    if phi != PNorm(3) or 0 not in sizes:  # there the map is vertical
        difference = (psi.inverse(z + 1e-7 * change) - psi.inverse(z - 1e-7 * change)) / 2e-7
        torch.testing.assert_close(found, difference, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("phi", [PNorm(1.1), PNorm(10), ElasticNet(5)], ids=str)
def test_the_maps_keep_a_low_rank(phi, dtype):
    psi, w = Spectral(phi), with_singular_values([1.2, 1], 30, 20).to(dtype)
    for mapped in (psi.mirror(w), psi.inverse(10 * w)):
        assert torch.linalg.matrix_rank(mapped, rtol=1e-5) == 2


def test_its_norm_is_the_schatten_norm():
    w = with_singular_values([3, 4], 4, 3)
    assert float(Spectral(PNorm(3)).norm(w)) == pytest.approx(91 ** (1 / 3))
    assert float(Spectral(Hypentropy(1)).norm(w)) == pytest.approx(7)


def test_it_refuses_a_potential_that_is_not_an_even_sum():
    with pytest.raises(InputError, match="Spectral needs"):
        Spectral(Entropy())


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_takes_the_steps_of_singular_value_thresholding(memory_format):
    w = torch.zeros(4, 2, 3, 3, dtype=torch.float64).to(memory_format=memory_format).requires_grad_()
    bias = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    optimizer, z = SMD([w, bias], 0.1, Spectral(ElasticNet(1))), np.zeros((4, 18))
    for seed in range(6):
        bias.grad = torch.ones_like(bias)
        step(optimizer, w, grad := normal(4, 2, 3, 3, seed=seed))
        z -= 0.1 * grad.numpy().reshape(4, 18)
    left, sizes, right = np.linalg.svd(z, full_matrices=False)
    assert 0 < (sizes > 1).sum() < 4
    np.testing.assert_allclose(w.detach().flatten(1), left * np.maximum(sizes - 1, 0) @ right, atol=1e-13)
    np.testing.assert_allclose(bias.detach(), -0.6)


@pytest.mark.parametrize("accelerator", [False, True])
@pytest.mark.parametrize("settings", [{}, {"scaled": True, "momentum": 0.9}, {"reach": 0.1}], ids=str)
def test_a_step_costs_one_decomposition_and_still_sees_an_edit(settings, accelerator, monkeypatch):
    monkeypatch.setattr(bucket, "on_accelerator", lambda device: accelerator)
    w, calls, svd = normal(5, 4, dtype=torch.float32).requires_grad_(), [], torch.linalg.svd
    optimizer = SMD([w], 1e-3, Spectral(PNorm(2.5)), **settings)
    step(optimizer, w, normal(5, 4))
    monkeypatch.setattr(torch.linalg, "svd", lambda *args, **kwargs: calls.append(1) or svd(*args, **kwargs))
    for seed in range(3):
        step(optimizer, w, normal(5, 4, seed=seed))
    assert len(calls) == 3
    w.data[0, 0] = 7
    step(optimizer, w, normal(5, 4))
    assert w[0, 0].item() == pytest.approx(7, abs=0.1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_saved_state_resumes_with_its_resting_singular_values(dtype):
    w = torch.zeros(6, 5, dtype=dtype, requires_grad=True)
    optimizer = SMD([w], 0.3, Spectral(ElasticNet(2)), momentum=0.5)
    for seed in range(3):
        step(optimizer, w, normal(6, 5, seed=seed))
    assert 0 < torch.linalg.matrix_rank(w.float(), rtol=0.01) < 5
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    twin = copy.deepcopy(w)
    twin.data.mul_(1 + 3e-7)  # as after a decomposition on another machine
    resumed = SMD([twin])
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    step(optimizer, w, normal(6, 5, seed=9))
    step(resumed, twin, normal(6, 5, seed=9))
    assert torch.equal(twin, w)


@pytest.mark.parametrize("q", [1.5, 6])
def test_scaled_steps_are_about_the_size_of_sgds(q):
    w = (0.05 * normal(8, 200, dtype=torch.float32)).requires_grad_()
    start, grad = w.detach().clone(), normal(8, 200, seed=1)
    step(SMD([w], 1e-4, Spectral(PNorm(q)), scaled=True), w, grad)
    assert 0.4 < (w - start).norm() / (1e-4 * grad.norm()) < 1.5


def test_at_q_2_it_is_the_plain_optimizer():
    w, twin = (normal(3, 4).requires_grad_() for _ in range(2))
    step(Mirrored([w], Spectral(PNorm(2)), torch.optim.Adam, lr=0.1), w, normal(3, 4, seed=1))
    step(torch.optim.Adam([twin], lr=0.1), twin, normal(3, 4, seed=1))
    assert torch.equal(w, twin)


def test_an_infinite_gradient_gives_nan_as_other_potentials_do():
    w = normal(3, 4).requires_grad_()
    step(SMD([w], 0.1, psi := Spectral(PNorm(1.5))), w, torch.full((3, 4), math.inf))
    assert w.isnan().all()
    assert psi.value(w).isnan()
