"""SMD, the PyTorch optimizer: its arguments, the order of work in a step, and its saved state."""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import is_
from typing import Any, Literal, overload

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, ParamsT

from mirrorlab import migrations
from mirrorlab.errors import InputError
from mirrorlab.optim import starts
from mirrorlab.optim.bucket import is_capturing
from mirrorlab.optim.groups import (
    Geometry,
    Group,
    SerializedPotential,
    as_potential,
    check_parameter,
    check_settings,
    has_zero_lr,
)
from mirrorlab.optim.layout import Layout
from mirrorlab.optim.state import FROM_THE_WEIGHTS, carry_over, forget_start, own_memory
from mirrorlab.potentials import PNorm, Potential
from mirrorlab.potentials.base import Number

STATE_FORMAT = 3
DEFAULT_RATE = 0.02
EUCLIDEAN = PNorm(2)


class SMD(Optimizer):
    """Stochastic mirror descent: z ← z − lr·∇L(w), where z = ∇ψ(w).

    With `PNorm(2)` it is `torch.optim.SGD`, step for step. All but `new` can be set for a parameter group.

    Args:
        params: parameters or parameter groups.
        lr: the rate, a number or a one-element tensor. The default of 0.02 suits SGD, `scaled` and `reach`.
        potential: ψ, applied to each tensor.
        momentum: as in SGD, acting on z.
        nesterov: as in SGD.
        weight_decay: adds `weight_decay * ψ(w)` to the loss.
        fused: compile the step. None does so on CUDA; True does on the CPU too.
        scaled: use s²ψ(w/s), with each tensor's s taken from its weights at its first step. One rate then
            suits every q. It is a different potential, so it leads to a different fit. At a large q it would
            harm trained weights, which are refused unless you pass "always".
        reach: for fine-tuning. ψ then measures the change w − w₀ from the first step's weights, in units of
            `reach` times the s of `scaled`. At large q, 0.01 changes each weight by about 1% of its tensor's size.
        new: under `reach`, the layers that are not pretrained, such as a new head, as modules or by name.
            LoRA's adapters need no mention.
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
        lr: Number | None = None,
        potential: Potential = EUCLIDEAN,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        fused: bool | None = None,
        *,
        scaled: bool | Literal["always"] = False,
        reach: float | None = None,
        new: str | nn.Module | Iterable[str | nn.Module] = (),
        dampening: float = 0.0,
        maximize: bool = False,
        watch_weights: bool = True,
    ) -> None:
        defaults = {
            "lr": DEFAULT_RATE if lr is None else lr,
            "potential": SerializedPotential(as_potential(potential)),
            "momentum": momentum,
            "nesterov": nesterov,
            "weight_decay": weight_decay,
            "fused": fused,
            "scaled": scaled,
            "reach": reach,
            "dampening": dampening,
            "maximize": maximize,
            "watch_weights": watch_weights,
            "format": STATE_FORMAT,
        }
        self._geometries: dict[Tensor, Geometry] = {}  # the one that each parameter's state was made for
        self._rate_given = lr is not None
        self._without_rate: set[Tensor] = set()
        self._forget_layouts()
        super().__init__(params, defaults)
        self._new = starts.parameters_of([new] if isinstance(new, str | nn.Module) else new or (), self.param_groups)

    def _forget_layouts(self) -> None:
        self._layouts: dict[int, Layout] = {}
        self._state_seen: list[object] = []
        self._made_at_zero_lr: dict[int, list[tuple[Tensor, str]]] = {}  # by group: the state made at rate 0

    def add_param_group(self, param_group: Group) -> None:
        check_settings(self.defaults | param_group)
        has_rate = self._rate_given or "lr" in param_group
        super().add_param_group(param_group)
        try:
            for p in param_group["params"]:
                check_parameter(p, as_potential(param_group["potential"]))
        except TypeError:
            self.param_groups.pop()
            raise
        self._describe_potential(param_group)
        self._geometries |= dict.fromkeys(param_group["params"], Geometry.of(param_group))
        self._without_rate.update(() if has_rate else param_group["params"])

    def _describe_potential(self, group: Group) -> None:
        """Users put potentials in a group, and frameworks put back the descriptions that they saved."""
        if not isinstance(group["potential"], SerializedPotential):
            group["potential"] = SerializedPotential(as_potential(group["potential"], self._known_potentials(group)))

    def _known_potentials(self, group: Group) -> Iterable[Potential]:
        """Those that a description may mean, the likeliest first."""
        if isinstance(group["potential"], SerializedPotential | Potential):
            yield as_potential(group["potential"])
        yield from (self._geometries[p].potential for p in group["params"][:1] if p in self._geometries)
        yield as_potential(self.defaults["potential"])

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
            self._step()
        return loss

    @_disable_dynamo  # a caller's torch.compile would trace the planning too
    def _step(self) -> None:
        # Every group is prepared before any steps, so that a refusal stops a step that has moved nothing.
        layouts = self._prepare()
        self._move(layouts)
        for layout in layouts:
            for detector in layout.detectors:
                detector.remember()

    def _move(self, layouts: list[Layout]) -> None:
        for group, layout in zip(self.param_groups, layouts, strict=True):
            for bucket in layout.buckets:
                bucket.step(group)

    def _own_settings(self, group: Group) -> Group:
        """The group as the update rule is to read it."""
        return group

    def _prepare(self) -> list[Layout]:
        """A layout for each group. Those of the last step are kept if nothing has changed."""
        self._drop_outdated_state()
        layouts = []
        for group in self.param_groups:
            self._describe_potential(group)
        for index, group in enumerate(map(self._own_settings, self.param_groups)):
            params = [p for p in group["params"] if p.grad is not None]
            if index not in self._layouts or not self._layouts[index].serves(group, params):
                self._layouts.pop(index, None)
                self._layouts[index] = self._lay_out(index, group, params)
                self._state_seen = self._state_values()
            layouts.append(self._layouts[index])
        return layouts

    def _drop_outdated_state(self) -> None:
        """Forget what was taken from weights that have since been replaced, and any layout of other tensors."""
        # Checkpointing tools create state with a step at rate 0, often before the weights are loaded.
        for index, group in enumerate(self.param_groups):
            if index in self._made_at_zero_lr and not has_zero_lr(group):
                for p, name in self._made_at_zero_lr.pop(index):
                    self.state[p].pop(name, None)
        for index, layout in list(self._layouts.items()):
            if moved := layout.has_moved():
                del self._layouts[index]
            for detector in layout.detectors:
                for p in detector.reloaded(moved):
                    forget_start(self.state[p])
        values = self._state_values()
        if len(values) != len(self._state_seen) or not all(map(is_, values, self._state_seen)):
            self._layouts.clear()

    def _state_values(self) -> list[object]:
        return [*chain.from_iterable(map(dict.values, self.state.values()))]

    def _lay_out(self, index: int, group: Group, params: list[Tensor]) -> Layout:
        if params and is_capturing(params[0].device):
            raise RuntimeError("before capturing a CUDA graph, take two steps with the gradients that it will have")
        geometry, stepping = Geometry.of(group), set(params)
        if changed := [p for p in group["params"] if self._geometries.setdefault(p, geometry) != geometry]:
            check_settings(group)
        for p in changed:
            if p in self.state:
                self._carry_over(p, self._geometries[p], geometry)
            self._geometries[p] = geometry
        for p in group["params"]:
            if p in self.state and p not in stepping:
                own_memory(self.state[p])

        if has_zero_lr(group):
            made = [(p, key) for p in params for key in FROM_THE_WEIGHTS if key not in self.state[p]]
            self._made_at_zero_lr.setdefault(index, []).extend(made)
        else:
            self._check_start(group, params)
        if geometry.scaled and (unscaled := [p for p in params if "scale" not in self.state[p]]):
            for p, scale in zip(unscaled, self._first_scales(unscaled, geometry), strict=True):
                self.state[p]["scale"] = scale
        return Layout(group, params, self.state)

    def _first_scales(self, params: list[Tensor], geometry: Geometry) -> Iterable[Tensor]:
        adapters = starts.adapter_sizes(self.param_groups) if geometry.reach else {}
        return starts.scales_for(params, geometry, self._new, adapters)

    def _carry_over(self, p: Tensor, old: Geometry, new: Geometry) -> None:
        """The group's potential, `scaled` or `reach` has changed. Afterwards, p must be what its dual gives."""
        carry_over(p, self.state[p], old, new)

    def _check_start(self, group: Group, params: list[Tensor]) -> None:
        """Refuse settings that would ruin the weights which are about to take their first step."""
        potential, scaled, reach = Geometry.of(group)
        starting = [p for p in params if not self.state[p].keys() & FROM_THE_WEIGHTS]
        if scaled and not reach and group["scaled"] != "always":
            starts.check_not_pretrained(starting, potential)
        if not scaled and not potential.euclidean:
            for p in starting:
                if p in self._without_rate and group.get("initial_lr", group["lr"]) == DEFAULT_RATE:
                    starts.check_default_rate(p, potential)

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data only, so that `torch.load(..., weights_only=True)` reads it."""

        def describe(_: Optimizer, saved: dict[str, Any]) -> None:
            for group, own in zip(self.param_groups, saved["param_groups"], strict=True):
                geometry = Geometry.of(group, self._known_potentials(group))
                own["potential"] = geometry.potential.describe()
                for p in group["params"][:1]:
                    if self._geometries.get(p, geometry) != geometry:  # changed since the last step
                        own["duals_under"] = self._geometries[p].describe()

        with self.register_state_dict_post_hook(describe, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the state and the settings, the potential included. An SGD's `state_dict` is accepted too."""
        loaded: dict[str, Any] = {}

        def upgrade(_: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            if (count := len(saved["param_groups"])) != len(self.param_groups):
                raise InputError(f"the saved state has {count} parameter groups, not {len(self.param_groups)}")
            loaded.update(migrations.optimizer_state(saved))
            loaded["param_groups"] = [*map(self._restored, loaded["param_groups"], self.param_groups)]
            # torch would cast the other tensors to the type of the weights, which would zero a wide dual.
            uncast = {
                key: {name: value for name, value in state.items() if name == "step" or not torch.is_tensor(value)}
                for key, state in loaded["state"].items()
            }
            return loaded | {"state": uncast}

        def complete(_: Optimizer) -> None:
            """Put in the tensors, and the potentials themselves in place of torch's copies."""
            for saved, group in zip(loaded["param_groups"], self.param_groups, strict=True):
                group["potential"] = saved["potential"]
                self._geometries |= dict.fromkeys(group["params"], group.pop("duals_under", Geometry.of(group)))
                for key, p in zip(saved["params"], group["params"], strict=True):
                    for name, value in loaded["state"].get(key, {}).items():
                        if isinstance(value, Tensor):
                            self.state[p][name] = value.to(self.state[p].get(name, p).device, copy=True)

        # A user's pre-hooks run before ours, and their post-hooks after.
        with self.register_load_state_dict_pre_hook(upgrade), self.register_load_state_dict_post_hook(complete, True):
            super().load_state_dict(state_dict)

    def _restored(self, saved: Group, current: Group) -> Group:
        if "momentum" not in saved:
            raise InputError(f"the saved state is neither SMD's nor SGD's: its settings are {', '.join(saved)}")
        known = list(self._known_potentials(current))
        group: Group = current | saved | {"fused": current["fused"], "format": STATE_FORMAT}
        group["potential"] = SerializedPotential(as_potential(group["potential"], known))
        if "duals_under" in group:
            group["duals_under"] = Geometry.of(group["duals_under"], known)
        return group

    def __getstate__(self) -> dict[str, Any]:
        own = {name: vars(self)[name] for name in ("_geometries", "_rate_given", "_without_rate", "_new")}
        defaults = self.defaults | {"potential": as_potential(self.defaults["potential"])}
        return super().__getstate__() | own | {"defaults": defaults}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_layouts()
        if "defaults" in state:  # a copy of a whole optimizer, as opposed to `load_state_dict`
            for group in (self.defaults, *self.param_groups):
                self._describe_potential(group)
