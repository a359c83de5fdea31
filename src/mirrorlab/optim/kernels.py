"""The update, compiled so that it passes over memory once."""

from collections.abc import Callable
from functools import cache

import torch

from mirrorlab.optim.rule import Rule, Slot, update

Kernel = Callable[[list[Slot], Rule, bool], None]


def can_compile_for(device: torch.device) -> bool:
    """Whether `torch.compile` can make kernels for this CUDA device. Windows and old GPUs lack Triton."""
    return device.type == "cuda" and _has_triton()


@cache
def _has_triton() -> bool:
    from torch.utils._triton import has_triton

    return has_triton()


@cache
def for_any_length() -> Kernel:
    """For one flat slot at a time. One compile then serves every model."""
    # Otherwise the size of the first slot would decide, for all others, whether the loop is threaded.
    return torch.compile(update, dynamic=True, options={"cpp.dynamic_threads": True})


@cache
def for_fixed_shapes(cuda: bool) -> Kernel:
    """For many slots at a time. Combo kernels put them into few launches."""

    # A function of its own, because compiled variants are kept by function.
    def update_all(slots: list[Slot], rule: Rule, watch: bool) -> None:
        update(slots, rule, watch)

    return torch.compile(update_all, dynamic=False, options={"combo_kernels": cuda})
