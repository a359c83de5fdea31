"""The theorems of Azizan and Hassibi (arXiv 1806.00952) as measurements on a run, from whatever made it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mirrorlab.linear.problems import Vector
from mirrorlab.linear.regression.projection import project
from mirrorlab.potentials import Potential

IDENTITY_TOLERANCE = 1e-10  # the identity is exact, so this is room for float64's rounding alone
LIMIT_TOLERANCE = 1e-6

Function = Callable[[Tensor], Tensor]


class Trajectory(NamedTuple):
    """Row 0 is the start. Step i descended `losses[i]` at `rates[i]`, from row i to row i + 1."""

    weights: Tensor
    duals: Tensor
    losses: Sequence[Function]
    rates: Sequence[float]


def identity_errors(psi: Potential, run: Trajectory, reference: Tensor) -> tuple[Vector, float]:
    """How far each step, and the whole run, is from the fundamental identity, relative to the size of its terms.

    D_ψ(w, wᵢ₋₁) + η Lᵢ(w) = D_ψ(w, wᵢ) + Eᵢ + η D_Lᵢ(w, wᵢ₋₁), where Eᵢ = D_{ψ − ηLᵢ}(wᵢ, wᵢ₋₁) + η Lᵢ(wᵢ)
    and w is any `reference`. Each gradient is autograd's, so a mirror map that is not ∇ψ can't vouch for itself.
    """
    points, rates = run.weights, torch.tensor(run.rates, dtype=torch.float64)
    before, after = points[:-1], points[1:]
    heights, slopes = _with_gradients([psi.value] * len(points), points)
    # At a kink, such as the elastic net's at 0, the stored dual says which subgradient the run has reached.
    at_kink = (points == 0) & (torch.stack([psi.inverse(z) for z in run.duals]) == 0)
    slopes = torch.where(at_kink, run.duals, slopes)
    loss_before, gradients = _with_gradients(run.losses, before)
    loss_after = torch.stack([loss(w) for loss, w in zip(run.losses, after, strict=True)])
    loss_at_reference = torch.stack([loss(reference) for loss in run.losses])

    distances = _bregman(psi.value(reference) - heights, slopes, reference - points)
    moved = _bregman(heights.diff(), slopes[:-1], after - before)
    effort = moved - rates * _bregman(loss_after - loss_before, gradients, after - before) + rates * loss_after
    bend = rates * _bregman(loss_at_reference - loss_before, gradients, reference - before)
    terms = torch.stack([distances[:-1], -distances[1:], rates * loss_at_reference, -effort, -bend])
    telescoped = torch.cat([distances[:1], -distances[-1:], terms[2:].sum(1)])
    return _imbalance(terms).numpy(), float(_imbalance(telescoped))


def _with_gradients(functions: Sequence[Function], points: Tensor) -> tuple[Tensor, Tensor]:
    points = points.detach().requires_grad_()
    values = torch.stack([function(w) for function, w in zip(functions, points, strict=True)])
    return values.detach(), torch.autograd.grad(values.sum(), points)[0]


def _bregman(rise: Tensor, slopes: Tensor, steps: Tensor) -> Tensor:
    return rise - (slopes * steps).sum(1)


def _imbalance(terms: Tensor) -> Tensor:
    return terms.sum(0).abs() / terms.abs().sum(0)


def relative_distance(w: Vector, exact: Vector) -> float:
    with np.errstate(all="ignore"):  # a diverged run is infinitely far
        return float(np.linalg.norm(w - exact) / np.linalg.norm(exact))


def exact_limit(X: Vector, y: Vector, psi: Potential, w0: Vector | None = None) -> Vector:
    """The fit nearest w₀ in Bregman divergence, which from None is the fit of least ψ.

    It is NaN unless `project` certifies it, so that whatever is measured against it fails.
    """
    found = project(X, y, psi, w0)
    return found.w if found.converged else np.full(X.shape[1], math.nan)


def step_bound(X: Vector, psi: Potential, duals: Vector) -> float:
    """The largest η at which each ψ − η(yᵢ − xᵢ·w)²/2 is convex about the given dual points: 1 / max xᵢ·∇²ψ*(z)xᵢ.

    For a separable ψ it covers the whole box that they span, and is 0 if ψ is flat anywhere in it. That holds
    where the curvature rises or falls with |z|, as in every built-in potential.
    """
    rows, points = torch.from_numpy(X), torch.from_numpy(duals)
    if psi.separable:
        low, high = points.aminmax(dim=0)
        extremes = (low, high, torch.zeros_like(low).clamp(low, high))
        steepest = torch.stack([psi.curvature(z, torch.ones_like(z)) for z in extremes]).amax(0)
        return float(1 / (rows.square() * steepest).where(rows != 0, 0).sum(1).max())
    return float(1 / torch.stack([(psi.curvature(z, rows) * rows).sum(1).max() for z in points]).max())


def into_domain(psi: Potential, w: Vector) -> Vector:
    """w itself, or its sizes, or those scaled to a sum of 1: the first that ψ accepts."""
    sizes = np.abs(w) if w.all() else np.ones_like(w)  # a zero is outside the entropy's domain
    for candidate in (w, sizes):
        try:
            psi.check(torch.from_numpy(candidate))
        except ValueError:
            continue
        return candidate
    shares = sizes / sizes.sum()
    psi.check(torch.from_numpy(shares))
    return shares
