"""The state that a parameter needs for a step."""

from typing import Any

import torch
from torch import Tensor

from mirrorlab.errors import InputError
from mirrorlab.potentials import Potential, Scaled
from mirrorlab.potentials.base import check_inverse

Group = dict[str, Any]


def state_for(p: Tensor, state: dict[str, Any], group: Group) -> dict[str, Tensor]:
    """The tensors that a step on `p` needs, with any missing state created."""
    check_parameter(p)
    psi, reach = group["potential"], group["reach"]
    dtype, needed = psi.dual_dtype(p.dtype), []
    if group["scaled"] or reach:
        if "scale" not in state:
            state["scale"] = psi.scale_for(p.to(dtype)) * (reach or 1)
        state["scale"] = state["scale"].to(p.device, dtype).squeeze()
        needed += ["scale"] if reach or not psi.euclidean else []
    if reach:
        needed.append("origin")
        if "origin" not in state:
            state["origin"] = p.to(dtype, copy=True)
    # Even where z = w, half-precision weights need a wider copy in which small steps can add up.
    if reach or not psi.euclidean or dtype != p.dtype:
        if "dual" not in state:
            state["dual"] = _first_dual(p, psi, **{name: state[name] for name in needed})
        needed.append("dual")
    if group["momentum"]:
        needed.append("momentum_buffer")
        if state.get("momentum_buffer") is None:
            state["momentum_buffer"] = torch.zeros_like(p, dtype=dtype)
    for name in needed:
        if state[name].shape != (() if name == "scale" else p.shape):
            raise InputError(f"a {name} of shape {tuple(state[name].shape)} can't serve weights of {tuple(p.shape)}")
    state.update({name: state[name].to(p.device, dtype) for name in needed})
    return {"weights": p} | {name: state[name] for name in needed}


def _first_dual(p: Tensor, potential: Potential, scale: Tensor | None = None, origin: Tensor | None = None) -> Tensor:
    potential.check(p if origin is None else p - origin)
    psi, dtype = potential.for_step(float), potential.dual_dtype(p.dtype)
    psi = psi if scale is None else Scaled(psi, scale, origin)
    dual = torch.empty_like(p, dtype=dtype).copy_(psi.mirror(p.to(dtype)))
    if not (dual.isfinite() | p.isnan()).all():
        least, greatest = (f"{float(end):.3g}" for end in p.aminmax())
        raise InputError(f"weights from {least} to {greatest} have no finite dual in {dtype} under {potential}")
    check_inverse(psi, p.to(dtype))
    return dual


def check_parameter(p: Tensor) -> None:
    if p.is_complex():
        raise TypeError(f"SMD needs real parameters, got {p.dtype}")
    if hasattr(p, "device_mesh"):
        raise TypeError("SMD can't step sharded weights (a DTensor, as FSDP2 makes). Use DistributedDataParallel")
