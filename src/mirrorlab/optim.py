"""SMD, the PyTorch optimizer: its arguments, its state and how that is stored."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, overload

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from mirrorlab.potentials import Number, PNorm, Potential, Scaled
from mirrorlab.update import Rule, Slot, can_compile_for, eager_update, fused_update

STATE_FORMAT = 1
DEFAULT_RATE = 0.02
EUCLIDEAN = PNorm(2)
# A model whose set of gradients keeps changing must not compile at every step.
_MOST_FUSED_SETS = 4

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
        watch_weights: notice when other code changes the weights between steps, at the cost of a copy of
            them. With False, such changes are overwritten.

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
        self._fused_sets: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._fused_sets = defaultdict(set)

    def add_param_group(self, param_group: Group) -> None:
        _check({**self.defaults, **param_group})
        super().add_param_group(param_group)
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
            for index, group in enumerate(self.param_groups):
                self._step_group(index, group)
        return loss

    def _step_group(self, index: int, group: Group) -> None:
        self._drop_outdated_duals(group)
        batches: dict[tuple[torch.device, torch.dtype, bool], list[Slot]] = defaultdict(list)
        for p in group["params"]:
            if p.grad is not None and p.numel():
                # SGD does not dampen the gradient that starts a velocity.
                undampened = bool(group["dampening"]) and self.state[p].get("momentum_buffer") is None
                batches[p.device, p.dtype, undampened].append(self._slot(p, group))

        for (device, dtype, undampened), slots in batches.items():
            settings = {**group, "dampening": 0.0} if undampened else group
            wanted = can_compile_for(device) if group["fused"] is None else group["fused"]
            if wanted and self._admit_to_fusion(index, slots, len(batches)):
                wide = group["potential"].dual_dtype(dtype)
                fused_update(slots, _rule(settings, partial(_as_tensor, dtype=wide, device=device)))
            else:
                eager_update(slots, _rule(settings, _as_given))

    def _admit_to_fusion(self, index: int, slots: list[Slot], batches: int) -> bool:
        known, members = self._fused_sets[index], tuple(id(slot.weights) for slot in slots)
        if len(known) < _MOST_FUSED_SETS * batches:
            known.add(members)
        return members in known

    def _drop_outdated_duals(self, group: Group) -> None:
        """After a group's potential is replaced, its duals and scales are made anew from the weights."""
        if group["duals_under"] != _geometry(group):
            _check(group)
            group["duals_under"] = _geometry(group)
            for p in group["params"]:
                self.state[p].pop("dual", None)
                self.state[p].pop("scale", None)

    def _slot(self, p: Tensor, group: Group) -> Slot:
        """The tensors that a step on `p` needs, with any missing state created."""
        assert p.grad is not None
        if p.is_complex():
            raise TypeError(f"SMD needs real parameters, got {p.dtype}")
        state, psi = self.state[p], group["potential"]
        dtype = p.dtype if psi.euclidean else psi.dual_dtype(p.dtype)
        dual = written = velocity = scale = None
        if group["scaled"]:
            if "scale" not in state:
                state["scale"] = psi.scale_for(p.to(psi.dual_dtype(p.dtype)))
            scale = state["scale"]
        if not psi.euclidean:
            if "dual" not in state:
                psi = psi.for_step(float)
                state["dual"] = torch.empty_like(p, dtype=dtype)
                state["dual"].copy_((psi if scale is None else Scaled(psi, scale)).mirror(p.to(dtype)))
                state.pop("written", None)
            dual = state["dual"]
            if group["watch_weights"]:
                if "written" not in state:
                    state["written"] = p.clone()
                written = state["written"]
        if group["momentum"]:
            velocity = state.get("momentum_buffer")
            velocity = torch.zeros_like(p, dtype=dtype) if velocity is None else velocity.to(dtype)
            state["momentum_buffer"] = velocity
        return Slot(p, p.grad.to_dense() if p.grad.is_sparse else p.grad, dual, written, velocity, scale)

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
        """Restore the state and the settings, q included. An SGD's `state_dict` is accepted too."""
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


def _geometry(group: Group) -> tuple[Potential, bool]:
    return group["potential"], group["scaled"]


def _restored(saved: Group, current: Group) -> Group:
    group = {**current, **saved, "fused": current["fused"]}
    if (version := group.pop("format", STATE_FORMAT)) != STATE_FORMAT:
        raise ValueError(f"this mirrorlab reads optimizer state of format {STATE_FORMAT}, got {version}")
    described = saved.get("potential", current["potential"].describe())
    if described == current["potential"].describe():
        group["potential"] = current["potential"]
    elif described["name"] == PNorm.__name__:
        group["potential"] = PNorm(described["q"])
    else:
        raise ValueError(f"the saved state is for {described}: build the optimizer with that potential")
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
    psi = group["potential"]
    return Rule(
        potential=None if psi.euclidean else psi.for_step(constant),
        lr=constant(group["lr"]),
        momentum=constant(group["momentum"]) if group["momentum"] else None,
        undamped=constant(1 - group["dampening"]) if group["dampening"] else 1.0,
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
