"""The deep study of Sahoo (2020): what a finished ResNet-18 run reports."""

from collections.abc import Sequence

from mirrorlab.deep.analysis import histograms, pruned_accuracies
from mirrorlab.deep.resnet import resnet18
from mirrorlab.deep.training import Training
from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED


def summarize(training: Training, prune_percents: Sequence[float]) -> Record:
    """Accuracies are in per cent. A diverged run has none."""
    progress, images, recipe = training.progress, training.images, training.recipe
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
    start = resnet18(training.seed, images.channels, recipe.width, recipe.start)
    result["histograms"] = {"start": histograms(start), "final": histograms(network)}
    with training.hardware.tuned():
        pruned = pruned_accuracies(training.model, *training.held_set, prune_percents)
    result["pruning"] = [{"percent": 0, "accuracy": last[held]}, *pruned]
    return result
