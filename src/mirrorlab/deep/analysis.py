"""Measures a trained network: its scores, its weights' sizes and zeros, how it takes pruning, and how far it went."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mirrorlab.deep.classifier import Classifier
from mirrorlab.deep.job import RunConfig
from mirrorlab.deep.result import Histogram, Histograms, Metrics, Pruned, Result, Zeros
from mirrorlab.deep.training import Training
from mirrorlab.outcome import DIVERGED
from mirrorlab.potentials import Potential
from mirrorlab.potentials.base import Scaled

_PIECE = 1 << 16
_LAYER_KINDS = {"convolution": nn.Conv2d, "batchnorm": nn.BatchNorm2d, "linear": nn.Linear}
_LOWEST_EXPONENT, _HIGHEST_EXPONENT, _BINS_PER_DECADE = -10, 3, 20


def summarize(training: Training, config: RunConfig, code_version: str, may_pause: Callable[[], None]) -> Result:
    """The result of a run that has ended. `may_pause` is called before each slow part."""
    progress, images, network = training.progress, training.images, training.model.network
    assert progress.status is not None
    scores, sizes, pruning, zeros = {}, None, [], None
    if progress.status != DIVERGED:
        last = progress.curve[-1]
        assert last.held_out_accuracy is not None
        scores = {
            "final_loss": last.loss,
            "running_train_accuracy": last.running_accuracy,
            "clean_train_accuracy": last.clean_accuracy,
            f"{images.held_out}_accuracy": last.held_out_accuracy,
        }
        sizes = Histograms(start=histograms(training.blueprint.build(training.seed)), final=histograms(network))
        zeros = share_of_zeros(network)
        pruning = [Pruned(percent=0, accuracy=last.held_out_accuracy)]
        with training.hardware.tuned():
            pruning += pruned_accuracies(training.model, *training.batches.held_set, config.prune_percents, may_pause)
    return Result(
        config=config,
        code_version=code_version,
        together=progress.together,
        seed=training.seed,
        status=progress.status,
        reason=progress.reason,
        data=images.name,
        data_hash=images.digest,
        classes=list(images.classes),
        held_out=images.held_out,
        held_out_size=len(images.held_labels),
        parameters=sum(p.numel() for p in network.parameters()),
        device=training.hardware.name,
        precision=training.hardware.precision,
        metrics=Metrics(
            epochs=progress.steps / len(training.batches),
            steps=progress.steps,
            seconds=progress.seconds,
            compile_seconds=progress.compile_seconds,
            **scores,
        ),
        curve=progress.curve,
        histograms=sizes,
        pruning=pruning,
        zeros=zeros,
    )


def share_of_zeros(network: nn.Module) -> Zeros:
    matrices = {name: p for name, p in network.named_parameters() if p.ndim > 1 and p.numel()}
    counts = {name: int((p == 0).sum()) for name, p in matrices.items()}
    return Zeros(
        share=sum(counts.values()) / max(sum(p.numel() for p in matrices.values()), 1),
        by_layer={name: counts[name] / p.numel() for name, p in matrices.items()},
    )


def histograms(network: nn.Module) -> dict[str, Histogram]:
    return {name: log_histogram(_magnitudes(_weights(network, kind))) for name, kind in _LAYER_KINDS.items()}


def log_histogram(weights: np.ndarray) -> Histogram:
    """The bins are the same for every run, so that any two can be compared."""
    bins = (_HIGHEST_EXPONENT - _LOWEST_EXPONENT) * _BINS_PER_DECADE
    exponents = np.log10(np.maximum(np.abs(weights.ravel()), 10.0**_LOWEST_EXPONENT))
    index = ((exponents - _LOWEST_EXPONENT) * _BINS_PER_DECADE).astype(np.int64).clip(0, bins - 1)
    counts = np.bincount(index, minlength=bins).tolist()
    return Histogram(log10_range=(_LOWEST_EXPONENT, _HIGHEST_EXPONENT), counts=counts)


def pruned_accuracies(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    percents: Sequence[float],
    may_pause: Callable[[], None] = lambda: None,
) -> list[Pruned]:
    """Accuracy with each share of the smallest convolution weights set to zero, without retraining."""
    if not percents or not _weights(model, nn.Conv2d):
        return []
    model = copy.deepcopy(model)
    weights = _weights(model, nn.Conv2d)
    ordered = np.sort(_magnitudes(weights))
    rows = []
    for percent in sorted(percents):
        may_pause()
        if count := round(len(ordered) * percent / 100):
            for w in weights:
                w.masked_fill_(w.abs() <= float(ordered[count - 1]), 0)
        rows.append(Pruned(percent=percent, accuracy=model.accuracy(images, labels)))
    return rows


def distance(potential: Potential, scaled: bool, final: Sequence[Tensor], start: Sequence[Tensor]) -> float:
    """D_ψ(final, start) over all parameters. A scaled ψ takes its scales from `start`."""
    total = 0.0
    for a, b in zip(final, start, strict=True):
        own = potential.for_shape(b.shape)
        psi = Scaled(own, own.scale_for(b.double())) if scaled else own
        # In pieces that fit the cache, which saves about a third of the time.
        pieces = zip(a.flatten().split(_PIECE), b.flatten().split(_PIECE), strict=True)
        total += sum(float(psi.divergence(*pair)) for pair in (pieces if own.separable else [(a, b)]))
    return total


def _weights(network: nn.Module, kind: type[nn.Module]) -> list[Tensor]:
    found = (getattr(m, "weight", None) for m in network.modules() if isinstance(m, kind))
    return [weight.detach() for weight in found if isinstance(weight, nn.Parameter)]


def _magnitudes(weights: Sequence[Tensor]) -> np.ndarray:
    return torch.cat([w.abs().flatten() for w in weights] or [torch.empty(0)]).cpu().numpy()
