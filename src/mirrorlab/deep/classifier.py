"""A network together with the normalization, precision and memory layout that it is trained and scored in."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.modules.batchnorm import _BatchNorm

from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware


class Classifier(nn.Module):
    """Turns a network on normalized images into one on bytes of shape (count, height, width, channel)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, images: ImageSet, hardware: Hardware, builtin: bool = True) -> None:
        """Only a `builtin` network is made channels-last, because a user's own may call `view`."""
        super().__init__()
        self.network, self.hardware = network, hardware
        self.register_buffer("mean", torch.tensor(images.mean, dtype=torch.float32))
        self.register_buffer("deviation", torch.tensor(images.deviation, dtype=torch.float32))
        # Tensor cores gain from channels-last in half precision only. A CPU gains in both.
        if hardware.is_cuda:
            channels_last = hardware.precision == "bfloat16"
        else:
            channels_last = not any(map(_is_narrow_strided_1x1, network.modules()))
        self.layout = torch.channels_last if builtin and channels_last else torch.contiguous_format
        self.to(hardware.device, memory_format=self.layout)  # type: ignore[call-overload]
        if hardware.precision == "bfloat16" and not hardware.is_cuda:
            for layer in filter(_strides_over_padding, network.modules()):
                layer.register_forward_pre_hook(_at_least_two_pixels)

    def forward(self, images: Tensor) -> Tensor:
        inputs = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
        with self.hardware.autocast():
            # Not `contiguous`, which would leave grey images with the strides of channels-last.
            return self.network(inputs.to(memory_format=self.layout)).to(inputs.dtype)

    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        """Per cent correct in evaluation mode."""
        return 100 * self.correct(images, labels) / len(labels)

    @torch.no_grad()
    def correct(self, images: Tensor, labels: Tensor) -> int:
        if not len(labels):
            return 0
        self.eval()
        guesses = torch.cat([self(part.to(labels.device)).argmax(1) for part in images.split(self._at_once(images))])
        self.train()
        return int((guesses == labels).sum())

    @torch.no_grad()
    def recompute_batchnorm(self, images: Tensor) -> None:
        """Replace BatchNorm's running statistics with those of these images under the present weights."""
        momenta = {layer: layer.momentum for layer in self.modules() if isinstance(layer, _BatchNorm)}
        self.eval()  # dropout stays off, as it is when the statistics are used
        parts = images.tensor_split(max(len(images) // max(self._at_once(images), 2), 1))
        for count, part in enumerate(parts, 1):
            for layer in momenta:
                layer.train().momentum = 1 / count  # which gives the mean over the parts
            self(part.to(self.mean.device))
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        self.train()

    def _at_once(self, images: Tensor) -> int:
        """How many images go through the network together outside training."""
        return max((1000 if self.hardware.is_cuda else 200) * 32**2 // max(32, images.shape[1]) ** 2, 1)


def _is_narrow_strided_1x1(layer: nn.Module) -> bool:
    """In channels-last, the backward pass of such a convolution corrupts memory on a CPU with AVX2 (torch 2.14)."""
    if not isinstance(layer, nn.Conv2d):
        return False
    return layer.kernel_size == (1, 1) and max(layer.stride) > 1 and layer.in_channels % 8 != 0


def _strides_over_padding(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d) or layer.padding_mode != "zeros" or min(layer.stride) == 1:
        return False
    odd = all(size > 1 and size % 2 for size in layer.kernel_size)
    return odd and layer.padding == tuple(size // 2 for size in layer.kernel_size)


def _at_least_two_pixels(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """On a one-pixel map, the CPU's strided bfloat16 convolution leaves part of its weight gradient uninitialized.

    The added zeros lie where the layer's own padding does, so its output is the same.
    """
    return (pad(inputs[0], (0, 1, 0, 1)),) if inputs and inputs[0].shape[-2:] == (1, 1) else inputs
