import doctest
import math
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp, mpf
from references import Cosh

from mirrorlab import SMD, ElasticNet, Entropy, Hypentropy, PNorm, Potential, Quadratic
from mirrorlab.potentials.base import Scaled
from mirrorlab.potentials.power import _exp2, _log2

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


@given(qs, st.floats(0.1, 10))
def test_the_scale_gives_a_typical_weight_unit_curvature(q, size):
    start = torch.tensor([size, -size], dtype=torch.float64, requires_grad=True)
    psi = Scaled(PNorm(q), PNorm(q).scale_for(start.detach()))
    [curvature] = torch.autograd.grad(psi.mirror(start).sum(), start)
    assert curvature.tolist() == pytest.approx([1, 1])


@pytest.mark.parametrize("q", [1, 0.5, -2, 1.001, 21, math.inf, math.nan])
def test_a_q_that_cannot_be_served_is_refused(q):
    with pytest.raises(ValueError, match=f"got {q}"):
        PNorm(q)


def family(name, knob):
    """A potential, and the same ψ in 60-digit arithmetic. `knob` is from 0 to 1."""
    q, small = 1.01 + 18.99 * knob**2, 10 ** (2 - 8 * knob)
    H = torch.eye(4, dtype=torch.float64) + 10 * knob
    sums = {
        "q-norm": (PNorm(q), lambda w: abs(w) ** mpf(q) / mpf(q)),
        "hypentropy": (Hypentropy(small), lambda w: w * mp.asinh(w / small) - mp.hypot(w, small)),
        "entropy": (Entropy(), lambda w: w * mp.log(w) - w),
        "simplex": (Entropy(simplex=True), lambda w: w * mp.log(w) - w),
        "elastic net": (ElasticNet(knob), lambda w: knob * abs(w) + w * w / 2),
        "a user's own": (Cosh(), mp.cosh),
    }
    if name in sums:
        return sums[name][0], lambda w: mp.fsum(map(sums[name][1], w))
    H = H if name == "full H" else torch.diag(H[0])
    psi = Quadratic(H if name == "full H" else H.diagonal())
    return psi, lambda w: (mp.matrix(w).T * mp.matrix(H.tolist()) * mp.matrix(w))[0] / 2


def point(name, seed):
    w = torch.randn(4, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return w.softmax(0) if name == "simplex" else w.exp() if name == "entropy" else w


FAMILIES = ["q-norm", "hypentropy", "entropy", "simplex", "elastic net", "full H", "diagonal H", "a user's own"]
every_family = pytest.mark.parametrize("name", FAMILIES)
knobs, seeds = st.floats(0.01, 1), st.integers(0, 10**6)


@every_family
@given(knobs, seeds)
def test_inverse_undoes_mirror_which_is_the_gradient_of_value(name, knob, seed):
    (psi, _), w = family(name, knob), point(name, seed).requires_grad_()
    torch.testing.assert_close(psi.mirror(w), torch.autograd.grad(psi.value(w), w)[0], rtol=1e-8, atol=1e-12)
    torch.testing.assert_close(psi.inverse(psi.mirror(w)), w, rtol=1e-9, atol=0)
    narrow = w.detach().float()
    torch.testing.assert_close(psi.inverse(psi.mirror(narrow)).float(), narrow, rtol=1e-5, atol=0)


@every_family
@given(knobs, seeds, st.integers(0, 13))
def test_the_divergence_keeps_its_digits_between_near_points(name, knob, seed, decades):
    (psi, exact), b = family(name, knob), point(name, seed)
    a = b + 10.0**-decades * (point(name, seed + 1) - b)
    with mp.workdps(60):
        near, far = [mpf(x) for x in b.tolist()], [mpf(x) for x in a.tolist()]
        slope = mp.diff(lambda t: exact([x + t * (y - x) for x, y in zip(near, far, strict=True)]), 0)
        expected = float(exact(far) - exact(near) - slope)
    # With only its mirror map to go on, a user's potential loses one digit for each decade.
    tolerance = max(1e-9, 10.0 ** (decades - 14)) if name == "a user's own" else 1e-9
    assert psi.divergence(a, b).item() == pytest.approx(expected, rel=tolerance, abs=0)
    assert psi.divergence(a, b) > 0
    assert psi.divergence(b, b) == 0


@every_family
@given(knobs, seeds)
def test_curvature_is_the_jacobian_of_inverse(name, knob, seed):
    psi, rows = family(name, knob)[0], torch.stack([point("", seed + 1), point("", seed + 2)])
    z = psi.mirror(point(name, seed))
    expected = rows @ torch.autograd.functional.jacobian(psi.inverse, z)
    with torch.inference_mode():
        torch.testing.assert_close(psi.curvature(z.clone(), rows), expected)
        torch.testing.assert_close(Potential.curvature(psi, z.clone(), rows), expected)


def test_a_large_float32_tensor_stays_on_the_simplex():
    psi, z = Entropy(simplex=True), 3 * torch.randn(2_000_000, generator=torch.Generator().manual_seed(0))
    w = psi.inverse(z)
    assert float(w.double().sum()) == pytest.approx(1, abs=1e-6)
    torch.testing.assert_close(psi.inverse(psi.mirror(w)).double(), z.double().softmax(0), rtol=1e-5, atol=0)


def test_a_quadratic_takes_any_numpy_view():
    assert Quadratic(np.array([1.0, 2.0])[::-1]).mirror(torch.ones(2)).tolist() == [2, 1]


def test_a_stored_dual_decides_the_divergence_where_mirror_cannot():
    a, b = torch.tensor([2.0, 1.0]), torch.tensor([0.0, 1.0])
    assert ElasticNet(1).divergence(a, b).item() == 4
    assert ElasticNet(1).divergence(a, b, dual=torch.tensor([0.5, 2.0])).item() == 3
    underflowed = Entropy(simplex=True).divergence(torch.tensor([0.5, 0.5]), b, dual=torch.tensor([-1995.0, 5.0]))
    assert underflowed.item() == pytest.approx(1000 - math.log(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Hypentropy(0), "beta .* got 0"),
        (lambda: ElasticNet(-1), "l1 .* got -1"),
        (lambda: Entropy().mirror(torch.tensor([1.0, -2.0])), "positive weights"),
        (lambda: Entropy().value(torch.tensor([1.0, -2.0])), "positive weights"),
        (lambda: Entropy(simplex=True).mirror(torch.ones(2)), "sum to 1, got 2"),
        (lambda: Quadratic([[1e9, 0, 0], [0, 1, 0.9], [0, -0.9, 1]]), r"not symmetric: H\[1, 2\]"),
        (lambda: Quadratic([[1, 2], [3, 4]]), r"not symmetric: H\[0, 1\] is 2 and H\[1, 0\] is 3"),
        (lambda: Quadratic([[1, 2], [2, 1]]), "not positive definite: its eigenvalues run from -1 to 3"),
        (lambda: Quadratic([[0.1, 0.3], [0.3, 0.9]]), "not positive definite"),
        (lambda: Quadratic([1, 0]), "entry 1 of its diagonal is 0"),
        (lambda: Quadratic([1, math.nan]), "finite"),
        (lambda: Quadratic([[1, 2, 3]]), "square"),
        (Quadratic, "condition"),
    ],
)
def test_what_is_outside_a_domain_is_refused_with_the_reason(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kind", [SMD, PNorm, Hypentropy, Entropy, ElasticNet, Quadratic])
def test_docstring_examples(kind):
    outcome = doctest.testmod(sys.modules[kind.__module__])
    assert outcome.attempted
    assert not outcome.failed


@given(st.floats(-44, 38))
def test_the_logarithm_for_compiled_loops_is_good_to_float32(decade):
    x = (10**decade * torch.linspace(1, 2, 101, dtype=torch.float64)).float()
    torch.testing.assert_close(_log2(x).double(), x.double().log2(), rtol=2e-7, atol=2e-7)


@given(st.floats(-126, 126))
def test_the_exponential_for_compiled_loops_is_good_to_float32(start):
    x = start + torch.linspace(0, 1, 101)
    torch.testing.assert_close(_exp2(x).double(), x.double().exp2(), rtol=2e-7, atol=0)


def test_the_exponential_for_compiled_loops_underflows_and_overflows():
    assert _exp2(torch.tensor([-1e4, -200, 128, 129.3, 1e4])).tolist() == [0, 0, *[float("inf")] * 3]


@pytest.mark.parametrize(
    ("psi", "norm"),
    [(PNorm(3), 91 ** (1 / 3)), (Hypentropy(0.1), 7), (ElasticNet(1), 5), (Quadratic([1, 2]), 41**0.5)],
)
def test_norms(psi, norm):
    assert psi.norm(torch.tensor([3.0, -4.0])).item() == pytest.approx(norm)
