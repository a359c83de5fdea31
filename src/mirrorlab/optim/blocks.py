"""Presents parameters to the update as flat slots: a large one in place, and small ones joined in a bundle."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from mirrorlab.optim.rule import Slot

_PER_WEIGHT = ("dual", "momentum_buffer", "origin")
_ALIGNMENT = 64  # in weights. A compiled GPU kernel copies any tensor that does not start at a multiple of 16 bytes


class BlockSizes(NamedTuple):
    """How parameters are cut and joined, in numbers of weights."""

    small: int  # a parameter of at most this size joins a bundle
    piece: int  # the most in one call of the update
    row: int = 1  # a bundle stores one scale for this many weights, and pads each parameter to whole rows


class Single:
    """A parameter that is updated in place: in flat pieces, or with `piece=None` in its own shape."""

    def __init__(self, index: int, slot: Slot, piece: int | None) -> None:
        w = slot.weights
        self.index, self.order = index, memory_order(w)
        self.length = piece and _rounded_up(math.ceil(w.numel() / math.ceil(w.numel() / piece)), _ALIGNMENT)
        tensors = {"weights": w, **_state_of(slot)}
        for tensor in _state_of(slot).values():
            if self.length and not tensor.permute(self.order).is_contiguous():
                tensor.data = torch.empty_like(w, dtype=tensor.dtype).copy_(tensor)
        pieces = zip(*map(self._cut, tensors.values()), strict=True)
        self.slots = [Slot(scale=slot.scale, **dict(zip(tensors, parts, strict=True))) for parts in pieces]

    def _cut(self, tensor: Tensor) -> list[Tensor]:
        if not self.length:
            return [tensor.detach()]
        # Detached, because the compiler would specialize on the shape of the tensor that a view is of.
        return [part.detach() for part in tensor.permute(self.order).reshape(-1).split(self.length)]

    def visit(self, grads: list[Tensor]) -> Iterator[tuple[Slot, Tensor]]:
        """Each slot with its gradient."""
        return zip(self.slots, self._cut(grads[self.index]), strict=True)


class Bundle:
    """Parameters that step as one, where a call costs more than copying them to and from `scratch`.

    Their state moves into one flat tensor of each kind, and the optimizer's own tensors become views of it.
    """

    def __init__(self, members: dict[int, Slot], scratch: tuple[Tensor, Tensor], row: int) -> None:
        slots = list(members.values())
        self.indices, self.weights = list(members), [slot.weights for slot in slots]
        sizes = [_rounded_up(w.numel(), row) for w in self.weights]
        *starts, total = accumulate(sizes, initial=0)
        # A GPU copies a whole list in one launch only if each pair has the same strides.
        strides = [(w if is_dense(w) else torch.empty_like(w)).stride() for w in self.weights]

        def views(flat: Tensor) -> list[Tensor]:
            places = zip(self.weights, strides, starts, strict=True)
            return [flat.as_strided(w.shape, stride, start) for w, stride, start in places]

        flat = {name: tensor.new_zeros(total) for name, tensor in _state_of(slots[0]).items()}
        for name, joined in flat.items():
            for slot, view in zip(slots, views(joined), strict=True):
                getattr(slot, name).data = view.copy_(getattr(slot, name))
        flat["weights"], grad = (buffer[:total] for buffer in scratch)
        self.weight_views, self.grad_views = views(flat["weights"]), views(grad)

        scales = [slot.scale.expand(n // row) for slot, n in zip(slots, sizes, strict=True) if slot.scale is not None]
        self.scales = scales
        shape = (-1, row) if scales else (-1,)
        self.grad = grad.view(shape).detach()
        self.slot = Slot(**{name: joined.view(shape).detach() for name, joined in flat.items()})
        if scales:
            self.slot = self.slot._replace(scale=torch.cat(scales).view(-1, 1).detach())

    def visit(self, grads: list[Tensor]) -> Iterator[tuple[Slot, Tensor]]:
        """The one slot with its gradient. Run it to its end, where it writes the weights back."""
        torch._foreach_copy_(self.weight_views, self.weights)
        torch._foreach_copy_(self.grad_views, [grads[index] for index in self.indices])
        yield self.slot, self.grad
        torch._foreach_copy_(self.weights, self.weight_views)


def cut_and_join(slots: list[Slot], limits: BlockSizes, grad_dtype: torch.dtype) -> list[Single | Bundle]:
    """Blocks that cover the slots, for a separable potential."""
    overlapping = _overlapping([slot.weights for slot in slots])
    bundles: list[dict[int, Slot]] = []
    sizes: Counter[int] = Counter()
    apart = []
    for index, slot in enumerate(slots):
        size = _rounded_up(slot.weights.numel(), limits.row)
        # Parameters that share memory take turns, or writing one back would undo the other's step.
        if size > limits.small or index in overlapping:
            apart.append(index)
            continue
        if not bundles or sizes[len(bundles)] + size > limits.piece:
            bundles.append({})
        bundles[-1][index] = slot
        sizes[len(bundles)] += size

    # A parameter with gaps in its memory has no flat view, so it is copied as a bundle of one.
    gapped = {index for index in apart if not is_dense(slots[index].weights)}
    most = max([0, *sizes.values(), *(_rounded_up(slots[i].weights.numel(), limits.row) for i in gapped)])
    scratch = slots[0].weights.new_zeros(most), slots[0].weights.new_zeros(most, dtype=grad_dtype)
    blocks: list[Single | Bundle] = [Bundle(members, scratch, limits.row) for members in bundles]
    for i in apart:
        blocks.append(Bundle({i: slots[i]}, scratch, limits.row) if i in gapped else Single(i, slots[i], limits.piece))
    return blocks


def memory_order(tensor: Tensor) -> list[int]:
    """The dimensions from the longest stride to the shortest, which for channels-last is not their own order."""
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def is_dense(tensor: Tensor) -> bool:
    return tensor.permute(memory_order(tensor)).is_contiguous()


def _state_of(slot: Slot) -> dict[str, Tensor]:
    return {name: tensor for name in _PER_WEIGHT if (tensor := getattr(slot, name)) is not None}


def _rounded_up(size: int, unit: int) -> int:
    return math.ceil(size / unit) * unit


def _overlapping(tensors: list[Tensor]) -> set[int]:
    """The positions of the tensors whose range of memory meets another's."""
    found: set[int] = set()
    furthest, its_end = 0, 0
    for index in sorted(range(len(tensors)), key=lambda i: tensors[i].data_ptr()):
        tensor = tensors[index]
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.data_ptr() < its_end:
            found |= {index, furthest}
        if (end := tensor.data_ptr() + (last + 1) * tensor.element_size()) > its_end:
            furthest, its_end = index, end
    return found
