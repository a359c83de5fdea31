"""Convolutions on a CPU: faster ones for small maps, and ways around two faults of PyTorch's own."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# Measured: on larger maps, or with fewer channels or images, PyTorch's own convolution is as fast or faster.
_MOST_OUTPUT_PIXELS, _FEWEST_CHANNELS, _FEWEST_TILED_IMAGES = 16, 64, 32


def speed_up_small_maps(network: nn.Module) -> None:
    """Make the plain, wide convolutions of a channels-last network `SmallMapConv2d`. Their weights stay as they are."""
    for layer in [each for each in network.modules() if type(each) is nn.Conv2d]:
        plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.bias is None
        if plain and _is_centred(layer) and layer.in_channels >= _FEWEST_CHANNELS:
            layer.__class__ = SmallMapConv2d


class SmallMapConv2d(nn.Conv2d):
    """The same convolution, with fewer multiplications where the map is small."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        tiled = self.kernel_size == (3, 3) and self.stride == (1, 1) and x.shape[2:] in [(4, 4), (8, 8)]
        if tiled and len(x) >= _FEWEST_TILED_IMAGES:
            return _winograd(x, self.weight)
        if x.shape[2] * x.shape[3] > _MOST_OUTPUT_PIXELS * self.stride[0] * self.stride[1]:
            return super().forward(x)
        y: Tensor = _TapByTap.apply(x.permute(0, 2, 3, 1), self.weight.permute(0, 2, 3, 1), self.stride)
        return y.permute(0, 3, 1, 2)


def _winograd(x: Tensor, weight: Tensor) -> Tensor:
    """Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A: F(4×4, 3×3) of Lavin and Gray (2016), with 36 products to a tile in place of 144."""
    of_input, of_kernel, of_products = (matrix.to(x.dtype) for matrix in _winograd_matrices(x.shape[2]))
    u, v = _on_both_axes(of_input, x.permute(2, 3, 0, 1)), _on_both_axes(of_kernel, weight.permute(2, 3, 0, 1))
    return _on_both_axes(of_products, u @ v.mT).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _on_both_axes(matrix: Tensor, maps: Tensor) -> Tensor:
    """M X Mᵀ, for each map X that lies along the first two axes."""
    rows = matrix @ maps.contiguous().flatten(1)
    both = matrix.expand(len(matrix), -1, -1).bmm(rows.view(*matrix.shape, -1))
    return both.unflatten(2, maps.shape[2:])


@cache
def _winograd_matrices(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Bᵀ, G and Aᵀ, for all the tiles along one axis. They evaluate and interpolate polynomials at six points."""
    # As fractions p/q, so that 1/0 can be one. These keep the error near that of a plain sum in float32.
    p, q = torch.tensor([(0, 1), (1, 0), (2, 3), (-2, 3), (3, 2), (-3, 2)], dtype=torch.float64).T[..., None]
    powers = {count: p ** torch.arange(count) * q ** torch.arange(count).flip(0) for count in (3, 4, 6)}
    padded = torch.eye(side + 2, dtype=torch.float64)[:, 1:-1]
    tiles = [powers[6].inverse().T @ padded[start : start + 6] for start in range(0, side, 4)]
    return torch.cat(tiles), powers[3].repeat(len(tiles), 1), torch.block_diag(*[powers[4].T] * len(tiles))


class _TapByTap(torch.autograd.Function):
    """One matrix product for each tap of the kernel, without those that meet only padding. Channels come last."""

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
def _taps(sides: torch.Size, kernel: torch.Size, stride: tuple[int, int]) -> list[tuple[Any, ...]]:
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
    """There, the backward pass of a narrow, strided 1×1 convolution corrupts memory with AVX2 (torch 2.14 to 2.16)."""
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
