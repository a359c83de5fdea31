"""Networks that are small enough for a CPU to train by the dozen."""

import torch
from torch import nn


def perceptron(classes: int, channels: int, size: int) -> nn.Module:
    hidden = nn.Linear(channels * size**2, 160), nn.ReLU(), nn.Linear(160, 64), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, classes))


def convolutional(classes: int, channels: int) -> nn.Module:
    """Four convolutions with BatchNorm, and about 100,000 weights."""
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((channels, 16, 2), (16, 32, 1), (32, 64, 2), (64, 128, 2)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes))
    return network.to(memory_format=torch.channels_last)
