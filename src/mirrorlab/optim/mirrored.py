"""Mirrored, which lets another optimizer take the steps on the dual."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, ParamsT

from mirrorlab.optim.groups import Group
from mirrorlab.optim.layout import Layout
from mirrorlab.optim.rule import Rule, Slot, adopt_edits, move_dual
from mirrorlab.optim.sharding import local
from mirrorlab.optim.smd import SMD
from mirrorlab.optim.state import FROM_THE_WEIGHTS, State
from mirrorlab.potentials import Potential


class Mirrored(SMD):
    """A first-order torch optimizer takes its steps on z = ∇ψ(w), with the gradient at w.

    With `PNorm(2)`, z is w, and this is that optimizer bit for bit. The theorems of mirror descent don't cover it.

    Args:
        params: parameters or parameter groups.
        potential: ψ, applied to each tensor.
        optimizer: the optimizer's class. Its weight decay acts on z. None takes `SMD`'s own steps.
        scaled: as in `SMD`.
        reach: as in `SMD`.
        new: as in `SMD`.
        watch_weights: as in `SMD`.
        settings: the optimizer's arguments, such as `lr`. They are kept in `param_groups`, where schedulers find them.

    >>> from mirrorlab import ElasticNet
    >>> w = torch.tensor([1.0, 0.25], requires_grad=True)
    >>> optimizer = Mirrored([w], ElasticNet(1.0), torch.optim.Adam, lr=0.5)
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> w.detach()
    tensor([0.5000, 0.0000])

    Adam under the elastic net is the AdaBreg of Bungert, Roith, Tenbrinck and Burger (arXiv 2105.04319).
    """

    def __init__(
        self,
        params: ParamsT,
        potential: Potential,
        optimizer: Callable[..., Optimizer] | None,
        *,
        scaled: bool | Literal["always"] = False,
        reach: float | None = None,
        new: str | nn.Module | Iterable[str | nn.Module] = (),
        watch_weights: bool = True,
        **settings: Any,
    ) -> None:
        if not (optimizer is None or callable(optimizer)):
            raise TypeError(f"optimizer must be a class such as torch.optim.AdamW, got a {type(optimizer).__name__}")
        self._inner = inner = None if optimizer is None else InnerOptimizer(optimizer, settings)
        own = settings if inner is None else {"lr": inner.defaults["lr"]}
        super().__init__(
            params, potential=potential, scaled=scaled, reach=reach, new=new, watch_weights=watch_weights, **own
        )
        self.defaults |= {} if inner is None else inner.defaults

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group if self._inner is None else self._inner.defaults | param_group)

    def _own_settings(self, group: Group) -> Group:
        if self._inner is None:
            return group
        return group | {"momentum": 0.0, "nesterov": False, "fused": False if group["fused"] is False else None}

    def _move(self, layouts: list[Layout]) -> None:
        if self._inner is None:
            return super()._move(layouts)
        moved = self._inner.step(self.param_groups, self.state)
        self._state_seen = self._state_values()  # the inner optimizer's state is no part of a layout
        for group, layout in zip(self.param_groups, layouts, strict=True):
            for bucket in layout.buckets:
                if "dual" in self.state[bucket.params[0]]:
                    bucket.step(self._own_settings(group), _follow, [local(moved[p]) for p in bucket.params])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_inner": self._inner}


class InnerOptimizer:
    """A torch optimizer that is lent its groups and state for each step, so that only the outer one need be saved."""

    def __init__(self, make: Callable[..., Optimizer], settings: dict[str, Any]) -> None:
        self.make, self.settings = make, settings
        self.optimizer = make([torch.zeros(1, 1, requires_grad=True)], **settings)
        self.defaults = self.optimizer.defaults

    def step(self, groups: list[Group], state: dict[Tensor, State]) -> dict[Tensor, Tensor]:
        """Where one step takes a copy of each parameter's dual. A parameter that has no dual is stepped in place."""
        moved = {p: _to_step(p, state[p]) for group in groups for p in group["params"] if p.grad is not None}
        lent = {z: {key: state[p][key] for key in state[p] if key not in FROM_THE_WEIGHTS} for p, z in moved.items()}
        if unseen := [z for z, own in lent.items() if not own]:
            lent |= self.make(unseen, **self.settings).state  # Adagrad makes its state when it is built
        inner = self.optimizer
        inner.param_groups = [group | {"params": [moved[p] for p in group["params"] if p in moved]} for group in groups]
        inner.state = defaultdict(dict, lent)
        inner.step()
        for group, stepped in zip(groups, inner.param_groups, strict=True):
            group.update(stepped, params=group["params"])
        for p, z in moved.items():
            state[p].update(inner.state[z])
        inner.param_groups, inner.state = [], defaultdict(dict)
        return moved


def _to_step(p: Tensor, state: State) -> Tensor:
    if "dual" not in state:
        return p
    z: Tensor = state["dual"].clone()
    z.grad = None if p.grad is None else p.grad.to(z.dtype)
    return z


def _follow(slot: Slot, moved: Tensor, rule: Rule, watch: bool) -> None:
    """Make `moved` the dual. A weight that other code has edited takes the same step from its new place."""
    if watch:
        assert slot.dual is not None
        before = slot.dual.clone()
        adopt_edits(slot, rule)
        moved = torch.where(slot.dual == before, moved, slot.dual + (moved - before))
    move_dual(slot, moved, rule)
