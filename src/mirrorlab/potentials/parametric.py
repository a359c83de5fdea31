"""What the built-in potentials share: each is a frozen dataclass whose fields are all of its settings."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from torch import Tensor

from mirrorlab.errors import InputError
from mirrorlab.potentials.base import Number, Potential

_BY_NAME: dict[str, type["ParametricPotential"]] = {}


@dataclass(frozen=True)
class ParametricPotential(Potential):
    """A subclass lists its settings as fields. Its description, its copy for inner loops and `rebuild` follow."""

    _in_step = False  # True for the copies that `for_step` makes

    def __init_subclass__(cls) -> None:
        _BY_NAME.setdefault(cls.__name__, cls)

    def __post_init__(self) -> None:
        # NumPy's numbers would not pass the restricted loader that reads saved state.
        vars(self).update({field.name: float(vars(self)[field.name]) for field in fields(self) if field.type is float})

    def describe(self) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        plain = {name: value.describe() if isinstance(value, Potential) else value for name, value in settings.items()}
        return super().describe() | plain

    def for_step(self, constant: Callable[[float], Number]) -> Potential:
        return self._copy_for_step(**{name: constant(x) for name, x in vars(self).items() if type(x) is float})

    def _copy_for_step(self, **settings: Number | Potential) -> Self:
        stepping = copy.copy(self)
        vars(stepping).update(settings, _in_step=True)
        return stepping

    def _widened(self, w: Tensor) -> Tensor:
        """`w` in float64, except inside a step, where the optimizer has chosen the type."""
        return w if self._in_step else w.double()


def rebuild(description: Mapping[str, Any]) -> Potential:
    """The potential whose `describe()` gave `description`. It imports nothing, so it is safe on a file's content."""
    settings = dict(description)
    if (kind := _BY_NAME.get(settings.pop("name", None))) is None:
        raise InputError(f"{dict(description)} can't be rebuilt from what was saved: pass that potential yourself")
    return kind(**{name: rebuild(value) if isinstance(value, Mapping) else value for name, value in settings.items()})
