"""Magnitude pruning, the usual way to a sparse network."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from mirrorlab.optim.sparse import ramped
from mirrorlab.optim.thresholds import thresholds

_PRUNINGS = 100  # during a gradual ramp


def prune(matrices: Sequence[Tensor], sparsity: float) -> list[Tensor]:
    """Set the smallest weights to zero, and return the masks. Layers share the zeros out as under `SparseSMD`."""
    sizes = [w.detach().abs() for w in matrices]
    levels = thresholds(sizes, [w.numel() for w in matrices], sparsity)
    masks = [(size > level).to(size.dtype) for size, level in zip(sizes, levels, strict=True)]
    torch._foreach_mul_([w.detach() for w in matrices], masks)
    return masks


class Pruning:
    """Prunes after an optimizer's steps: along Zhu and Gupta's ramp if `gradual`, and else at once at the ramp's end.

    A weight that has been pruned stays zero, and the others go on training.
    """

    def __init__(self, weights: Iterable[Tensor], sparsity: float, ramp_steps: int, gradual: bool = True) -> None:
        self.matrices = [w.detach() for w in weights if w.ndim > 1]
        self.sparsity, self.last_step, self.steps = sparsity, max(ramp_steps, 1), 0
        self.interval = max(ramp_steps // _PRUNINGS, 1) if gradual else self.last_step
        self.masks: list[Tensor] = []

    def attach(self, optimizer: Optimizer) -> None:
        optimizer.register_step_post_hook(lambda *_: self._after_step())

    def _after_step(self) -> None:
        self.steps += 1
        if self.masks:
            torch._foreach_mul_(self.matrices, self.masks)
        if self.steps <= self.last_step and (self.last_step - self.steps) % self.interval == 0:
            self.masks = prune(self.matrices, ramped(self.sparsity, self.steps / self.last_step))
