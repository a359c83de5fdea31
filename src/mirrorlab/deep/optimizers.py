"""Builds the optimizer of a training run. To add one, add it here and name it in `recipe.OPTIMIZERS`."""

from torch import Tensor, nn
from torch.optim import Adagrad, Adam, Optimizer

from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.optim import SMD
from mirrorlab.potentials import Potential


def build_optimizer(
    name: str, model: nn.Module, potential: Potential, recipe: Recipe, hardware: Hardware, rate: Tensor
) -> Optimizer:
    """`rate` is the tensor that holds each step's rate. An optimizer that reads it on the device can be captured."""
    weights, decay = list(model.parameters()), recipe.weight_decay
    if name == "adam":
        return Adam(weights, recipe.lr, (recipe.momentum, 0.999), weight_decay=decay, fused=True)
    if name == "adagrad":
        return Adagrad(weights, recipe.lr, weight_decay=decay, fused=None if hardware.is_cuda else True)
    for tensor in weights:
        potential.check(tensor)  # now, so that a refused run leaves no folder behind
    return SMD(
        weights,
        lr=rate,
        potential=potential,
        momentum=recipe.momentum,
        nesterov=recipe.nesterov and recipe.momentum > 0,
        weight_decay=decay,
        fused=hardware.compile,
        scaled=recipe.scaled,
        watch_weights=False,
    )
