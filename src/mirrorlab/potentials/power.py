"""sgn(x) |x|^p, which is nearly all of the work in a step under a q-norm."""

import math

import torch
from torch import Tensor

from mirrorlab.potentials.base import Number


def signed_power(x: Tensor, exponent: Number) -> Tensor:
    has_own_kernel = not isinstance(exponent, Tensor) and exponent in (0.5, 1.0, 2.0)
    if has_own_kernel and exponent == 1:
        return x.clone()
    size = x.abs()
    if has_own_kernel or x.dtype != torch.float32 or (x.requires_grad and torch.is_grad_enabled()):
        return size.pow(exponent).copysign(x)
    if x.is_cpu and torch.compiler.is_compiling():
        power = (_log2(size) * exponent).exp2()
        return torch.where((size > 0) & (size < float("inf")), torch.where(x < 0, -power, power), x)
    # Faster than pow in float32, and within a few roundings of it.
    if x.is_cpu:  # where the logarithm of 0 takes a slow path, and unused rows of an embedding are all 0
        return torch.threshold_(size, 0, 1).log2_().mul_(exponent).exp2_().mul_(x.sign())
    return size.log2_().mul_(exponent).exp2_().copysign_(x)


def _log2(x: Tensor) -> Tensor:
    """For finite float32 above 0. In a CPU's compiled loop, it costs a fraction of the library's logarithm."""
    subnormal = x < 2.0**-126
    bits = torch.where(subnormal, x * 2.0**23, x).view(torch.int32)
    # x = 2^exponent · mantissa. Taking away the bits of √½ puts the mantissa, the low 23 bits, between √½ and √2.
    exponent = (bits - 0x3F3504F3) >> 23
    mantissa = (bits - (exponent << 23)).view(torch.float32)
    t = (mantissa - 1) / (mantissa + 1)
    square = t * t
    half_log = t * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))  # the series of artanh t
    return exponent.float() - torch.where(subnormal, 23.0, 0.0) + half_log * (2 / math.log(2))
