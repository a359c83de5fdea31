"""Notices that a parameter was given other weights altogether, as by `model.load_state_dict`.

Its scale and origin belong to the weights that it had before, so they must then be taken anew. Pruning, clamping and
noise are no such change. To tell, a few weights of each tensor are remembered after every step.
"""

from operator import attrgetter

import torch
from torch import Tensor

from mirrorlab.optim.batch import is_capturing, on_accelerator
from mirrorlab.optim.blocks import is_dense, memory_order
from mirrorlab.optim.sharding import is_sharded, local, sum_over_processes

_SAMPLE_SIZE = 64
_FAR = 0.1  # a weight that has moved by more than this share of itself counts as another weight

_version = attrgetter("_version")  # torch counts every write in place, except those through `.data`


class ReloadDetector:
    """For parameters of one device and type."""

    def __init__(self, params: list[Tensor]) -> None:
        self.params, self.sharded = params, any(map(is_sharded, params))
        self.weights = [local(p).detach() for p in params]
        self.samples = [_sample(w, w) for w in self.weights]
        self.remember()

    def remember(self) -> None:
        self.remembered, self.versions = torch.cat(self.samples), [*map(_version, self.params)]

    def reloaded(self, moved: bool) -> list[Tensor]:
        """The parameters that have other weights now. `moved` says that some may lie at another address."""
        device, written = self.remembered.device, self.versions != [*map(_version, self.params)]
        # Looking makes the host wait for a GPU, and the processes that share a tensor must all look together.
        look = written if self.sharded else written or moved or not on_accelerator(device)
        if not look or is_capturing(device):
            return []
        now = torch.cat([*map(_sample_of_moved, self.params, self.weights)] if moved else self.samples)
        if not self.sharded and not moved and torch.equal(now, self.remembered):
            return []

        sizes = [len(sample) for sample in self.samples]
        owners = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(device)
        votes = now.new_zeros(len(sizes), dtype=torch.float32).index_add_(0, owners, _votes(self.remembered, now))
        if self.sharded:
            votes = sum_over_processes(votes, next(filter(is_sharded, self.params)))
        tallies = zip(self.params, self.weights, votes.tolist(), strict=True)
        return [p for p, old, vote in tallies if vote > 0 or local(p).shape != old.shape]


def _sample(w: Tensor, like: Tensor) -> Tensor:
    """A few weights, from the places that lie in the middle of the memory of `like`. Of `like` itself, a view."""
    flat = w.permute(memory_order(like)).reshape(-1) if is_dense(like) else w[(0,) * (w.ndim - 1)]
    return flat[max(0, len(flat) - _SAMPLE_SIZE) // 2 :][:_SAMPLE_SIZE]


def _sample_of_moved(p: Tensor, old: Tensor) -> Tensor:
    """After `p.data = ...`, or a move to another device, type or layout."""
    return _sample(local(p) if local(p).shape == old.shape else old, old).to(old)


def _votes(old: Tensor, new: Tensor) -> Tensor:
    """1 for each weight that is another weight now, and −1 for one that is near its old value, or pruned."""
    return torch.where(((new - old).abs() > _FAR * old.abs()) & (new != 0), 1.0, -1.0).float()
