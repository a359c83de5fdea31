"""The mirror descent update, written once. It runs as it stands, or compiled into fused kernels."""

from collections.abc import Callable
from functools import cache
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor

from mirrorlab.potentials import Number, Potential, Scaled

_PIECE_BYTES = 1 << 19


class Rule(NamedTuple):
    """The settings of one step. None switches a term off; tensors let a compiled step outlive a change."""

    potential: Potential | None  # None when z = w
    lr: Number
    momentum: Number | None
    undamped: Number  # 1 − dampening
    weight_decay: Number | None
    nesterov: bool
    maximize: bool


class Slot(NamedTuple):
    """One parameter and its state."""

    weights: Tensor
    grad: Tensor
    dual: Tensor | None
    written: Tensor | None  # the weights as the last step left them
    velocity: Tensor | None
    scale: Tensor | None


def update(slots: list[Slot], rule: Rule) -> None:
    """z ← z − η·direction and w ← (∇ψ)⁻¹(z), in place."""
    for slot in slots:
        w, z = slot.weights, slot.dual
        if z is None or rule.potential is None:
            _add(w, _direction(slot, w, rule), -rule.lr, in_place=True)
            continue

        separable = rule.potential.separable
        psi = rule.potential if slot.scale is None else Scaled(rule.potential, slot.scale)
        if slot.written is not None and _may_differ(w, slot.written):
            # Someone pruned, clamped or loaded the weights, so the stored dual is out of date there.
            untouched = w == slot.written
            z.copy_(torch.where(untouched if separable else untouched.all(), z, psi.mirror(w.to(z.dtype))))

        moved = _add(z, _direction(slot, z, rule), -rule.lr)
        # A weight whose dual stays put keeps its value. Otherwise a small weight, whose dual has
        # underflowed to 0 at large q, would come back as 0.
        still = moved == z
        if not w.is_cpu:  # a GPU's logarithm may read a subnormal number as 0
            still |= (moved != 0) & (moved.abs() < torch.finfo(z.dtype).tiny)
        w.copy_(torch.where(still if separable else still.all(), w, psi.inverse(moved)))
        z.copy_(moved)
        if slot.written is not None:
            slot.written.copy_(w)


def _direction(slot: Slot, z: Tensor, rule: Rule) -> Tensor:
    """The gradient, with weight decay and momentum in the order that `torch.optim.SGD` applies them."""
    direction = (-slot.grad if rule.maximize else slot.grad).to(z.dtype)
    if rule.weight_decay is not None:
        direction = _add(direction, z, rule.weight_decay)
    if rule.momentum is None or slot.velocity is None:
        return direction
    velocity = _add(slot.velocity.mul_(rule.momentum), direction, rule.undamped, in_place=True)
    return _add(direction, velocity, rule.momentum) if rule.nesterov else velocity


def _add(a: Tensor, b: Tensor, factor: Number, in_place: bool = False) -> Tensor:
    """a + factor·b in one pass, without reading a tensor `factor` back to the host."""
    if isinstance(factor, Tensor):
        return a.addcmul_(b, factor) if in_place else a.addcmul(b, factor)
    return a.add_(b, alpha=factor) if in_place else a.add(b, alpha=factor)


def _may_differ(a: Tensor, b: Tensor) -> bool:
    # Asking saves a mirror map, but it would break a compiled graph or make the host wait for a GPU.
    return torch.compiler.is_compiling() or not a.is_cpu or not torch.equal(a, b)


def eager_update(slots: list[Slot], rule: Rule) -> None:
    """`update` without a compiler. A CPU takes large tensors in pieces, so that its passes stay in cache."""
    if rule.potential is not None and rule.potential.separable and slots[0].weights.is_cpu:
        slots = [piece for slot in slots for piece in _pieces(slot)]
    update(slots, rule)


def _pieces(slot: Slot) -> list[Slot]:
    count = slot.weights.numel() * slot.weights.element_size() // _PIECE_BYTES
    if count < 2:
        return [slot]
    columns = [repeat(t) if t is None or t is slot.scale else t.chunk(count) for t in slot]
    return [Slot(*piece) for piece in zip(*columns, strict=False)]


def can_compile_for(device: torch.device) -> bool:
    """Whether `torch.compile` can make kernels for this CUDA device. Windows and old GPUs lack Triton."""
    return device.type == "cuda" and _has_triton()


@cache
def _has_triton() -> bool:
    from torch.utils._triton import has_triton

    return has_triton()


def fused_update(slots: list[Slot], rule: Rule) -> None:
    """`update`, with one pass over memory."""
    # Every optimizer in the process shares this function's allowance of compiled variants.
    compiled = _compiled(slots[0].weights.is_cuda)
    with torch._dynamo.config.patch(recompile_limit=256):
        compiled(slots, rule)


@cache
def _compiled(cuda: bool) -> Callable[[list[Slot], Rule], None]:
    # Combo kernels put many tensors into one launch.
    return torch.compile(update, fullgraph=True, dynamic=False, options={"combo_kernels": cuda})
