"""One run over the processes that `torchrun` starts. With one process, each function here does nothing."""

import atexit
import os
from collections.abc import Iterable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor


def count() -> int:
    return int(os.environ["WORLD_SIZE"]) if _under_torchrun() else 1


def rank() -> int:
    """0 for the main process, which alone prints, tracks and writes."""
    return int(os.environ["RANK"]) if _under_torchrun() else 0


def local_rank() -> int:
    return int(os.environ["LOCAL_RANK"]) if _under_torchrun() else 0


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def join(device: str) -> None:
    """Tensors on a GPU travel by NCCL, and all else by Gloo."""
    if count() > 1 and not dist.is_initialized():
        if device != "cpu":
            torch.cuda.set_device(device)
        dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
        atexit.register(dist.destroy_process_group)


def share(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, float]:
    """This process's part of a batch, and its weight in the batch's mean."""
    if len(labels) < 2 * count():  # BatchNorm needs two images, so each takes all
        return images, labels, 1 / count()
    own_images, own_labels = (whole.tensor_split(count())[rank()] for whole in (images, labels))
    return own_images, own_labels, len(own_labels) / len(labels)


def add_up(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor with its sum over the processes.

    In one message of a fixed order. DistributedDataParallel regroups its messages after its first step, which
    changes the rounding, so a resumed run would part from an unbroken one.
    """
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))


def total(number: int) -> int:
    add_up([held := torch.tensor(number)])
    return int(held)


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite each tensor with the main process's."""
    if count() > 1:
        for tensor in tensors:
            dist.broadcast(dense := tensor.contiguous(), 0)
            tensor.copy_(dense)


def broadcast[Value](value: Value) -> Value:
    """The main process's value, in every process."""
    held = [value]
    if count() > 1:
        dist.broadcast_object_list(held, 0, device=torch.device("cpu"))
    return held[0]
