"""The update, compiled so that it passes over memory once."""

import os
import shutil
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from mirrorlab.optim.rule import Rule, Slot

Kernel = Callable[[Slot, Tensor, Rule, bool], None]


def can_compile_for(device: torch.device) -> bool:
    """Whether `torch.compile` can make kernels for this CUDA device. Windows and old GPUs lack Triton."""
    return device.type == "cuda" and _has_triton() and _has_c_compiler()


@cache
def _has_triton() -> bool:
    from torch.utils._triton import has_triton

    return has_triton()


def _has_c_compiler() -> bool:
    """Triton builds its launchers with the compiler that $CC names, or else with gcc or clang."""
    return any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]))


@cache
def fused(kernel: Kernel) -> Kernel:
    """The kernel for a slot of any length, so that one compile serves every model."""
    # Without dynamic threads, the size of the first slot would decide for all others whether the loop is threaded.
    # The second option lets a CPU multiply and add in one instruction, as a GPU and torch's own kernels do.
    options: dict[str, Any] = {"cpp.dynamic_threads": True, "cpp.enable_floating_point_contract_flag": "fast"}
    compiled = torch.compile(kernel, dynamic=True, options=options)
    # Every optimizer in the process shares the allowance of compiled variants.
    return torch._dynamo.config.patch(recompile_limit=256)(compiled)
