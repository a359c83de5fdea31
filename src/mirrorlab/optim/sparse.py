"""SparseSMD, which moves a threshold so that a named share of the weights is zero."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from mirrorlab.errors import require
from mirrorlab.optim.bucket import Bucket, is_capturing
from mirrorlab.optim.groups import Geometry, Group
from mirrorlab.optim.layout import Layout
from mirrorlab.optim.mirrored import Mirrored
from mirrorlab.optim.rule import Rule, Slot, potential_of, update
from mirrorlab.optim.sharding import is_sharded
from mirrorlab.optim.thresholds import thresholds
from mirrorlab.potentials import Grouped, MatricesOnly, Potential, PowerThreshold
from mirrorlab.potentials.base import Number, root_mean_square
from mirrorlab.potentials.matrices import row_lengths

# The threshold of a dense tensor. Dividing by a power of two rounds nothing, so its weights equal their duals.
DENSE = 2.0**-40
TOLERANCE = 0.0005  # how far the share of zeros may stray before the threshold is renewed
RAMP_TOLERANCE = 0.03  # the same while the sparsity is rising, as a share of the weights that are left
DAMPING = 0.5  # the share of its gradient that the dual of a zero gathers
ROW_DAMPING = 0.01  # a further factor for a whole row of zeros


class SparseSMD(Mirrored):
    """Mirror descent under `PowerThreshold`, whose threshold moves so that a named share of the weights is exactly 0.

    Use the rate, momentum and weight decay that suit the dense network. The dual of a zero goes on gathering its
    gradient, so that the weight can come back. Only tensors of two or more dimensions are made sparse.

    Args:
        params: parameters or parameter groups. Groups with the same sparsity share it out among their layers.
        lr: as in `SMD`, or in `optimizer`.
        sparsity: the share of zeros, at least 0 and below 1. A group with 0 stays dense.
        ramp_steps: the number of steps over which the share rises from 0. Give it about half of the run.
        channels: make whole rows zero, which are a layer's neurons or output channels. The rows of the last matrix
            are the network's outputs, so it stays dense and is not counted, unless it is the only one.
        p: the exponent of `PowerThreshold`. It can't be set for a group.
        optimizer: a class such as `torch.optim.AdamW`, to take the steps as in `Mirrored`.
        settings: the other arguments of `SMD`, or of `Mirrored` and `optimizer`. With `reach`, it is the change from
            the starting weights that is sparse, and the layers that `new` names stay dense.

    >>> w = torch.tensor([[4.0, -1.0], [3.0, 5.0]], requires_grad=True)
    >>> optimizer = SparseSMD([w], lr=0.1, sparsity=0.5, ramp_steps=1)
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> w != 0
    tensor([[ True, False],
            [False,  True]])

    The ramp is that of Zhu and Gupta (arXiv 1710.01878).
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Number | None = None,
        *,
        sparsity: float,
        ramp_steps: int,
        channels: bool = False,
        p: float = 3.0,
        optimizer: Callable[..., Optimizer] | None = None,
        **settings: Any,
    ) -> None:
        self._sparse_defaults = {"sparsity": sparsity, "ramp_steps": ramp_steps, "channels": channels, "steps": 0}
        # The threshold is stored as each tensor's "scale", so the potential never changes and nothing is recompiled.
        self._unit = PowerThreshold(1.0, p)
        settings |= {} if lr is None else {"lr": lr}
        super().__init__(params, self._potential(channels), optimizer, scaled="always", **settings)
        self.defaults |= self._sparse_defaults

    def _potential(self, channels: bool) -> Potential:
        return Grouped(self._unit) if channels else MatricesOnly(self._unit)

    def add_param_group(self, param_group: Group) -> None:
        group: Group = self._sparse_defaults | param_group
        require(0 <= group["sparsity"] < 1, "sparsity", group["sparsity"], "at least 0 and below 1, such as 0.95")
        require(group["ramp_steps"] >= 0, "ramp_steps", group["ramp_steps"], "at least 0")
        require("potential" not in group, "a group's potential", group.get("potential"), "left to SparseSMD")
        super().add_param_group(group | {"potential": self._potential(group["channels"])})
        if any(map(is_sharded, self.param_groups[-1]["params"])):
            self.param_groups.pop()
            raise TypeError("SparseSMD can't rank sharded weights (DTensors). Use DistributedDataParallel")

    def _first_scales(self, params: list[Tensor], geometry: Geometry) -> Iterable[Tensor]:
        for p in params:
            # Layers are ranked in this unit. It is 1 for the usual starts, but not for nn.Embedding's far longer rows,
            # which would leave no weights for the other layers.
            length = float(root_mean_square(row_lengths(p))) if p.ndim > 1 and not geometry.reach else 0.0
            self.state[p]["unit"] = max(1.0, length)
        return (p.new_full((), DENSE, dtype=geometry.potential.dual_dtype(p.dtype)) for p in params)

    def _move(self, layouts: list[Layout]) -> None:
        if any(is_capturing(bucket.device) for layout in layouts for bucket in layout.buckets):
            raise RuntimeError("SparseSMD counts the zeros at every step, which a CUDA graph can't replay")
        self._descend(layouts)
        # A tensor that has only had a rate of 0 is frozen, or is being prepared by a checkpointing tool.
        spared = self._new | {p for made in self._made_at_zero_lr.values() for p, name in made if name == "dual"}
        pools: dict[Goal, list[tuple[Bucket, Group]]] = defaultdict(list)
        for group, layout in zip(self.param_groups, layouts, strict=True):
            group["steps"] += 1
            pools[Goal.of(group)] += [(bucket, group) for bucket in layout.buckets if bucket.potential.exact_zeros]
        for goal, buckets in pools.items():
            dense = spared | self._output_layer() if goal.channels else spared
            matrices = [p for bucket, _ in buckets for p in bucket.params if p not in dense]
            if matrices and not goal.is_met([self._measured(p) for p in matrices]):
                self._renew_thresholds(matrices, goal)
                for bucket, group in buckets:
                    bucket.read_scales()
                    bucket.step(self._own_settings(group), _apply_threshold)

    def _descend(self, layouts: list[Layout]) -> None:
        if self._inner is not None:
            return super()._move(layouts)
        for group, layout in zip(self.param_groups, layouts, strict=True):
            for bucket in layout.buckets:
                if bucket.potential.exact_zeros and group["sparsity"]:
                    bucket.step(
                        group, _damped_update, None if group["reach"] else [*map(self._damped_gradient, bucket.params)]
                    )
                else:
                    bucket.step(group)

    def _damped_gradient(self, p: Tensor) -> Tensor:
        """The gradient, scaled down in rows that are shorter than the threshold.

        A BatchNorm that follows divides a row's gradient by its length. The duals of a row of zeros would explode,
        raise the threshold, and so empty further rows.
        """
        assert p.grad is not None
        return p.grad.to_dense() * (row_lengths(p) / self.state[p]["scale"]).clamp_(ROW_DAMPING, 1)

    def _output_layer(self) -> set[Tensor]:
        matrices = [p for group in self.param_groups for p in group["params"] if p.ndim > 1]
        return set(matrices[1:][-1:])

    def _measured(self, p: Tensor) -> Tensor:
        """What is to be sparse: the weights, or under `reach` their change."""
        return p - self.state[p]["origin"] if "origin" in self.state[p] else p

    def _renew_thresholds(self, matrices: list[Tensor], goal: "Goal") -> None:
        states, size_of = [self.state[p] for p in matrices], row_lengths if goal.channels else torch.abs
        sizes = [size_of(state["dual"]).div_(state["unit"]) for state in states]
        for state, level in zip(states, thresholds(sizes, [p.numel() for p in matrices], goal.sparsity), strict=True):
            state["scale"].fill_(max(DENSE, level * state["unit"]))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_sparse_defaults": self._sparse_defaults, "_unit": self._unit}


class Goal(NamedTuple):
    """The share of zeros that a group should have at this step."""

    sparsity: float
    tolerance: float
    channels: bool

    @classmethod
    def of(cls, group: Group) -> "Goal":
        if group["steps"] >= group["ramp_steps"]:
            return cls(group["sparsity"], TOLERANCE, group["channels"])
        sparsity = ramped(group["sparsity"], group["steps"] / group["ramp_steps"])
        return cls(sparsity, max(TOLERANCE, RAMP_TOLERANCE * (1 - sparsity)), group["channels"])

    def is_met(self, matrices: list[Tensor]) -> bool:
        """Whether the share of zeros is near enough, and every layer has a weight left."""
        kept = torch.stack([w.count_nonzero().to(matrices[0].device) for w in matrices]).tolist()
        total = sum(w.numel() for w in matrices)
        at_once = max(w[0].numel() for w in matrices) if self.channels else 1  # weights that become zero together
        return all(kept) and abs(sum(kept) - (1 - self.sparsity) * total) < max(self.tolerance * total, at_once)


def ramped(sparsity: float, progress: float) -> float:
    """The sparsity when the share `progress` of the ramp is over. It rises fast at first, while weights are plenty."""
    return sparsity * (1 - (1 - min(progress, 1)) ** 3)


def _damped_update(slot: Slot, grad: Tensor, rule: Rule, watch: bool) -> None:
    """The update, with less of the gradient for zeros, which would otherwise keep trading places with other weights."""
    measured = slot.weights if slot.origin is None else slot.weights - slot.origin
    share = measured.sign().abs_().mul_(1 - DAMPING).add_(DAMPING)
    update(slot, share * grad, rule, watch)


def _apply_threshold(slot: Slot, _: Tensor, rule: Rule, watch: bool) -> None:
    assert slot.dual is not None
    slot.weights.copy_(potential_of(slot, rule).inverse(slot.dual))
