"""The deep study of Sahoo (2020): what a finished run reports."""

from collections.abc import Callable, Sequence

from mirrorlab.deep.analysis import histograms, pruned_accuracies
from mirrorlab.deep.training import Training
from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED


def summarize(
    training: Training, prune_percents: Sequence[float], between: Callable[[], None] = lambda: None
) -> Record:
    """Accuracies are in per cent. A diverged run has none. `between` is called before each slow part."""
    progress, images = training.progress, training.images
    network = training.model.network
    metrics = {
        "epochs": progress.steps / len(training.batches),
        "steps": progress.steps,
        "seconds": progress.seconds,
        "compile_seconds": progress.compile_seconds,
    }
    result: Record = {
        "seed": training.seed,
        "status": progress.status,
        "reason": progress.reason,
        "data": images.name,
        "data_hash": images.digest,
        "classes": list(images.classes),
        "held_out": images.held_out,
        "held_out_size": len(images.held_labels),
        "parameters": sum(p.numel() for p in network.parameters()),
        "device": training.hardware.name,
        "precision": training.hardware.precision,
        "metrics": metrics,
        "curve": progress.curve,
    }
    if progress.status == DIVERGED:
        return result

    last, held = progress.curve[-1], f"{images.held_out}_accuracy"
    metrics.update(
        final_loss=last["loss"],
        running_train_accuracy=last["running_accuracy"],
        clean_train_accuracy=last["clean_accuracy"],
        **{held: last[held]},
    )
    matrices = {name: p for name, p in network.named_parameters() if p.ndim > 1}
    counts = {name: int((p == 0).sum()) for name, p in matrices.items()}
    result["zeros"] = {
        "share": sum(counts.values()) / max(sum(p.numel() for p in matrices.values()), 1),
        "by_layer": {name: count / max(matrices[name].numel(), 1) for name, count in counts.items()},
    }
    start = training.blueprint.build(training.seed)
    result["histograms"] = {"start": histograms(start), "final": histograms(network)}
    with training.hardware.tuned():
        pruned = pruned_accuracies(training.model, *training.held_set, prune_percents, between)
    result["pruning"] = [{"percent": 0, "accuracy": last[held]}, *pruned]
    return result
