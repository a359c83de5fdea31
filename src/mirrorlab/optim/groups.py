"""A parameter group's settings: their checks, and how a potential stands among them as plain data."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mirrorlab.errors import InputError, require
from mirrorlab.optim.sharding import is_sharded
from mirrorlab.potentials import Potential
from mirrorlab.potentials.matrices import MatrixPotential
from mirrorlab.potentials.parametric import rebuild

Group = dict[str, Any]


class SerializedPotential(dict[str, Any]):
    """A potential as a parameter group holds it.

    Frameworks save, log and compare the live groups, so it is the plain data of `describe()` and is pickled as that.
    It still equals its potential and has its attributes.
    """

    potential: Potential

    def __new__(cls, source: Any) -> Any:
        """Code that walks nested data makes its copy with `type(data)(items)`, and gets plain data."""
        return super().__new__(cls) if isinstance(source, Potential) else dict(source)

    def __init__(self, potential: Potential) -> None:
        super().__init__(potential.describe())
        vars(self)["potential"] = potential

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (list(self.items()),)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.potential, name)

    def __setattr__(self, name: str, value: object) -> None:
        raise TypeError(f"to change {name}, give the group a new potential, as in group['potential'] = PNorm(3)")

    __setitem__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return self.potential == other if isinstance(other, Potential) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def as_potential(setting: object, known: Iterable[Potential] = ()) -> Potential:
    """The potential that a group's setting stands for. A description is first looked for among those `known`."""
    if isinstance(setting, SerializedPotential):
        return setting.potential
    if isinstance(setting, Mapping):
        return next((psi for psi in known if psi.describe() == setting), None) or rebuild(setting)
    if not isinstance(setting, Potential):
        raise TypeError(f"potential must be a Potential such as PNorm(3), got {setting!r}")
    return setting


class Geometry(NamedTuple):
    """The settings that decide which weights a dual stands for."""

    potential: Potential
    scaled: bool
    reach: float | None

    @classmethod
    def of(cls, group: Mapping[str, Any], known: Iterable[Potential] = ()) -> "Geometry":
        return cls(as_potential(group["potential"], known), bool(group["scaled"] or group["reach"]), group["reach"])

    def describe(self) -> dict[str, Any]:
        return self._asdict() | {"potential": self.potential.describe()}


def has_zero_lr(group: Group) -> bool:
    """Whether the rate is 0. One that lies on a GPU is not read, as the host would have to wait for it."""
    lr = group["lr"]
    return (not isinstance(lr, Tensor) or lr.is_cpu) and bool(lr == 0)


def step_gain(psi: Potential, size: float) -> float:
    """1/ψ'' at a weight of this size: how many times as far it moves as under SGD. NaN unless ψ is separable.

    For a potential of matrices, the size is that of what it measures: a row's length, or a singular value.
    """
    while isinstance(psi, MatrixPotential):
        psi = psi.potential
    if not psi.separable:
        return math.nan
    near = torch.tensor([size, 1.001 * size], dtype=torch.float64)
    return float(near.diff() / psi.for_step(float).mirror(near).diff())


def check_settings(group: Group) -> None:
    psi, reach = as_potential(group["potential"]), group["reach"]
    require("new" not in group, "new", group.get("new"), "given to the optimizer, and not to a group")
    if isinstance(group["lr"], Tensor):
        require(group["lr"].numel() == 1, "the number of elements in a tensor lr", group["lr"].numel(), "one")
    for name in ("lr", "momentum", "weight_decay"):
        require(0 <= float(group[name]) < math.inf, name, group[name], "finite and at least 0")
    if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
        raise InputError(
            f"nesterov needs momentum above 0 and no dampening, got {group['momentum']} and {group['dampening']}"
        )
    require(group["scaled"] in (False, True, "always"), "scaled", group["scaled"], "True, False or 'always'")
    if reach is not None:
        require(not isinstance(reach, bool) and 0 < reach < math.inf, "reach", reach, "a share above 0, such as 0.01")
        if step_gain(psi, 1000) > 2 * step_gain(psi, 1):
            raise InputError(
                f"under {psi} a change speeds up as it passes the reach, and training diverges. "
                "Pass scaled=True in place of reach, or ElasticNet(1) with reach for a sparse change"
            )


def check_parameter(p: Tensor, potential: Potential) -> None:
    if p.is_complex():
        raise TypeError(f"SMD needs real parameters, got {p.dtype}")
    if is_sharded(p) and not potential.for_shape(p.shape).separable:
        raise TypeError(
            f"{potential} is not separable, so it needs whole tensors and can't step sharded weights (DTensors). "
            "Use DistributedDataParallel, or a potential that is a sum over the weights"
        )
