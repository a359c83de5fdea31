"""A trained network as a safetensors file, whose header holds all that is needed to use it."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from mirrorlab.deep import checkpoint
from mirrorlab.deep.datasets.images import CIFAR10_CLASSES, ImageSet, load_digits
from mirrorlab.deep.models import DEFAULT_MODEL, adapt, build_model, is_builtin
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import InputError, require
from mirrorlab.files import FORMAT, Record, read_json, without_format, write_bytes
from mirrorlab.own_code import blamed

FILE, RELEASED_FILE = "weights.safetensors", "weights.pt"
_RELEASED_STATISTICS = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)  # what 0.1.0 normalized CIFAR-10 by


@dataclass(frozen=True)
class Blueprint:
    """Which network, for which images."""

    model: str
    width: int
    start: str
    size: int
    classes: list[str]
    mean: list[float]  # of each channel, in pixel units
    deviation: list[float]

    @classmethod
    def of(cls, model: str, recipe: Recipe, images: ImageSet) -> "Blueprint":
        statistics = images.mean.tolist(), images.deviation.tolist()
        return cls(model, recipe.width, recipe.start, images.side, list(images.classes), *statistics)

    def build(self, seed: int) -> nn.Module:
        shape = {"channels": len(self.mean), "classes": len(self.classes), "size": self.size}
        return build_model(self.model, seed=seed, **shape, width=self.width, start=self.start)


class TrainedModel(nn.Module):
    """From bytes of shape (count, channels, size, size) to logits. `network` alone takes normalized images."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, blueprint: Blueprint, config: Record) -> None:
        super().__init__()
        self.network, self.config = network, config
        self.classes, self.size = blueprint.classes, blueprint.size
        self.register_buffer("mean", torch.tensor(blueprint.mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(blueprint.deviation)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        # Floats could be on any scale, and another size or layout might run and give nonsense.
        shape = (len(self.mean), self.size, self.size)
        if images.dtype != torch.uint8 or images.shape[1:] != shape:
            expected = f"torch.uint8 of shape (count, {', '.join(map(str, shape))})"
            raise InputError(f"images must be {expected}, got {images.dtype} of shape {tuple(images.shape)}")
        return self.network((images - self.mean) / self.deviation)


def write_weights(folder: Path, network: nn.Module, blueprint: Blueprint, config: Record) -> None:
    # Copies, because safetensors takes neither tied weights nor channels-last ones.
    state = network.state_dict()
    tensors = {name: torch.empty(value.shape, dtype=value.dtype).copy_(value) for name, value in state.items()}
    header = json.dumps({"format": FORMAT, "blueprint": asdict(blueprint), "config": config})
    write_bytes(folder / FILE, save(tensors, {"mirrorlab": header}))


def read_weights(source: Path) -> tuple[dict[str, Tensor], Blueprint, Record]:
    """The tensors, their blueprint and the run's config, from a run's folder or its file of weights."""
    file = source
    if source.is_dir():
        file = source / (RELEASED_FILE if (source / RELEASED_FILE).exists() and not (source / FILE).exists() else FILE)
    if not file.exists():
        raise InputError(f"there is no {file}. A run that diverged or has not finished has no weights")
    try:
        if file.suffix == ".pt":
            return _read_released(file)
        with safe_open(file, "pt") as stored:
            header = without_format(json.loads((stored.metadata() or {})["mirrorlab"]), file)
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        return tensors, Blueprint(**header["blueprint"]), header["config"]
    except (SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or does not hold the weights of a mirrorlab run") from error


def _read_released(file: Path) -> tuple[dict[str, Tensor], Blueprint, Record]:
    """mirrorlab 0.1.0 stored bare tensors. It trained only ResNet-18, on grey digits or on CIFAR-10."""
    tensors, result = checkpoint.load(file)["network"], file.with_name("result.json")
    config = read_json(result)["config"] if result.exists() else {}
    width, channels = tensors["conv1.weight"].shape[:2]
    recipe = Recipe(1, 1, width=width, start=config.get("train", {}).get("start", "default"))
    if channels == 1:
        return tensors, Blueprint.of(DEFAULT_MODEL, recipe, load_digits()), config
    mean, deviation = (255 * np.array(_RELEASED_STATISTICS)).tolist()
    return tensors, Blueprint(DEFAULT_MODEL, width, recipe.start, 32, list(CIFAR10_CLASSES), mean, deviation), config


def load_model(source: str | os.PathLike[str], model: str | nn.Module | None = None) -> TrainedModel:
    """A finished run's network, on the CPU and in evaluation mode.

    Args:
        source: the run's folder, or the file of weights in it.
        model: for a class of your own, its name as given to `model=`, or an instance to load into.
            Nothing that the file names is ever imported.
    """
    tensors, blueprint, config = read_weights(Path(source).expanduser())
    if isinstance(model, nn.Module):
        network = model.cpu()
        with blamed(f"the weights in {source} don't fit this model"), torch.random.fork_rng(devices=[]):
            adapt(network, len(blueprint.mean), blueprint.size)
    elif model is not None or is_builtin(blueprint.model):
        require(1 <= blueprint.width <= 512, f"the width in {source}", blueprint.width, "from 1 to 512")
        network = replace(blueprint, model=model or blueprint.model).build(seed=0)
    else:
        raise InputError(f"{source} is for a class of your own. If you trust it, pass model={blueprint.model!r}")
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise InputError(f"the weights in {source} don't fit this model: {detail}") from error
    return TrainedModel(network, blueprint, config).eval()
