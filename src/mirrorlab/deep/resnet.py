"""ResNet-18 in its CIFAR form (a 3×3 stem and no max-pool), and its starting weights."""

from collections import OrderedDict

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock, conv1x1, conv3x3

CLASSES = 10


def resnet18(seed: int, channels: int = 3, width: int = 64, start: str = "default") -> nn.Module:
    """A network whose weights depend on these arguments alone, so that potentials can share a start."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = OrderedDict(conv1=conv3x3(channels, width), bn1=nn.BatchNorm2d(width), relu=nn.ReLU(True))
        layers["layer1"] = nn.Sequential(BasicBlock(width, width), BasicBlock(width, width))
        for number in (2, 3, 4):
            layers[f"layer{number}"] = _halving_layer(width << (number - 2))
        layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(8 * width, CLASSES))
        model = nn.Sequential(layers)
        if start == "published":
            model.apply(_published_start)
    return model


def _halving_layer(narrow: int) -> nn.Module:
    wide = 2 * narrow
    shortcut = nn.Sequential(conv1x1(narrow, wide, stride=2), nn.BatchNorm2d(wide))
    return nn.Sequential(BasicBlock(narrow, wide, stride=2, downsample=shortcut), BasicBlock(wide, wide))


def _published_start(module: nn.Module) -> None:
    # BatchNorm weights start near zero too. Their biases keep their default of 0.
    if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
        nn.init.normal_(module.weight, std=0.01)
    elif isinstance(module, nn.Linear):
        nn.init.uniform_(module.weight, -0.01, 0.01)
        nn.init.uniform_(module.bias, -0.1, 0.1)
