import doctest
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mirrorlab import PNorm, optim
from mirrorlab.potentials import Scaled

qs = st.floats(1.01, 20)
sizes = st.floats(1e-12, 100)
weights = st.lists(sizes | sizes.map(lambda x: -x), min_size=4, max_size=4)


def test_closed_forms():
    psi, w = PNorm(3), torch.tensor([-2.0, 0.0, 0.5])
    assert psi.value(w).item() == pytest.approx(8.125 / 3)
    assert psi.mirror(w).tolist() == [-4, 0, 0.25]
    assert psi.inverse(torch.tensor([-9.0, 0.0])).tolist() == [-3, 0]
    assert PNorm(2).divergence(w, torch.ones(3)).item() == pytest.approx((9 + 1 + 0.25) / 2)


@given(qs, weights)
def test_float32_weights_survive_the_round_trip(q, w):
    w = torch.tensor([*w, 0.0])
    torch.testing.assert_close(PNorm(q).inverse(PNorm(q).mirror(w)).float(), w, rtol=1e-5, atol=0)


@given(qs, weights, st.floats(0.01, 10))
def test_mirror_is_the_gradient_of_value(q, w, scale):
    w = torch.tensor(w, dtype=torch.float64, requires_grad=True)
    for psi in (PNorm(q), Scaled(PNorm(q), torch.tensor(scale, dtype=torch.float64))):
        [gradient] = torch.autograd.grad(psi.value(w), w)
        torch.testing.assert_close(psi.mirror(w), gradient, rtol=1e-10, atol=0)


@given(qs, st.integers(0, 1000))
def test_three_point_identity(q, seed):
    a, b, c = torch.randn(3, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) / 2
    psi = PNorm(q)
    gap = psi.divergence(a, b) + psi.divergence(b, c) - psi.divergence(a, c)
    assert gap.item() == pytest.approx(((psi.mirror(c) - psi.mirror(b)) @ (a - b)).item(), rel=1e-8, abs=1e-12)
    assert psi.divergence(a, b) > 0
    assert psi.divergence(a, a) == 0


@given(qs, st.floats(0.003, 10))
def test_the_scale_gives_a_typical_weight_unit_curvature(q, size):
    start = torch.tensor([size, -size], dtype=torch.float64, requires_grad=True)
    psi = Scaled(PNorm(q), PNorm(q).scale_for(start.detach()))
    [curvature] = torch.autograd.grad(psi.mirror(start).sum(), start)
    assert curvature.tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize("q", [1, 0.5, -2, 1.001, 21, math.inf, math.nan])
def test_a_q_that_cannot_be_served_is_refused(q):
    with pytest.raises(ValueError, match=f"got {q}"):
        PNorm(q)


@pytest.mark.parametrize("module", [optim])
def test_docstring_examples(module):
    outcome = doctest.testmod(module)
    assert outcome.attempted
    assert not outcome.failed
