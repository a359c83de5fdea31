"""SMD, the PyTorch optimizer: its arguments, its state and how that is stored."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, overload

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from mirrorlab.errors import InputError
from mirrorlab.potentials import Number, PNorm, Potential, Scaled, rebuild
from mirrorlab.update import Plan, Rule, can_compile_for

STATE_FORMAT = 2
DEFAULT_RATE = 0.02
EUCLIDEAN = PNorm(2)
# A model whose set of gradients keeps changing must not compile at every step.
_MOST_SPECIALIZED = 4

Group = dict[str, Any]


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
            "dampening": dampening,
            "maximize": maximize,
            "watch_weights": watch_weights,
        }
        self._planned: dict[int, _Planned] = defaultdict(_Planned)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._planned = defaultdict(_Planned)

    def add_param_group(self, param_group: Group) -> None:
        _check({**self.defaults, **param_group})
        super().add_param_group(param_group)
        try:
            for p in param_group["params"]:
                _check_parameter(p)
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
        with torch.no_grad():
            # All are prepared before any steps, so that weights outside a domain stop a step that has moved nothing.
            work = [task for index, group in enumerate(self.param_groups) for task in self._prepare(index, group)]
            for task in work:
                task()
        return loss

    def _prepare(self, index: int, group: Group) -> list[Callable[[], None]]:
        self._drop_outdated_duals(group)
        params = [p for p in group["params"] if p.grad is not None]
        if group["dampening"] and group["momentum"]:
            # SGD does not dampen the gradient that starts a velocity.
            moving = {p for p in params if self.state[p].get("momentum_buffer") is not None}
            if len(moving) < len(params):
                fresh = self._tasks(_Planned(), {**group, "dampening": 0.0}, [p for p in params if p not in moving])
                return fresh + self._tasks(_Planned(), group, [p for p in params if p in moving])
        return self._tasks(self._planned[index], group, params)

    def _tasks(self, planned: "_Planned", group: Group, params: list[Tensor]) -> list[Callable[[], None]]:
        if planned.identity != self._identity(group, params):
            self._plan(planned, group, params)
        grads: list[Any] = [p.grad for p in params]
        grads = [grad if grad.layout is torch.strided else grad.to_dense() for grad in grads]
        tasks: list[Callable[[], None]] = []
        for plan, members in planned.plans:
            wide = plan.columns.get("dual", plan.columns["weights"])[0].dtype
            rule = _rule(group, partial(_as_tensor, dtype=wide, device=plan.device) if plan.fused else _as_given)
            own = grads if len(members) == len(grads) else [grads[i] for i in members]
            tasks.append(partial(plan.step, own, rule, group["watch_weights"]))
        return tasks

    def _identity(self, group: Group, params: list[Tensor]) -> list[object]:
        """All that a plan depends on. It changes when a model is moved or cast, or its state is replaced."""
        states = [self.state[p] for p in params]
        return [
            (group["fused"], bool(group["momentum"]), _geometry(group)),
            [*map(id, params)],
            [*map(Tensor.data_ptr, params)],
            [p.dtype for p in params],
            [[*map(id, state.values())] for state in states],
        ]

    def _plan(self, planned: "_Planned", group: Group, params: list[Tensor]) -> None:
        kinds: dict[tuple[torch.device, torch.dtype], list[int]] = defaultdict(list)
        for index, p in enumerate(params):
            kinds[p.device, p.dtype].append(index)
        tensors = [self._state_for(p, group) for p in params]
        if len(planned.specialized) < _MOST_SPECIALIZED:
            planned.specialized.add(tuple(map(id, params)))
        specialize = tuple(map(id, params)) in planned.specialized
        planned.plans = []
        for (device, _), members in kinds.items():
            columns = {name: [tensors[i][name] for i in members] for name in tensors[members[0]]}
            fused = can_compile_for(device) if group["fused"] is None else group["fused"]
            planned.plans.append((Plan(columns, group["potential"], fused, specialize), members))
        planned.identity = self._identity(group, params)

    def _drop_outdated_duals(self, group: Group) -> None:
        """After a group's potential is replaced, its duals and scales are made anew from the weights."""
        if group["duals_under"] != _geometry(group):
            _check(group)
            group["duals_under"] = _geometry(group)
            for p in group["params"]:
                self.state[p].pop("dual", None)
                self.state[p].pop("scale", None)

    def _state_for(self, p: Tensor, group: Group) -> dict[str, Tensor]:
        """The tensors that a step on `p` needs, with any missing state created."""
        _check_parameter(p)
        state, psi = self.state[p], group["potential"]
        dtype, needed = psi.dual_dtype(p.dtype), []
        if group["scaled"]:
            if "scale" not in state:
                state["scale"] = psi.scale_for(p.to(dtype))
            state["scale"] = state["scale"].to(p.device, dtype)
        # Even where z = w, half-precision weights need a wider copy in which small steps can add up.
        if not psi.euclidean or dtype != p.dtype:
            needed += ["dual", "scale"] if group["scaled"] and not psi.euclidean else ["dual"]
            if "dual" not in state:
                state["dual"] = _first_dual(p, psi, state["scale"] if "scale" in needed else None)
        if group["momentum"]:
            needed.append("momentum_buffer")
            if state.get("momentum_buffer") is None:
                state["momentum_buffer"] = torch.zeros_like(p, dtype=dtype)
        state.update({name: state[name].to(p.device, dtype) for name in needed})
        return {"weights": p} | {name: state[name] for name in needed}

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


@dataclass
class _Planned:
    """A group's plans, each with the positions of its parameters, and what they were made for."""

    identity: list[object] | None = None
    plans: list[tuple[Plan, list[int]]] = field(default_factory=list)
    specialized: set[tuple[int, ...]] = field(default_factory=set)


def _first_dual(p: Tensor, potential: Potential, scale: Tensor | None) -> Tensor:
    potential.check(p)
    psi, dtype = potential.for_step(float), potential.dual_dtype(p.dtype)
    dual = torch.empty_like(p, dtype=dtype).copy_((psi if scale is None else Scaled(psi, scale)).mirror(p.to(dtype)))
    if (dual.isfinite() != p.isfinite()).any():
        least, greatest = (f"{float(end):.3g}" for end in p.aminmax())
        raise InputError(f"weights from {least} to {greatest} have no finite dual in {dtype} under {potential}")
    return dual


def _check_parameter(p: Tensor) -> None:
    if p.is_complex():
        raise TypeError(f"SMD needs real parameters, got {p.dtype}")
    if hasattr(p, "device_mesh"):
        raise TypeError("SMD can't step sharded weights (a DTensor, as FSDP2 makes). Use DistributedDataParallel")


def _geometry(group: Group) -> tuple[Potential, bool]:
    return group["potential"], group["scaled"]


def _restored(saved: Group, current: Group) -> Group:
    group = {**current, **saved, "fused": current["fused"]}
    if (version := group.pop("format", STATE_FORMAT)) not in (1, STATE_FORMAT):
        raise ValueError(f"this mirrorlab reads optimizer state of formats 1 and {STATE_FORMAT}, got {version}")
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
    if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
        raise ValueError(
            f"nesterov needs momentum above 0 and no dampening, got {group['momentum']} and {group['dampening']}"
        )


def _rule(group: Group, constant: Callable[[Number], Number]) -> Rule:
    return Rule(
        potential=group["potential"].for_step(constant),
        lr=constant(group["lr"]),
        momentum=constant(group["momentum"]) if group["momentum"] else None,
        undamped=constant(1 - group["dampening"]) if group["dampening"] else None,
        weight_decay=constant(group["weight_decay"]) if group["weight_decay"] else None,
        nesterov=group["nesterov"],
        maximize=group["maximize"],
    )


def _as_given(number: Number) -> Number:
    return number.reshape(()) if isinstance(number, Tensor) else number


def _as_tensor(number: Number, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(number, Tensor):
        return number.reshape(()).to(device, dtype)
    # Filled on the device, because a copy from the host can't be captured in a CUDA graph.
    return torch.full((), number, dtype=dtype, device=device)
