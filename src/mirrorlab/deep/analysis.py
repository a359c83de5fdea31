"""What a trained network looks like: its weights' sizes, how it takes pruning, and how far it went."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mirrorlab.deep.step import Classifier
from mirrorlab.files import Record
from mirrorlab.histogram import log_histogram
from mirrorlab.potentials import Potential, Scaled

_PIECE = 1 << 16
_KINDS = {"convolution": nn.Conv2d, "batchnorm": nn.BatchNorm2d, "linear": nn.Linear}


def _weights(network: nn.Module, kind: type[nn.Module]) -> list[Tensor]:
    found = (getattr(m, "weight", None) for m in network.modules() if isinstance(m, kind))
    return [weight.detach() for weight in found if isinstance(weight, nn.Parameter)]


def _sizes(weights: Sequence[Tensor]) -> np.ndarray:
    return torch.cat([w.abs().flatten() for w in weights] or [torch.empty(0)]).cpu().numpy()


def histograms(network: nn.Module) -> Record:
    return {name: log_histogram(_sizes(_weights(network, kind))) for name, kind in _KINDS.items()}


def pruned_accuracies(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    percents: Sequence[float],
    between: Callable[[], None] = lambda: None,
) -> list[Record]:
    """Accuracy with each share of the smallest convolution weights set to zero, without retraining."""
    if not percents or not _weights(model, nn.Conv2d):
        return []
    model = copy.deepcopy(model)
    weights = _weights(model, nn.Conv2d)
    ordered = np.sort(_sizes(weights))
    rows = []
    for percent in sorted(percents):
        between()
        if count := round(len(ordered) * percent / 100):
            for w in weights:
                w.masked_fill_(w.abs() <= float(ordered[count - 1]), 0)
        rows.append({"percent": percent, "accuracy": model.accuracy(images, labels)})
    return rows


def distance(potential: Potential, scaled: bool, final: Sequence[Tensor], start: Sequence[Tensor]) -> float:
    """D_ψ(final, start) over all parameters. A scaled ψ takes its scales from `start`."""
    total = 0.0
    for a, b in zip(final, start, strict=True):
        psi = Scaled(potential, potential.scale_for(b.double())) if scaled else potential
        # In pieces that fit the cache, which saves about a third of the time.
        pieces = zip(a.flatten().split(_PIECE), b.flatten().split(_PIECE), strict=True)
        total += sum(float(psi.divergence(*pair)) for pair in (pieces if potential.separable else [(a, b)]))
    return total
