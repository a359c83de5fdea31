"""Chooses the thresholds at which a named share of the weights is zero, from the sizes of their duals."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LEAST_SHARE = 0.1  # every layer keeps at least this much of what an even split would give it
_MARGIN = 1 + 2.0**-20  # so that rounding can't lift a dual over a threshold that equals it


def thresholds(sizes: Sequence[Tensor], counts: Sequence[int], sparsity: float) -> list[float]:
    """One threshold for each tensor, under which the share `sparsity` of all their weights lies.

    It is the same for all, except in a layer that would be left with almost nothing.

    Args:
        sizes: for each tensor, the size of each weight's dual, or of each row's.
        counts: the number of weights in each tensor.
        sparsity: from 0 to 1.
    """
    highest, candidates = [], []
    for size, count in zip(sizes, counts, strict=True):
        size, spared = size.flatten(), math.ceil(_LEAST_SHARE * (1 - sparsity) * size.numel())
        highest.append(_kth_smallest(size, len(size) - spared))
        size = size.masked_fill(size > highest[-1], math.inf)
        candidates.append(size.to(sizes[0].device).unsqueeze(1).expand(-1, count // len(size)).flatten())
    shared = _kth_smallest(torch.cat(candidates), round(sparsity * sum(counts)))
    return [_MARGIN * min(shared, most) for most in highest]


def _kth_smallest(values: Tensor, k: int) -> float:
    """Counted from 1. `torch.kthvalue` is slow on a long tensor, on any device."""
    if k == 0:
        return 0.0
    if values.is_cpu:
        return float(np.partition(values.numpy(), k - 1)[k - 1])
    return float(values.topk(len(values) - k + 1, sorted=False).values.min())
