"""A network together with the normalization, precision and memory layout that it is trained and scored in."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mirrorlab.deep import convolution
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
        gains = hardware.precision == "bfloat16" if hardware.is_cuda else convolution.is_safe_in_channels_last(network)
        self.layout = torch.channels_last if builtin and gains else torch.contiguous_format
        self.to(hardware.device, memory_format=self.layout)  # type: ignore[call-overload]
        if hardware.device == "cpu" and hardware.precision == "bfloat16":
            convolution.pad_single_pixels(network)
        elif hardware.device == "cpu" and self.layout == torch.channels_last:
            convolution.speed_up_small_maps(network)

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
