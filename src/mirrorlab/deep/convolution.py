"""Convolutions on a CPU: a faster one for small maps, and ways around two faults of PyTorch's own."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# Measured: on larger maps, or with fewer channels, PyTorch's own convolution is as fast or faster.
_MOST_OUTPUT_PIXELS, _FEWEST_CHANNELS = 16, 64

Index = tuple[Any, ...]


def speed_up_small_maps(network: nn.Module) -> None:
    """Make the plain, wide convolutions of a channels-last network `SmallMapConv2d`. Their weights stay as they are."""
    for layer in [each for each in network.modules() if type(each) is nn.Conv2d]:
        plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.bias is None
        if plain and _is_centred(layer) and layer.in_channels >= _FEWEST_CHANNELS:
            layer.__class__ = SmallMapConv2d


class SmallMapConv2d(nn.Conv2d):
    """On a small map, most of a kernel's taps meet only padding. This leaves those products out."""

    def forward(self, x: Tensor) -> Tensor:
        small = x.shape[2] * x.shape[3] <= _MOST_OUTPUT_PIXELS * self.stride[0] * self.stride[1]
        if not small or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        y: Tensor = _TapByTap.apply(x.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1), self.stride)
        return y.permute(0, 3, 1, 2)


class _TapByTap(torch.autograd.Function):
    """A convolution as one matrix product for each tap of its kernel. Channels come last in every tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.taps = _taps(x.shape[1:3], weight.shape[1:3], stride)
        y = x.new_zeros(*x[:, :: stride[0], :: stride[1]].shape[:3], len(weight))
        for tap, source, target in ctx.taps:
            y[target].add_(x[source].contiguous() @ weight[tap].T)
        return y

    @staticmethod
    def backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        x_grad, weight_grad = torch.zeros_like(x), torch.zeros_like(weight)
        for tap, source, target in ctx.taps:
            part = y_grad[target].contiguous()
            x_grad[source].add_(part @ weight[tap])
            weight_grad[tap].addmm_(part.flatten(0, 2).T, x[source].flatten(0, 2))
        return x_grad, weight_grad, None


@cache
def _taps(sides: torch.Size, kernel: torch.Size, stride: tuple[int, int]) -> list[tuple[Index, ...]]:
    """Each tap that meets the map: its index in the weight, the pixels that it reads, and those that it adds to."""
    rows_and_columns = itertools.product(*map(_taps_along_axis, sides, kernel, stride))
    return [tuple((slice(None), *pair) for pair in zip(*both, strict=True)) for both in rows_and_columns]


def _taps_along_axis(side: int, kernel: int, stride: int) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        shift = tap - kernel // 2
        if centres := [centre for centre in range(0, side, stride) if 0 <= centre + shift < side]:
            first, last = centres[0], centres[-1]
            yield tap, slice(first + shift, last + shift + 1, stride), slice(first // stride, last // stride + 1)


def is_safe_in_channels_last(network: nn.Module) -> bool:
    """There, the backward pass of a narrow, strided 1×1 convolution corrupts memory with AVX2 (torch 2.14)."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    return not any(c.kernel_size == (1, 1) and max(c.stride) > 1 and c.in_channels % 8 for c in layers)


def pad_single_pixels(network: nn.Module) -> None:
    """On a one-pixel map, the strided bfloat16 convolution leaves part of its weight gradient uninitialized.

    The added zeros lie where the layer's own padding does, so its output is the same.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and _is_centred(layer) and min(*layer.stride, *layer.kernel_size) > 1:
            layer.register_forward_pre_hook(_at_least_two_pixels)


def _at_least_two_pixels(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (pad(inputs[0], (0, 1, 0, 1)),) if inputs and inputs[0].shape[-2:] == (1, 1) else inputs


def _is_centred(layer: nn.Conv2d) -> bool:
    """Whether the kernel has a central tap, and the padding of zeros that lets it reach every pixel."""
    odd = all(size % 2 for size in layer.kernel_size)
    return odd and layer.padding_mode == "zeros" and layer.padding == tuple(size // 2 for size in layer.kernel_size)
