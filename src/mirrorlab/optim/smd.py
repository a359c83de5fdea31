"""SMD, the PyTorch optimizer: its arguments, its state and how that is stored."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any, overload

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, ParamsT

from mirrorlab.optim.schedule import Schedule
from mirrorlab.optim.state import Group, check_parameter
from mirrorlab.potentials import Number, PNorm, Potential, rebuild

STATE_FORMAT = 2
DEFAULT_RATE = 0.02
EUCLIDEAN = PNorm(2)


class SMD(Optimizer):
    """Stochastic mirror descent: z ← z − lr·∇L(w), where z = ∇ψ(w).

    With `PNorm(2)` it is `torch.optim.SGD`, step for step. Every argument can be set for a parameter group.

    Args:
        params: parameters or parameter groups.
        lr: the rate, a number or a one-element tensor. The default is meant for `scaled=True`.
        potential: ψ, applied to each tensor.
        momentum: as in SGD, acting on z.
        nesterov: as in SGD.
        weight_decay: adds `weight_decay * ψ(w)` to the loss.
        fused: compile the step. None does so on CUDA; True does on the CPU too.
        scaled: use s²ψ(w/s), with each tensor's s taken from its weights at its first step. One rate then
            suits every q. It is a different potential, so it leads to a different fit.
        reach: for fine-tuning. ψ then measures the change w − w₀ from the first step's weights, in units of
            `reach` times the s of `scaled`. At large q, 0.01 changes each weight by about 1% of its tensor's size.
        dampening: as in SGD.
        maximize: as in SGD.
        watch_weights: notice when other code changes the weights between steps. With False, a step is a
            little faster, and such changes are overwritten.

    >>> w = torch.tensor([1.0, -2.0], requires_grad=True)
    >>> optimizer = SMD([w], lr=0.75, potential=PNorm(3))
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> w.detach()
    tensor([ 0.5000, -2.1794])

    The method is that of Azizan, Lale and Hassibi (arXiv 1906.03830), who use neither momentum nor a scale.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number = DEFAULT_RATE,
        potential: Potential = EUCLIDEAN,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        fused: bool | None = None,
        *,
        scaled: bool = False,
        reach: float | None = None,
        dampening: float = 0.0,
        maximize: bool = False,
        watch_weights: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "potential": potential,
            "momentum": momentum,
            "nesterov": nesterov,
            "weight_decay": weight_decay,
            "fused": fused,
            "scaled": scaled,
            "reach": reach,
            "dampening": dampening,
            "maximize": maximize,
            "watch_weights": watch_weights,
        }
        self._forget_plans()
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_plans()

    def _forget_plans(self) -> None:
        self._schedules: dict[int, Schedule] = defaultdict(Schedule)
        self._state_seen: list[int] = []

    def add_param_group(self, param_group: Group) -> None:
        _check({**self.defaults, **param_group})
        super().add_param_group(param_group)
        try:
            for p in param_group["params"]:
                check_parameter(p)
        except TypeError:
            self.param_groups.pop()
            raise
        param_group["duals_under"] = _geometry(param_group)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Take one step. `closure`, if given, recomputes the loss, which is returned."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    @_disable_dynamo  # a caller's torch.compile would trace the planning too
    def _step(self) -> None:
        with torch.no_grad():
            # Walking the state is quicker than looking each parameter up in it.
            if self._state_seen != _addresses(self.state):
                for schedule in self._schedules.values():
                    schedule.made_for = None
            # All are prepared before any steps, so that weights outside a domain stop a step that has moved nothing.
            work, replanned = [], False
            for index, group in enumerate(self.param_groups):
                self._drop_outdated_duals(group)
                schedule = self._schedules[index]
                plans = schedule.plans
                work += schedule.prepare(group, self.state)
                replanned |= schedule.plans is not plans
            if replanned:  # nothing else in a step replaces state
                self._state_seen = _addresses(self.state)
            for task in work:
                task()

    def _drop_outdated_duals(self, group: Group) -> None:
        """After a group's potential is replaced, its duals and scales are made anew from the weights."""
        if group["duals_under"] != _geometry(group):
            _check(group)
            group["duals_under"] = _geometry(group)
            for p in group["params"]:
                for name in ("dual", "scale", "origin"):
                    self.state[p].pop(name, None)

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data only, so that `torch.load(..., weights_only=True)` reads it."""
        for group in self.param_groups:
            self._drop_outdated_duals(group)
        saved = super().state_dict()
        for group in saved["param_groups"]:
            del group["duals_under"]
            group.update(potential=group["potential"].describe(), format=STATE_FORMAT)
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the state and the settings, the potential included. An SGD's `state_dict` is accepted too."""
        saved_groups = state_dict["param_groups"]
        if len(saved_groups) != len(self.param_groups):
            raise ValueError(f"the saved state has {len(saved_groups)} parameter groups, not {len(self.param_groups)}")
        groups = [_restored(*pair) for pair in zip(saved_groups, self.param_groups, strict=True)]
        super().load_state_dict({**state_dict, "param_groups": groups})
        # The base class casts state to the type of the weights, which would zero a float64 dual.
        for saved, group in zip(saved_groups, self.param_groups, strict=True):
            group["duals_under"] = _geometry(group)
            for key, p in zip(saved["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor):
                        self.state[p][name] = value.to(p.device, copy=True)
                self.state.get(p, {}).pop("written", None)  # format 1 also kept a copy of the weights


def _addresses(state: dict[Tensor, Any]) -> list[int]:
    return [*map(id, chain.from_iterable(map(dict.values, state.values())))]


def _geometry(group: Group) -> tuple[Potential, bool, float | None]:
    return group["potential"], group["scaled"], group["reach"]


def _restored(saved: Group, current: Group) -> Group:
    if "momentum" not in saved:
        raise ValueError(f"the saved state is neither SMD's nor SGD's: its settings are {', '.join(saved)}")
    group = {**current, **saved, "fused": current["fused"]}
    if (version := group.pop("format", STATE_FORMAT)) not in (1, STATE_FORMAT):
        raise ValueError(f"this mirrorlab reads optimizer state of formats 1 and {STATE_FORMAT}, got {version}")
    if version == 1:
        group["reach"] = None
    described = saved.get("potential", current["potential"].describe())
    group["potential"] = current["potential"] if described == current["potential"].describe() else rebuild(described)
    return group


def _check(group: Group) -> None:
    if not isinstance(group["potential"], Potential):
        raise TypeError(f"potential must be a Potential such as PNorm(3), got {group['potential']!r}")
    if isinstance(group["lr"], Tensor) and group["lr"].numel() != 1:
        raise ValueError(f"a tensor lr must have one element, got {group['lr'].numel()}")
    for name in ("lr", "momentum", "weight_decay"):
        if not 0 <= float(group[name]) < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, got {group[name]}")
    if (reach := group["reach"]) is not None and (isinstance(reach, bool) or not 0 < reach < math.inf):
        raise ValueError(f"reach must be a share above 0, such as 0.01, got {reach}")
    if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
        raise ValueError(
            f"nesterov needs momentum above 0 and no dampening, got {group['momentum']} and {group['dampening']}"
        )
