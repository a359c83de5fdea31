"""The settings of a training run, and its schedule of rates."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import require

OPTIMIZERS = ("smd", "adam", "adagrad")
_WARM_UP_SHARE = 0.1
_FINAL_RATE_SHARE = 0.02


class Within(NamedTuple):
    """The values that a setting may have, both ends included."""

    least: int
    most: int


@dataclass
class Recipe:
    """docs/training.md explains each field.

    A new field needs a default under which training is as it was: paused runs and stored results then stay valid.
    """

    lr: float
    epochs: Annotated[int, Within(1, 100_000)]
    batch_size: Annotated[int, Within(2, 65536)] = 128
    width: Annotated[int, Within(1, 512)] = 64
    start: Literal["default", "published"] = "default"
    scaled: bool | Literal["always"] = False
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: Annotated[float, Within(0, 1)] = 0.0
    schedule: Literal["constant", "triangle"] = "constant"
    extra_epochs: Annotated[int, Within(0, 100_000)] = 0
    max_steps: Annotated[int, Within(0, 10**9)] = 0
    target_accuracy: Annotated[float, Within(0, 100)] = 99.9
    fit_on: Literal["running", "clean"] = "running"
    crop_padding: Annotated[int, Within(0, 16)] = 0
    flip: bool = False
    cutout: Annotated[int, Within(0, 32)] = 0
    validation: Annotated[int, Within(0, 10**9)] = 0
    evaluate_every: Annotated[int, Within(0, 100_000)] = 1
    alternate_flips: bool = False
    small_epochs: int = 0
    small_size: Annotated[int, Within(0, 2048)] = 0
    batchnorm_images: Annotated[int, Within(0, 10**9)] = 0
    sparsity: float = 0.0
    ramp: Annotated[float, Within(0, 1)] = 0.75
    matrices_only: bool = False

    def __post_init__(self) -> None:
        require(0 < self.lr < math.inf, "train.lr", self.lr, "finite and above 0")
        require(0 <= self.momentum < 1, "train.momentum", self.momentum, "at least 0 and below 1")
        require(0 <= self.sparsity < 1, "sparsity", self.sparsity, "at least 0 and below 1, such as 0.95")
        for name, hint in get_type_hints(Recipe, include_extras=True).items():
            for least, most in getattr(hint, "__metadata__", ()):
                value = getattr(self, name)
                require(least <= value <= most, f"train.{name}", value, f"from {least} to {most:,}")
        require(0 <= self.small_epochs < self.epochs, "train.small_epochs", self.small_epochs, "below train.epochs")
        paired = bool(self.small_size) == bool(self.small_epochs)
        require(paired, "train.small_size", self.small_size, "given together with train.small_epochs")
        require(self.batchnorm_images != 1, "train.batchnorm_images", 1, "0, or at least 2")

    def rates(self, epoch: int, steps: int) -> NDArray[np.float64]:
        """The rate for each of the `steps` steps of an epoch, counted from 0."""
        if self.schedule == "constant":
            return np.full(steps, self.lr, dtype=np.float64)
        done = (epoch + np.arange(1, steps + 1) / steps) / self.epochs
        falling = np.maximum((1 - done) / (1 - _WARM_UP_SHARE), _FINAL_RATE_SHARE)
        return self.lr * np.minimum(done / _WARM_UP_SHARE, falling)

    def total_steps(self, steps: int, extra: bool = False) -> int:
        """The length of the run if an epoch has `steps` steps, with or without the extra epochs."""
        planned = (self.epochs + extra * self.extra_epochs) * steps
        return min(planned, self.max_steps or planned)

    def ramp_steps(self, steps: int) -> int:
        """How long the sparsity takes to rise. A run that `max_steps` cuts short still reaches it."""
        return int(self.ramp * self.total_steps(steps))

    def may_stop(self, epochs_done: int) -> bool:
        """A constant rate stops as soon as it fits images of full size. A schedule first runs to its end."""
        if self.sparsity and epochs_done < self.ramp * self.epochs:
            return False
        return epochs_done > self.small_epochs if self.schedule == "constant" else epochs_done >= self.epochs

    def is_fit(self, accuracy: float) -> bool:
        """The published rule is to exceed the target, which a target of 100 can only meet."""
        return accuracy > self.target_accuracy or accuracy == 100
