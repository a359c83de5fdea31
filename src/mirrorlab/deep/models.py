"""The network that `model=` names: our ResNet-18, a torchvision classifier, or the user's own class."""

import copy
import difflib
import inspect
import io
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from mirrorlab.deep.job import DEFAULT_MODEL
from mirrorlab.deep.resnet import published_start, resnet18
from mirrorlab.errors import InputError, require
from mirrorlab.own_code import code_digest, current_folder_importable, imported, user_code_errors

_TORCHVISION = "torchvision."
# What a user's class is told, if it has a parameter with one of these names.
_CLASSES = ("num_classes", "classes", "n_classes")
_CHANNELS = ("in_channels", "channels", "in_chans", "num_channels")
_SIZE = ("image_size", "size", "img_size")


def is_builtin(name: str) -> bool:
    """Whether `build_model` only looks `name` up. Any other name is imported, which runs its module."""
    return name.removeprefix(_TORCHVISION).isidentifier()


def build_model(
    name: str, *, seed: int, channels: int, classes: int, size: int, width: int = 64, start: str = "default"
) -> nn.Module:
    """A network from (count, channels, size, size) to (count, classes), whose weights depend on these arguments alone.

    `width` is for our ResNet-18 only.
    """
    if name == DEFAULT_MODEL:
        return resnet18(seed, channels, width, start, classes)
    with current_folder_importable(), torch.random.fork_rng(devices=[]):
        make = _torchvision(name, classes, size) if is_builtin(name) else _users(name, channels, classes, size)
        torch.default_generator.manual_seed(seed)  # after the import, which may draw numbers itself
        advice = f". Try data.size={299 if 'inception' in name else 224}" if is_builtin(name) else ""
        with user_code_errors(f"model {name} can't be built for {size}×{size} images", advice):
            model = make()
        if not isinstance(model, nn.Module):
            raise InputError(f"model {name} gives a {type(model).__name__}, which is not a torch.nn.Module")
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise InputError(f"model {name} has no weights to train")
        with user_code_errors(
            f"model {name} can't take {size}×{size} {'grey' if channels == 1 else 'colour'} images", advice
        ):
            shapes = adapt(model, channels, size)
        if wrong := [shape for shape in shapes if shape != (2, classes)]:
            raise InputError(
                f"model {name} must give logits of shape {(2, classes)} for 2 images of {classes} classes, and gives "
                f"{wrong[0]}. A parameter named num_classes is told their number"
            )
        if extra_state(model):
            _check_extra_state(name, model, torch.zeros(2, channels, size, size))
        if start == "published":
            model.apply(published_start)
    return model.train()


def source_digest(name: str) -> str:
    """A hash of the code of a user's model, which tells an edited one apart. Empty if it is built in."""
    return "" if is_builtin(name) else code_digest(_dotted(name), "model")


def extra_state(model: nn.Module) -> dict[str, Any]:
    """The entries of a state dict that are not tensors. They come from a module's `get_extra_state`."""
    return {name: value for name, value in model.state_dict().items() if not isinstance(value, Tensor)}


def load_state(model: nn.Module, state: Mapping[str, Any]) -> None:
    """`load_state_dict`, which on its own refuses the extra state of a module that has no `set_extra_state`."""
    unwanted = {
        f"{name}._extra_state".lstrip(".")
        for name, module in model.named_modules(remove_duplicate=False)
        if type(module).set_extra_state is nn.Module.set_extra_state
    }
    wanted = copy.copy(cast(dict[str, Any], state))  # which keeps the modules' versions
    for name in unwanted:
        wanted.pop(name, None)
    model.load_state_dict(wanted)


@torch.no_grad()
def _check_extra_state(name: str, model: nn.Module, images: Tensor) -> None:
    """Before training, because checkpoints and weights are read with PyTorch's restricted loader."""
    try:
        used = copy.deepcopy(model).train()
        used(images)  # which may be what fills the state
        torch.save(extra_state(used), stored := io.BytesIO())
        torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise InputError(
            f"model {name} can't be stored: get_extra_state may return only tensors, Python's numbers and strings, "
            "and lists, tuples and dictionaries of these"
        ) from error


def _torchvision(name: str, classes: int, size: int) -> Callable[[], object]:
    from torchvision import models

    short, known = name.removeprefix(_TORCHVISION), models.list_models(models)
    if short not in known:
        near = " or ".join(difflib.get_close_matches(short.lower(), known, 2)) or "resnet50"
        raise InputError(f"unknown model {name!r}: give a torchvision classifier, such as {near}, or module.Class")
    options: dict[str, object] = {}
    if short in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    elif short.startswith("vit_"):
        options = {"image_size": size}
    elif short.startswith("maxvit_"):
        options = {"input_size": (size, size)}
    return partial(models.get_model, short, weights=None, num_classes=classes, **options)


def _users(name: str, channels: int, classes: int, size: int) -> Callable[[], object]:
    maker = imported(_dotted(name), "model")
    offered = dict.fromkeys(_CLASSES, classes) | dict.fromkeys(_CHANNELS, channels) | dict.fromkeys(_SIZE, size)
    with user_code_errors(f"model {name} can't be called"):
        parameters = inspect.signature(maker).parameters
    return partial(maker, **{key: value for key, value in offered.items() if key in parameters})


def _dotted(name: str) -> str:
    dotted = all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py")
    require(dotted, "model", name, "a torchvision classifier or module.Class, such as nets.Small for nets.py")
    return name


def adapt(model: nn.Module, channels: int, size: int) -> list[object]:
    """Make the model give bare logits, and take grey if it needs colour. Returns its `output_shapes`."""
    # Hooks, because a wrapper would rename the weights, which must load into the plain class.
    model.register_forward_hook(_logits)
    try:
        return output_shapes(model, channels, size)
    except (RuntimeError, AssertionError, ValueError) as as_grey:
        if channels != 1:
            raise
        model.register_forward_pre_hook(_as_colour)
        try:
            return output_shapes(model, channels, size)
        except RuntimeError as as_colour:
            # Report the attempt that got past the number of channels.
            raise (as_grey if "channels" in str(as_colour) else as_colour) from None


@torch.no_grad()
def output_shapes(model: nn.Module, channels: int, size: int) -> list[object]:
    """The output's shape for two images, in evaluation and in training. The model's state is left as it was."""
    images = torch.linspace(-1, 1, 2 * channels * size * size).reshape(2, channels, size, size)
    outputs = [model.eval()(images)]  # this also makes the weights of lazy layers
    before = [buffer.clone() for buffer in model.buffers()]
    extra_before = copy.deepcopy(extra_state(model))
    outputs.append(model.train()(images))
    if extra_before:
        load_state(model, model.state_dict() | extra_before)
    for buffer, value in zip(model.buffers(), before, strict=False):
        buffer.copy_(value)
    return [tuple(each.shape) if isinstance(each, Tensor) else f"a {type(each).__name__}" for each in outputs]


def _as_colour(_: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0].expand(-1, 3, -1, -1),)


def _logits(_: nn.Module, __: object, output: Any) -> Any:
    """The main head, out of an output that holds more."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output[0] if isinstance(output, tuple | list) else output)
