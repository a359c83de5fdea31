"""ResNet-18 in its CIFAR form (a 3×3 stem and no max-pool), and its starting weights."""

from collections import OrderedDict

import torch
from torch import Tensor, nn


class Block(nn.Module):
    """A basic residual block, under torchvision's names for its parts. Importing theirs takes seconds."""

    def __init__(self, inputs: int, outputs: int, downsample: nn.Module | None = None) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv3x3(inputs, outputs, 1 if downsample is None else 2), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv3x3(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(x if self.downsample is None else self.downsample(x)).relu_()


def resnet18(seed: int, channels: int = 3, width: int = 64, start: str = "default", classes: int = 10) -> nn.Module:
    """A network whose weights depend on these arguments alone, so that potentials can share a start."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = OrderedDict(conv1=_conv3x3(channels, width), bn1=nn.BatchNorm2d(width), relu=nn.ReLU(True))
        layers["layer1"] = nn.Sequential(Block(width, width), Block(width, width))
        for number in (2, 3, 4):
            layers[f"layer{number}"] = _halving_layer(width << (number - 2))
        layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(8 * width, classes))
        model = nn.Sequential(layers)
        if start == "published":
            model.apply(published_start)
    return model


def _conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def _halving_layer(narrow: int) -> nn.Module:
    wide = 2 * narrow
    shortcut = nn.Sequential(nn.Conv2d(narrow, wide, 1, stride=2, bias=False), nn.BatchNorm2d(wide))
    return nn.Sequential(Block(narrow, wide, shortcut), Block(wide, wide))


def published_start(module: nn.Module) -> None:
    # BatchNorm weights start near zero too. Their biases keep their default of 0.
    if isinstance(module, nn.Conv2d | nn.BatchNorm2d) and module.weight is not None:
        nn.init.normal_(module.weight, std=0.01)
    elif isinstance(module, nn.Linear):
        nn.init.uniform_(module.weight, -0.01, 0.01)
        if module.bias is not None:
            nn.init.uniform_(module.bias, -0.1, 0.1)
