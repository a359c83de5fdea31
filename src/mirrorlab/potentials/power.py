"""sgn(x) |x|^p, which is nearly all of the work in a step under a q-norm."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

from mirrorlab.potentials.base import Number


def signed_power(x: Tensor, exponent: Number) -> Tensor:
    has_own_kernel = not isinstance(exponent, Tensor) and exponent in (0.5, 1.0, 2.0)
    if has_own_kernel and exponent == 1:
        return x.clone()
    size = x.abs()
    if has_own_kernel or x.dtype != torch.float32 or (x.requires_grad and torch.is_grad_enabled()):
        return size.pow(exponent).copysign(x)
    if x.is_cpu and torch.compiler.is_compiling():  # a call to the maths library would stall the compiled loop
        power = _exp2(_log2(size) * exponent)
        return torch.where(size + size > size, torch.where(x < 0, -power, power), x)  # 0, ∞ and NaN stay as they are
    # Faster than pow in float32, and within a few roundings of it.
    if x.is_cpu:  # where the logarithm of 0 takes a slow path, and unused rows of an embedding are all 0
        return torch.threshold_(size, 0, 1).log2_().mul_(exponent).exp2_().mul_(x.sign())
    return size.log2_().mul_(exponent).exp2_().copysign_(x)


def _log2(x: Tensor) -> Tensor:
    """For finite float32 above 0."""
    subnormal = x < 2.0**-126
    bits = torch.where(subnormal, x * 2.0**23, x).view(torch.int32)
    # x = 2^exponent · (1 + t). Taking away the bits of √½ puts 1 + t, the low 23 bits, between √½ and √2.
    exponent = (bits - 0x3F3504F3) >> 23
    t = (bits - (exponent << 23)).view(torch.float32) - 1
    return exponent.float() - torch.where(subnormal, 23.0, 0.0) + t * _polynomial(_LOG2, t)


def _exp2(x: Tensor) -> Tensor:
    """For finite float32. A result that would be subnormal may come out as 0."""
    x = torch.where(x < -127, -127, torch.where(x > 128, 128, x))
    whole = x.round()
    t = x - whole
    # Adding 2²³ puts a whole number in the low bits, from where it is shifted into a float's exponent.
    power_of_two = ((whole + (2.0**23 + 127)).view(torch.int32) << 23).view(torch.float32)
    return power_of_two * (1 + t * _polynomial(_EXP2, t))


def _polynomial(coefficients: tuple[Any, ...], t: Tensor) -> Tensor:
    """By Estrin's scheme, whose products need not wait for one another as Horner's do."""
    terms = list(coefficients)
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * t if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        t = t * t
    return terms[0]


def _fitted(function: Callable[[Any], Any], degree: int, low: float, high: float) -> tuple[float, ...]:
    return tuple(Chebyshev.interpolate(function, degree, (low, high)).convert(kind=Polynomial).coef.tolist())


_LOG2 = _fitted(lambda t: np.log2(1 + t) / t, 7, math.sqrt(0.5) - 1, math.sqrt(2) - 1)
_EXP2 = _fitted(lambda t: (2**t - 1) / t, 5, -0.5, 0.5)
