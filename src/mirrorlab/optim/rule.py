"""The mirror descent update, written once. It runs as it stands, or compiled into one fused kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import Number, Scaled


class Rule(NamedTuple):
    """The settings of one step. None switches a term off. Numbers given as tensors can change with no recompile."""

    potential: Potential
    from_origin: bool = False  # ψ measures the change from the starting weights, as under `reach`
    lr: Number = 1.0
    momentum: Number | None = None
    undamped: Number | None = None  # 1 − dampening
    weight_decay: Number | None = None
    nesterov: bool = False
    maximize: bool = False


class Slot(NamedTuple):
    """Some weights and their state."""

    weights: Tensor
    dual: Tensor | None = None  # None when z = w
    momentum_buffer: Tensor | None = None
    origin: Tensor | None = None  # the starting weights, in the few cases where they must be stored
    scale: Tensor | None = None


def update(slot: Slot, grad: Tensor, rule: Rule, watch: bool) -> None:
    """z ← z − η·direction and w ← (∇ψ)⁻¹(z), in place. With `watch`, edits to the weights are adopted first."""
    if watch:
        adopt_edits(slot, rule)
    w, z = slot.weights, slot.dual
    if z is None:
        _add(w, _direction(slot, w, grad, rule), -rule.lr, in_place=True)
    else:
        move_dual(slot, _add(z, _direction(slot, z, grad, rule), -rule.lr), rule)


def move_dual(slot: Slot, moved: Tensor, rule: Rule) -> None:
    """Make `moved` the slot's dual, and give the weights the values that it stands for."""
    w, z, s = slot.weights, slot.dual, slot.scale
    assert z is not None
    if not dual_gives_weights(slot, rule):  # w ← w + s·((∇ψ)⁻¹(moved/s) − (∇ψ)⁻¹(z/s))
        assert s is not None
        w.addcmul_(rule.potential.inverse(moved / s).sub_(rule.potential.inverse(z / s)), s)
    else:
        # A weight whose dual stays put keeps its value. Otherwise rounding would move it, and a small weight whose dual
        # has underflowed at large q would come back as 0. The mask is of floats, which a CPU handles five times faster.
        changed = z.ne_(moved)
        if not w.is_cpu:  # a GPU's logarithm may read a subnormal number as 0
            changed *= (moved == 0) | (moved.abs() >= torch.finfo(z.dtype).tiny)
        if not rule.potential.separable:
            changed = changed.max()
        w.lerp_(potential_of(slot, rule).inverse(moved).to(w.dtype), changed.to(w.dtype))
    z.copy_(rule.potential.canonical(moved))


def adopt_edits(slot: Slot, rule: Rule) -> None:
    """Where a weight is not the one that its dual gives, someone pruned, clamped or loaded it: keep the weight."""
    w, z, psi = slot.weights, slot.dual, potential_of(slot, rule)
    assert z is not None
    expected = psi.inverse(z)
    agree = _equal(expected.to(w.dtype), w)
    if rule.potential.decomposes:  # a decomposition rounds differently on another device or number of threads
        rounding = torch.finfo(w.dtype).eps * w.abs() + 256 * torch.finfo(z.dtype).eps * expected.abs().max()
        agree = (expected - w).abs() <= rounding
    if slot.origin is not None:  # an edit is no part of the change that training made, so it moves the origin
        slot.origin.copy_(torch.where(agree, slot.origin, w - (expected - slot.origin)))
    else:
        z.copy_(torch.where(agree if rule.potential.separable else agree.all(), z, psi.mirror(w.to(z.dtype))))


def dual_gives_weights(slot: Slot, rule: Rule) -> bool:
    """False if there is no dual, or if it gives only a change that steps add to the weights.

    Edits to the weights are then kept without a check.
    """
    return slot.dual is not None and (slot.origin is not None or not rule.from_origin)


def potential_of(slot: Slot, rule: Rule) -> Potential:
    """The rule's potential, with the slot's scale and origin."""
    return rule.potential if slot.scale is None else Scaled(rule.potential, slot.scale, slot.origin)


def _equal(a: Tensor, b: Tensor) -> Tensor:
    if a.element_size() > 2:
        return a == b
    # By their bits, as the compiler would drop a cast to half precision, and every rounded weight would look edited.
    a, b = a.view(torch.int16), b.view(torch.int16)
    return (a == b) | ((a | b) & 0x7FFF == 0)  # −0 is 0


def _direction(slot: Slot, z: Tensor, grad: Tensor, rule: Rule) -> Tensor:
    """The gradient, with weight decay and momentum in the order that `torch.optim.SGD` applies them."""
    direction = (-grad if rule.maximize else grad).to(z.dtype)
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
