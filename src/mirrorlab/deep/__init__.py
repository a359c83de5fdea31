"""Training image classifiers.

What to train:    job.py, recipe.py, models.py, resnet.py, datasets/
The loop:         training.py, step.py, optimizers.py, batches.py, classifier.py
Where it runs:    hardware.py, processes.py, convolution.py
What it leaves:   result.py, analysis.py, weights.py, checkpoint.py
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mirrorlab.deep.weights import load_model

__all__ = ["load_model"]


def __getattr__(name: str) -> Any:
    # Only on demand, so that a module of this package costs no more to import than it needs itself.
    if name != "load_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mirrorlab.deep.weights import load_model

    return load_model
