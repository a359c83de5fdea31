"""Builds the optimizer of a training run.

A new one needs a branch here, its name in `recipe.OPTIMIZERS`, and a file in conf/optimizer/.
"""

from typing import Any

from torch import Tensor, nn
from torch.optim import Adagrad, Adam, Optimizer

from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.optim import SMD, SparseSMD
from mirrorlab.potentials import MatricesOnly, Potential


def build_optimizer(
    name: str, model: nn.Module, potential: Potential, recipe: Recipe, hardware: Hardware, rate: Tensor, ramp_steps: int
) -> Optimizer:
    """`rate` is the tensor that holds each step's rate. An optimizer that reads it on the device can be captured."""
    weights, kind = list(model.parameters()), {"adam": Adam, "adagrad": Adagrad}.get(name)
    settings: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if name == "adam":
        settings |= {"betas": (recipe.momentum, 0.999), "fused": True}
    elif name == "adagrad":
        settings |= {"fused": None if hardware.is_cuda else True}
    else:
        settings |= {"lr": rate, "momentum": recipe.momentum, "nesterov": recipe.nesterov and recipe.momentum > 0}
        settings |= {"fused": hardware.compile, "watch_weights": False}
    if recipe.sparsity:
        return SparseSMD(weights, sparsity=recipe.sparsity, ramp_steps=ramp_steps, optimizer=kind, **settings)
    if kind is not None:
        return kind(weights, **settings)
    potential = MatricesOnly(potential) if recipe.matrices_only else potential
    for tensor in weights:
        potential.for_shape(tensor.shape).check(tensor)  # now, so that a refused run leaves no folder behind
    return SMD(weights, potential=potential, scaled=recipe.scaled, **settings)
