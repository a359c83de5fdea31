"""Weights that FSDP2 has sharded (DTensors). A separable potential lets each process step its own part."""

from typing import Any

from torch import Tensor


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # importing DTensor to ask would take half a second


def local(tensor: Any) -> Tensor:
    """This process's part of a tensor, in the same memory."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Tensor:
    """All of a tensor. For a sharded one, every process must make this call."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def local_gradient(p: Any) -> Tensor:
    """The part of the gradient that belongs to this process's weights."""
    if is_sharded(p) and p.grad.placements != p.placements:
        return p.grad.redistribute(placements=p.placements).to_local()
    return local(p.grad)


def sum_over_processes(values: Tensor, like: Any) -> Tensor:
    """`values`, added up over the processes that share the sharded tensor `like`."""
    from torch.distributed.tensor import DTensor, Partial

    return DTensor.from_local(values, like.device_mesh, [Partial()] * like.device_mesh.ndim).full_tensor()
