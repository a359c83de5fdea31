"""Keeps a parameter group's plans in step with its parameters, gradients and settings."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mirrorlab.optim.kernels import can_compile_for
from mirrorlab.optim.plan import Plan
from mirrorlab.optim.rule import Rule
from mirrorlab.optim.state import Group, state_for
from mirrorlab.potentials import Number

State = dict[Tensor, Any]
# A model whose set of gradients keeps changing must not compile at every step.
_MOST_SPECIALIZED = 4


class Schedule:
    def __init__(self) -> None:
        self.made_for: object = None  # None asks for new plans
        # Each plan has the positions of its parameters, and whether their velocities are just starting.
        self.plans: list[tuple[Plan, list[int], bool]] = []
        self.specialized: set[tuple[int, ...]] = set()

    def prepare(self, group: Group, state: State) -> list[Callable[[], None]]:
        """Calls that step the parameters that have gradients."""
        params, grads = group["params"], [p.grad for p in group["params"]]
        if type(None) in set(map(type, grads)):
            params, grads = [p for p in params if p.grad is not None], [grad for grad in grads if grad is not None]
        grads = [grad if grad.layout is torch.strided else grad.to_dense() for grad in grads]
        # This changes when a model is moved or cast, too.
        situation = [*map(id, params)], [*map(Tensor.data_ptr, params)], [p.dtype for p in params]
        if self.made_for != (wanted := (situation, group["fused"], bool(group["momentum"]), group["duals_under"])):
            self._plan(group, params, state)
            self.made_for = None if any(starting for _, _, starting in self.plans) else wanted

        tasks: list[Callable[[], None]] = []
        for plan, members, starting in self.plans:
            constant = partial(_as_tensor, dtype=plan.wide, device=plan.device) if plan.fused else _as_given
            rule = _rule({**group, "dampening": 0.0} if starting else group, constant)
            own = grads if len(members) == len(grads) else [grads[i] for i in members]
            tasks.append(partial(plan.step, own, rule, group["watch_weights"]))
        return tasks

    def _plan(self, group: Group, params: list[Tensor], state: State) -> None:
        if params and params[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("before capturing a CUDA graph, take two steps with the gradients that it will have")
        stepping = set(params)
        # One that has dropped out of a bundle must not keep the whole bundle's state alive.
        for p in (p for p in group["params"] if p not in stepping and p in state):
            state[p].update({key: t.clone() for key, t in state[p].items() if _is_view(t)})
        kinds: dict[tuple[torch.device, torch.dtype, bool], list[int]] = defaultdict(list)
        for index, p in enumerate(params):
            # SGD does not dampen the gradient that starts a velocity.
            starting = bool(group["dampening"] and group["momentum"]) and state[p].get("momentum_buffer") is None
            kinds[p.device, p.dtype, starting].append(index)
        tensors = [state_for(p, state[p], group) for p in params]
        if len(self.specialized) < _MOST_SPECIALIZED:
            self.specialized.add(tuple(map(id, params)))
        specialize = tuple(map(id, params)) in self.specialized

        self.plans = []
        for (device, _, starting), members in kinds.items():
            columns = {name: [tensors[i][name] for i in members] for name in tensors[members[0]]}
            fused = can_compile_for(device) if group["fused"] is None else group["fused"]
            self.plans.append((Plan(columns, group["potential"], fused, specialize), members, starting))
            for name in columns.keys() - {"weights"}:
                for p, tensor in zip(columns["weights"], columns[name], strict=True):
                    state[p][name] = tensor


def _is_view(value: object) -> bool:
    return isinstance(value, Tensor) and value._base is not None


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
