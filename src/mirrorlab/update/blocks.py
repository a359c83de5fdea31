"""Present parameters as flat slots: a large one in pieces that fit the cache, and small ones joined."""

from collections.abc import Iterator
from itertools import repeat

import torch
from torch import Tensor

from mirrorlab.update.rule import Slot

Columns = dict[str, list[Tensor]]  # "weights" and each kind of state, with one tensor for each parameter
_WRITTEN = ("weights", "dual", "momentum_buffer")


def whole(columns: Columns, index: int, grad: Tensor) -> Slot:
    return Slot(grad=grad, **{name: column[index] for name, column in columns.items()})


def pieces(slot: Slot, most: int) -> Iterator[Slot]:
    """Flat runs of at most `most` weights, in the order of memory. Exhaust it, as it ends by writing copies back."""
    tensors = {name: t for name, t in slot._asdict().items() if t is not None and name != "scale"}
    if not slot.weights.is_contiguous():  # channels-last, for one
        order = sorted(range(slot.weights.ndim), key=slot.weights.stride, reverse=True)
        tensors = {name: t.permute(order) for name, t in tensors.items()}
    flat = {name: t.contiguous().view(-1) for name, t in tensors.items()}
    count = -(-slot.weights.numel() // most)
    cut = {name: t.chunk(count) if count > 1 else (t,) for name, t in flat.items()}
    # Detached, because the compiler would specialize on the shape of the tensor that a view is of.
    for parts, scale in zip(zip(*cut.values(), strict=True), repeat(slot.scale)):
        yield Slot(scale=scale, **{name: part.detach() for name, part in zip(cut, parts, strict=True)})
    for name in _WRITTEN:
        if name in tensors and not tensors[name].is_contiguous():
            tensors[name].copy_(flat[name].view(tensors[name].shape))


class Bundle:
    """Small parameters that step as one, since a call costs more than copying them to and from `scratch`."""

    def __init__(self, columns: Columns, members: list[int], scratch: dict[str, Tensor]) -> None:
        self.members = members
        self.own = {name: [column[i] for i in members] for name, column in columns.items()}
        sizes = [w.numel() for w in self.own["weights"]]
        self.scales = [scale.expand(size) for scale, size in zip(self.own.pop("scale", ()), sizes, strict=False)]
        self.flat = {name: buffer[: sum(sizes)].detach() for name, buffer in scratch.items()}
        self.views = {
            name: [part.view(w.shape) for part, w in zip(flat.split(sizes), self.own["weights"], strict=True)]
            for name, flat in self.flat.items()
        }

    def joined(self, grads: list[Tensor]) -> Iterator[Slot]:
        """One slot. Exhaust it, as it ends by writing back."""
        for name, tensors in (*self.own.items(), ("grad", [grads[i] for i in self.members])):
            torch._foreach_copy_(self.views[name], tensors)
        yield Slot(scale=torch.cat(self.scales) if self.scales else None, **self.flat)
        for name, tensors in self.own.items():
            torch._foreach_copy_(tensors, self.views[name])
