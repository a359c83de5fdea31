"""Notices that a parameter was given other weights altogether, as by `model.load_state_dict`.

Its scale and origin belong to the weights that it had before, so they must then be taken anew. Pruning, clamping and
noise are no such change. To tell, a few weights of each tensor are remembered after every step.
"""

from operator import attrgetter, ne

import torch
from torch import Tensor

from mirrorlab.optim.blocks import is_dense, memory_order
from mirrorlab.optim.bucket import is_capturing, on_accelerator
from mirrorlab.optim.rule import Slot
from mirrorlab.optim.sharding import is_sharded, local, sum_over_processes
from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import Scaled

_SAMPLE_SIZE = 64
_FAR = 0.1  # a weight that has moved by more than this share of itself counts as another weight

_version = attrgetter("_version")  # torch counts every write in place, except those through `.data`


class ReloadDetector:
    """For parameters of one device, type and potential."""

    def __init__(self, slots: dict[Tensor, Slot], potential: Potential, from_origin: bool) -> None:
        self.params, self.sharded = list(slots), any(map(is_sharded, slots))
        self.weights = [slot.weights for slot in slots.values()]
        self.samples = [_sample(w, w) for w in self.weights]
        self.origins = torch.cat([_sample_of_origin(s, potential) for s in slots.values()]) if from_origin else None
        self.remember()

    def remember(self) -> None:
        self.remembered, self.versions = torch.cat(self.samples), [*map(_version, self.params)]

    def reloaded(self, moved: bool) -> list[Tensor]:
        """The parameters that have other weights now. `moved` says that some may lie at another address."""
        old, written = self.remembered, [*map(ne, self.versions, map(_version, self.params))]
        # Looking makes the host wait for a GPU, and the processes that share a tensor must all look together.
        look = any(written) or (not self.sharded and (moved or not on_accelerator(old.device)))
        if not look or is_capturing(old.device):
            return []
        new = torch.cat([*map(_sample_of_moved, self.params, self.weights)] if moved else self.samples)
        if not self.sharded and not moved and torch.equal(new, old):
            return []

        edit = (new - old).abs()
        is_other = edit > _FAR * old.abs()
        at_origin = torch.zeros_like(is_other)
        if self.origins is not None:  # an edit as large as all of fine-tuning's change also counts as a reload
            change = (old - self.origins).abs()
            is_other |= (edit > (1 - _FAR) * change) & (change > 0)
            at_origin = (new - self.origins).abs() <= _FAR * change
            self.origins = new - (old - self.origins)  # an edit moves the origin
        vote = torch.where(is_other & (new != 0), 1, -1)  # a zero was pruned
        votes, away, edited = self._sums_by_parameter(vote, ~at_origin, edit > 0)
        # If one edited tensor equals its starting weights again, those were reloaded. That then goes for a tensor
        # whose sample never changed too, such as an embedding.
        start_is_back = any(edits and not strays for edits, strays in zip(edited, away, strict=True))
        return [
            p
            for i, p in enumerate(self.params)
            if votes[i] > 0
            or local(p).shape != self.weights[i].shape
            or (start_is_back and not away[i] and (edited[i] or written[i]))
        ]

    def _sums_by_parameter(self, *values: Tensor) -> list[list[float]]:
        """Each of `values` has a number for every sampled weight."""
        sizes, rows = torch.tensor([len(sample) for sample in self.samples]), torch.stack(values).float()
        owners = torch.arange(len(sizes)).repeat_interleave(sizes).to(rows.device)
        sums = rows.new_zeros(len(rows), len(sizes)).index_add_(1, owners, rows)
        return (sum_over_processes(sums, next(filter(is_sharded, self.params))) if self.sharded else sums).tolist()


def _sample(w: Tensor, like: Tensor) -> Tensor:
    """A few weights, from the places that lie in the middle of the memory of `like`. Of `like` itself, a view."""
    flat = w.permute(memory_order(like)).reshape(-1) if is_dense(like) else w[(0,) * (w.ndim - 1)]
    return flat[max(0, len(flat) - _SAMPLE_SIZE) // 2 :][:_SAMPLE_SIZE]


def _sample_of_moved(p: Tensor, old: Tensor) -> Tensor:
    """After `p.data = ...`, or a move to another device, type or layout."""
    return _sample(local(p) if local(p).shape == old.shape else old, old).to(old)


def _sample_of_origin(slot: Slot, potential: Potential) -> Tensor:
    w = slot.weights
    if slot.origin is not None:
        return _sample(slot.origin, w)
    assert slot.dual is not None
    assert slot.scale is not None
    return _sample(w, w) - Scaled(potential.for_step(float), slot.scale).inverse(_sample(slot.dual, w)).to(w.dtype)
