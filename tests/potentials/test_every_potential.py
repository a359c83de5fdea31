"""Each exported potential against autograd. A new one is found by its export, and needs no line here."""

from dataclasses import fields

import pytest
import torch

from mirrorlab import PNorm, Potential, Quadratic, potentials
from mirrorlab.potentials.parametric import rebuild

W = 0.5 + torch.rand(4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
CHANGE = torch.randn(4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def example(name):
    kind, values = getattr(potentials, name), {float: 1.5, Potential: PNorm(3)}
    if kind is Quadratic:
        return Quadratic(condition=5)
    return kind(**{field.name: values[field.type] for field in fields(kind) if field.type in values})


EXAMPLES = [example(name) for name in potentials.__all__ if name != "Potential"]
each = pytest.mark.parametrize("psi", EXAMPLES, ids=str)


@each
def test_the_mirror_map_is_the_gradient_and_the_inverse_undoes_it(psi):
    w = W.clone().requires_grad_()
    torch.testing.assert_close(psi.mirror(W), torch.autograd.grad(psi.value(w), w)[0])
    torch.testing.assert_close(psi.inverse(psi.mirror(W)), W)
    torch.testing.assert_close(psi.for_step(torch.tensor).inverse(psi.mirror(W)), W)


@each
def test_the_curvature_is_the_slope_of_the_inverse(psi):
    z, step = psi.mirror(W), 1e-6 * CHANGE
    torch.testing.assert_close(psi.curvature(z, CHANGE), (psi.inverse(z + step) - psi.inverse(z - step)) / 2e-6)


@each
def test_the_divergence_between_near_points_is_its_second_order_term(psi):
    near = W + 1e-6 * CHANGE
    expected = ((psi.mirror(near) - psi.mirror(W)) * (near - W)).sum() / 2
    torch.testing.assert_close(psi.divergence(near, W), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("psi", [psi for psi in EXAMPLES if not isinstance(psi, Quadratic)], ids=str)
def test_the_description_rebuilds_it(psi):
    assert rebuild(psi.describe()) == psi
