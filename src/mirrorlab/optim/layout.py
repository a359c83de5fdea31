"""A parameter group, sorted into the buckets that step it."""

from collections import defaultdict

import torch
from torch import Tensor

from mirrorlab.optim.bucket import Bucket
from mirrorlab.optim.groups import Geometry, Group
from mirrorlab.optim.reloads import ReloadDetector
from mirrorlab.optim.rule import Slot
from mirrorlab.optim.sharding import is_sharded, local
from mirrorlab.optim.state import State, slot_for


class Layout:
    """It is made at one step and serves the next ones, until the group's tensors or their kinds of state change."""

    def __init__(self, group: Group, params: list[Tensor], state: dict[Tensor, State]) -> None:
        """`params` are those of the group that have gradients. Any state that they lack is created."""
        self.params, self.sharded = params, any(map(is_sharded, params))
        self.made_for, self.addresses = _needs(group, params), self._addresses()

        geometry = Geometry.of(group)
        kinds: dict[tuple[torch.device, torch.dtype, int, bool], dict[Tensor, Slot]] = defaultdict(dict)
        for p in params:
            first_velocity = bool(group["dampening"] and group["momentum"]) and state[p].get("momentum_buffer") is None
            slot = slot_for(p, state[p], geometry, bool(group["momentum"]))
            kinds[p.device, p.dtype, id(geometry.potential.for_shape(p.shape)), first_velocity][p] = slot

        self.buckets: list[Bucket] = []
        self.detectors: list[ReloadDetector] = []
        for (*_, first_velocity), slots in kinds.items():
            potential = geometry.potential.for_shape(next(iter(slots)).shape)
            if filled := {p: slot for p, slot in slots.items() if slot.weights.numel()}:
                self.buckets.append(Bucket(filled, potential, group, first_velocity))
            if group["watch_weights"] and any(slot.scale is not None for slot in slots.values()):
                self.detectors.append(ReloadDetector(slots, potential, from_origin=bool(geometry.reach)))

    def serves(self, group: Group, params: list[Tensor]) -> bool:
        return self.made_for == _needs(group, params) and not any(bucket.first_velocity for bucket in self.buckets)

    def has_moved(self) -> bool:
        """Whether a parameter lies at another address, as it does after the model is cast or moved to a device."""
        return self.addresses != self._addresses()

    def _addresses(self) -> list[int]:
        return [*map(Tensor.data_ptr, map(local, self.params) if self.sharded else self.params)]


def _needs(group: Group, params: list[Tensor]) -> object:
    return [*map(id, params)], Geometry.of(group), group["fused"], group["watch_weights"], bool(group["momentum"])
