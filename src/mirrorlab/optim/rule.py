"""The mirror descent update, written once. It runs as it stands, or compiled into fused kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from mirrorlab.potentials import Number, Potential, Scaled


class Rule(NamedTuple):
    """The settings of one step. None switches a term off; tensors let a compiled step outlive a change."""

    potential: Potential
    lr: Number
    momentum: Number | None
    undamped: Number | None  # 1 − dampening
    weight_decay: Number | None
    nesterov: bool
    maximize: bool


class Slot(NamedTuple):
    """Some weights and their state."""

    weights: Tensor
    grad: Tensor
    dual: Tensor | None = None  # None when z = w
    momentum_buffer: Tensor | None = None
    scale: Tensor | None = None
    origin: Tensor | None = None


def adopt_edits(slot: Slot, rule: Rule) -> None:
    """Where a weight is not the one that its dual gives, someone pruned, clamped or loaded it: believe the weight."""
    w, z, psi = slot.weights, slot.dual, _potential(slot, rule)
    if z is not None:
        agree = _equal(psi.inverse(z).to(w.dtype), w)
        z.copy_(torch.where(agree if rule.potential.separable else agree.all(), z, psi.mirror(w.to(z.dtype))))


def advance(slot: Slot, rule: Rule) -> None:
    """z ← z − η·direction and w ← (∇ψ)⁻¹(z), in place."""
    w, z = slot.weights, slot.dual
    if z is None:
        _add(w, _direction(slot, w, rule), -rule.lr, in_place=True)
        return

    moved = _add(z, _direction(slot, z, rule), -rule.lr)
    # A weight whose dual stays put keeps its value. Otherwise rounding would move it, and a small weight whose dual
    # has underflowed at large q would come back as 0. The mask is of floats, which a CPU handles five times faster.
    changed = z.ne_(moved)
    if not w.is_cpu:  # a GPU's logarithm may read a subnormal number as 0
        changed *= (moved == 0) | (moved.abs() >= torch.finfo(z.dtype).tiny)
    if not rule.potential.separable:
        changed = changed.max()
    w.lerp_(_potential(slot, rule).inverse(moved).to(w.dtype), changed.to(w.dtype))
    z.copy_(rule.potential.canonical(moved))


def update(slots: list[Slot], rule: Rule, watch: bool) -> None:
    for slot in slots:
        if watch:
            adopt_edits(slot, rule)
        advance(slot, rule)


def _equal(a: Tensor, b: Tensor) -> Tensor:
    if a.element_size() > 2:
        return a == b
    # By their bits, as the compiler would drop a cast to half precision, and every rounded weight would look edited.
    a, b = a.view(torch.int16), b.view(torch.int16)
    return (a == b) | ((a | b) & 0x7FFF == 0)  # −0 is 0


def _potential(slot: Slot, rule: Rule) -> Potential:
    return rule.potential if slot.scale is None else Scaled(rule.potential, slot.scale, slot.origin)


def _direction(slot: Slot, z: Tensor, rule: Rule) -> Tensor:
    """The gradient, with weight decay and momentum in the order that `torch.optim.SGD` applies them."""
    direction = (-slot.grad if rule.maximize else slot.grad).to(z.dtype)
    if rule.weight_decay is not None:
        direction = _add(direction, z, rule.weight_decay)
    if rule.momentum is None or slot.momentum_buffer is None:
        return direction
    share = 1 if rule.undamped is None else rule.undamped
    velocity = _add(slot.momentum_buffer.mul_(rule.momentum), direction, share, in_place=True)
    return _add(direction, velocity, rule.momentum) if rule.nesterov else velocity


def _add(a: Tensor, b: Tensor, factor: Number, in_place: bool = False) -> Tensor:
    """a + factor·b in one pass, without reading a tensor `factor` back to the host."""
    if isinstance(factor, Tensor):
        return a.addcmul_(b, factor) if in_place else a.addcmul(b, factor)
    return a.add_(b, alpha=factor) if in_place else a.add(b, alpha=factor)
