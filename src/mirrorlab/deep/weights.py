"""A trained network as a safetensors file, whose header holds all that is needed to use it."""

import io
import json
import os
import pickle
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from mirrorlab import migrations
from mirrorlab.deep import checkpoint
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.job import RunConfig
from mirrorlab.deep.models import adapt, build_model, extra_state, is_builtin, load_state
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import InputError, validated
from mirrorlab.files import FORMAT, pop_format, write_bytes
from mirrorlab.own_code import user_code_errors

FILE = "weights.safetensors"
_EXTRA_STATE = "mirrorlab.extra_state"  # what is not a tensor, as the bytes of `torch.save`


@dataclass(frozen=True)
class Blueprint:
    """Which network, for which images."""

    model: str
    width: Annotated[int, Field(ge=1, le=512)]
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


@dataclass(frozen=True)
class Header:
    blueprint: Blueprint
    config: dict[str, Any]  # the run's settings, which are only handed on to the user


class TrainedModel(nn.Module):
    """From bytes of shape (count, channels, size, size) to logits. `network` alone takes normalized images."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, header: Header) -> None:
        super().__init__()
        self.network, self.config, blueprint = network, header.config, header.blueprint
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


def write_weights(folder: Path, network: nn.Module, blueprint: Blueprint, config: RunConfig) -> None:
    state, extra = network.state_dict(), extra_state(network)
    # Copies, because safetensors takes neither tied weights nor channels-last ones.
    tensors = {name: torch.empty(t.shape, dtype=t.dtype).copy_(t) for name, t in state.items() if name not in extra}
    if extra:
        torch.save(extra, stored := io.BytesIO())
        tensors[_EXTRA_STATE] = torch.frombuffer(bytearray(stored.getvalue()), dtype=torch.uint8)
    header = json.dumps({"format": FORMAT, **asdict(Header(blueprint, config.model_dump(mode="json")))})
    write_bytes(folder / FILE, save(tensors, {"mirrorlab": header}))


def read_weights(source: Path) -> tuple[dict[str, Any], Header]:
    """The state dict and its header, from a run's folder or its file of weights."""
    file = migrations.weights_file(source / FILE) if source.is_dir() else source
    if not file.exists():
        raise InputError(f"there is no {file}. A run that diverged or has not finished has no weights")
    try:
        if file.suffix == ".pt":
            state = checkpoint.load(file)["network"]
            header = migrations.weights_header(file, state)
        else:
            with safe_open(file, "pt") as stored:
                header = json.loads((stored.metadata() or {})["mirrorlab"])
                state = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            pop_format(header, file)
        if _EXTRA_STATE in state:
            state |= torch.load(io.BytesIO(state.pop(_EXTRA_STATE).numpy()), map_location="cpu", weights_only=True)
        return state, validated(Header, header, str(file))
    except (SafetensorError, json.JSONDecodeError, pickle.UnpicklingError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or does not hold the weights of a mirrorlab run") from error


def load_model(source: str | os.PathLike[str], model: str | nn.Module | None = None) -> TrainedModel:
    """A finished run's network, on the CPU and in evaluation mode.

    Args:
        source: the run's folder, or the file of weights in it.
        model: for a class of your own, its name as given to `model=`, or an instance to load into.
            Nothing that the file names is ever imported.
    """
    state, header = read_weights(Path(source).expanduser())
    blueprint = header.blueprint
    if isinstance(model, nn.Module):
        network = model.cpu()
        with user_code_errors(f"the weights in {source} don't fit this model"), torch.random.fork_rng(devices=[]):
            adapt(network, len(blueprint.mean), blueprint.size)
    elif model is not None or is_builtin(blueprint.model):
        network = replace(blueprint, model=model or blueprint.model).build(seed=0)
    else:
        raise InputError(f"{source} is for a class of your own. If you trust it, pass model={blueprint.model!r}")
    try:
        load_state(network, state)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise InputError(f"the weights in {source} don't fit this model: {detail}") from error
    return TrainedModel(network, header).eval()
