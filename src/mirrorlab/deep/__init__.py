"""Image data, the networks, the training loop and checkpoints."""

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
