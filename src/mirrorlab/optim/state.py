"""A parameter's state: creating it, and carrying it over to another potential."""

from typing import Any

import torch
from torch import Tensor

from mirrorlab.errors import InputError
from mirrorlab.optim.groups import Geometry, check_parameter
from mirrorlab.optim.rule import Rule, Slot, adopt_edits, dual_gives_weights, potential_of
from mirrorlab.optim.sharding import local
from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import Scaled, check_inverse

State = dict[str, Any]
FROM_THE_WEIGHTS = ("dual", "origin", "scale", "unit")  # the state that is taken from the weights at their first step


def slot_for(p: Tensor, state: State, geometry: Geometry, momentum: bool) -> Slot:
    """The tensors that a step on `p` needs. Any that `state` lacks are created, except for the scale."""
    check_parameter(p, geometry.potential)
    psi = geometry.potential.for_shape(p.shape)
    wide = psi.dual_dtype(p.dtype)
    needed: dict[str, torch.dtype] = {}
    # Even where z = w, half-precision weights need a wider copy in which small steps can add up.
    if geometry.reach or not psi.euclidean or wide != p.dtype:
        needed["dual"] = wide
        if geometry.scaled and (geometry.reach or not psi.euclidean):
            needed["scale"] = wide
            state["scale"] = state["scale"].to(p.device, wide).squeeze()
    if geometry.reach and _stores_origin(psi, p.dtype):
        needed["origin"] = p.dtype
    for name in {"dual", "origin"} - needed.keys():
        state.pop(name, None)

    if "dual" in needed and "dual" not in state:
        start = torch.zeros_like(local(p)) if geometry.reach else local(p)
        state["dual"] = _shaped_like(p, _first_dual(start, psi, state["scale"] if "scale" in needed else None))
    if "origin" in needed and "origin" not in state:
        change = Scaled(psi, state["scale"]).inverse(local(state["dual"]).to(p.device))
        state["origin"] = _shaped_like(p, local(p) - change)
    if momentum:
        needed["momentum_buffer"] = wide
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = torch.zeros_like(p, dtype=wide)

    for name, dtype in needed.items():
        if (shape := local(state[name]).shape) != (() if name == "scale" else local(p).shape):
            raise InputError(f"a {name} of shape {tuple(shape)} can't serve weights of {tuple(local(p).shape)}")
        state[name] = state[name].to(p.device, dtype)
    return Slot(local(p).detach(), **{name: local(state[name]) for name in needed})


def _stores_origin(psi: Potential, dtype: torch.dtype) -> bool:
    """Under `reach`, a step usually adds the change in (∇ψ)⁻¹(z) to the weights, and needs no copy of their start.

    But half precision would round that away, a sparse change must return to the start exactly, and a map of a whole
    tensor may cost too much to apply twice.
    """
    return dtype.itemsize < 4 or psi.exact_zeros or not psi.separable


def _first_dual(w: Tensor, potential: Potential, scale: Tensor | None) -> Tensor:
    potential.check(w)
    psi, dtype = potential.for_step(float), potential.dual_dtype(w.dtype)
    psi = psi if scale is None else Scaled(psi, scale)
    dual = psi.mirror(w.to(dtype)).to(dtype)
    _check_finite(dual, w, potential)
    check_inverse(psi, w.to(dtype))
    return dual


def _check_finite(dual: Tensor, w: Tensor, potential: Potential) -> None:
    if not (dual.isfinite() | w.isnan()).all():
        least, greatest = (f"{float(end):.3g}" for end in w.aminmax())
        raise InputError(f"weights from {least} to {greatest} have no finite dual in {dual.dtype} under {potential}")


def _shaped_like(p: Tensor, values: Tensor) -> Tensor:
    """A copy of this process's `values`, laid out and sharded as `p` is."""
    tensor = torch.empty_like(p, dtype=values.dtype)
    local(tensor).copy_(values)
    return tensor


def carry_over(p: Tensor, state: State, old: Geometry, new: Geometry) -> None:
    """Make `state` that of the geometry `new`, so that training goes on from the same weights and the same origin.

    A weight that rests at an exact zero keeps its dual, which holds all the gradient that it has gathered.
    """
    before, after = old.potential.for_shape(p.shape), new.potential.for_shape(p.shape)
    if (old.scaled, bool(old.reach)) != (new.scaled, bool(new.reach)):
        return forget_start(state)
    one = torch.ones((), dtype=torch.float64)
    growth = float(after.scale_at(one) * (new.reach or 1) / (before.scale_at(one) * (old.reach or 1)))
    scale = state["scale"].to(p.device, torch.float64) * growth if "scale" in state else None
    if "dual" in state:
        slot = slot_for(p, state, old, momentum=False)
        rule = Rule(before.for_step(float), from_origin=bool(old.reach))
        state["dual"] = _shaped_like(p, _dual_under(after, scale, slot, rule))
    if scale is not None:
        state["scale"] = scale


def _dual_under(potential: Potential, scale: Tensor | None, slot: Slot, rule: Rule) -> Tensor:
    """The dual of the slot's weights under another potential and scale. A zero that is set free gets its new value."""
    assert slot.dual is not None
    if dual_gives_weights(slot, rule):
        adopt_edits(slot, rule)
    w, z, dtype = slot.weights, slot.dual.double(), potential.dual_dtype(slot.weights.dtype)
    # What ψ measures: the weights or their change. The dual has more of its digits, unless it has underflowed.
    measured = potential_of(slot._replace(origin=None), rule).inverse(z)
    if not rule.from_origin:
        measured = torch.where(z.abs() < torch.finfo(slot.dual.dtype).tiny, w, measured)
    psi = potential.for_step(float) if scale is None else Scaled(potential.for_step(float), scale)
    dual = psi.mirror(measured)
    if dual.isnan().any():
        potential.check(measured)
    _check_finite(dual.to(dtype), w, potential)
    resting = measured == 0
    if not (potential.exact_zeros and rule.potential.exact_zeros):
        resting &= psi.inverse(z) == 0
    dual = torch.where(resting, z, dual).to(dtype)
    if slot.origin is None:
        w.add_(psi.inverse(dual).where(resting, 0))
    else:  # even a difference in rounding would pass for an edit, and move the origin
        w.copy_(psi.inverse(dual) + slot.origin)
    return dual


def forget_start(state: State) -> None:
    for name in FROM_THE_WEIGHTS:
        state.pop(name, None)


def own_memory(state: State) -> None:
    """Copy any tensor that is a view of a bundle's state, so that it doesn't keep the whole bundle alive."""
    for tensor in (local(value) for value in state.values() if isinstance(value, Tensor)):
        if tensor.untyped_storage().nbytes() > tensor.nbytes:
            tensor.data = tensor.clone()
