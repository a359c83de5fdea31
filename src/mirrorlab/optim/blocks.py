"""Present parameters as flat slots: a large one in pieces that fit the cache, and small ones joined."""

from collections.abc import Iterator

import torch
from torch import Tensor

from mirrorlab.optim.rule import Slot

Columns = dict[str, list[Tensor]]  # "weights" and each kind of state, with one tensor for each parameter
STATE = ("dual", "momentum_buffer", "origin")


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
    for parts in zip(*cut.values(), strict=True):
        yield Slot(scale=slot.scale, **{name: part.detach() for name, part in zip(cut, parts, strict=True)})
    for name in ("weights", *STATE):
        if name in tensors and not tensors[name].is_contiguous():
            tensors[name].copy_(flat[name].view(tensors[name].shape))


class Bundle:
    """Small parameters that step as one, since a call costs more than copying them to and from `scratch`.

    Their state moves into one flat tensor of each kind: `columns` is left holding views of it.
    """

    def __init__(self, columns: Columns, members: list[int], scratch: tuple[Tensor, Tensor]) -> None:
        self.members, self.weights = members, [columns["weights"][i] for i in members]
        sizes = [w.numel() for w in self.weights]
        # A GPU copies a whole list in one launch only if each pair has the same strides.
        layouts = [(w.shape, (w if w.is_contiguous() else torch.empty_like(w)).stride()) for w in self.weights]

        def views(flat: Tensor) -> list[Tensor]:
            return [part.as_strided(*layout) for part, layout in zip(flat.split(sizes), layouts, strict=True)]

        state = {name: columns[name][0].new_empty(sum(sizes)) for name in STATE if name in columns}
        for name, flat in state.items():
            for index, view in zip(members, views(flat), strict=True):
                columns[name][index] = view.copy_(columns[name][index])
        weights, grad = (buffer[: sum(sizes)].detach() for buffer in scratch)
        self.slot, self.weight_views, self.grad_views = Slot(weights, grad, **state), views(weights), views(grad)
        scales = columns.get("scale")
        self.scales = scales and [scales[i].expand(size) for i, size in zip(members, sizes, strict=True)]

    def joined(self, grads: list[Tensor]) -> Iterator[Slot]:
        """One slot. Exhaust it, as it ends by writing back."""
        torch._foreach_copy_(self.weight_views, self.weights)
        torch._foreach_copy_(self.grad_views, [grads[i] for i in self.members])
        yield self.slot._replace(scale=torch.cat(self.scales)) if self.scales else self.slot
        torch._foreach_copy_(self.weights, self.weight_views)
