"""Which device, precision and compiler a run uses."""

import ctypes
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from mirrorlab.deep import processes
from mirrorlab.deep.job import NetworkJob
from mirrorlab.deep.models import is_builtin
from mirrorlab.errors import InputError, require
from mirrorlab.optim.kernels import can_compile_for

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    precision: str = "float32"  # of the forward and backward passes only
    compile: bool = False
    capture: bool = False  # replay the step as a CUDA graph
    processes: int = 1  # that share each batch

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", compile: bool | None = None) -> "Hardware":
        """Settle "auto" and None on what is fastest here, and refuse what this machine can't do."""
        where = _device(device)
        cuda, native_bf16 = where.type == "cuda", _has_native_bf16(where)
        require(precision in ("auto", "bfloat16", "float32"), "precision", precision, "auto, bfloat16 or float32")
        if precision == "auto":
            precision = "bfloat16" if native_bf16 else "float32"
        if cuda and precision == "bfloat16" and not native_bf16:
            raise InputError("this GPU has no bfloat16: use precision=float32")
        if compile and not (can_compile_for(where) if cuda else shutil.which(os.environ.get("CXX", "c++"))):
            raise InputError(f"compile=true needs {'Triton' if cuda else 'a C++ compiler'}: use compile=false")
        # On a CPU, compiling takes longer than it saves in a short run.
        compiled = can_compile_for(where) if compile is None else compile
        return cls(
            str(where), precision, compiled, cuda and compile is not False and processes.count() == 1, processes.count()
        )

    @classmethod
    def for_job(cls, job: NetworkJob) -> "Hardware":
        chosen = cls.choose(job.device, job.precision, job.compile)
        # A CUDA graph would freeze whatever torch's optimizers, SparseSMD or a user's model decide on the host.
        replayable = job.optimizer == "smd" and not job.train.sparsity and is_builtin(job.model)
        return replace(chosen, capture=chosen.capture and replayable)

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def name(self) -> str:
        if self.is_cuda:
            return torch.cuda.get_device_name(self.device)
        return f"CPU ({platform.machine()}, threads: {torch.get_num_threads()})"

    def autocast(self) -> torch.autocast:
        # Cached casts would be stale when a CUDA graph is replayed.
        return torch.autocast(
            "cuda" if self.is_cuda else "cpu",
            torch.bfloat16,
            self.precision == "bfloat16",
            cache_enabled=False,
        )

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """The process-wide settings under which training is fastest."""
        if not self.is_cuda:
            _keep_freed_memory()
            yield
            return
        # TF32 is on by default in cuDNN, and is not the float32 that a user asks for.
        tf32 = self.precision != "float32"
        # Benchmarking may pick other kernels each time, which would undo a user's request for the same bits.
        cudnn = torch.backends.cudnn
        benchmark = not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
        with (
            torch.cuda.device(self.device),
            # None leaves a flag as it is. One that is not given would be reset.
            cudnn.flags(enabled=None, benchmark=benchmark, benchmark_limit=None, deterministic=None, allow_tf32=tf32),
        ):
            yield


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    known = name in ("cpu", "cuda") or (kind == "cuda" and index.isdecimal())
    require(known, "device", name, "auto, cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device(kind)
    number = int(index or 0) + processes.local_rank()  # under torchrun, a GPU for each process
    if number >= (count := torch.cuda.device_count()):
        asked = f"device={name}" + f" with {processes.count()} processes" * (processes.count() > 1)
        raise InputError(f"{asked}, but PyTorch finds {count or 'no'} CUDA GPU{'s' * (count > 1)}")
    return torch.device(kind, number)


def _has_native_bf16(device: torch.device) -> bool:
    """Emulated bfloat16, which both PyTorch's CPU and CUDA back ends offer, is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _keep_freed_memory() -> None:
    """glibc returns large tensors to the kernel when they are freed, and the next step faults them back in."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 1 << 30)
