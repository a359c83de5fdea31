"""Stochastic mirror descent: the potential that you train with decides which perfect fit you get."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mirrorlab.optim import RMD, SMD, Mirrored, SparseSMD
    from mirrorlab.potentials import (
        ElasticNet,
        Entropy,
        Grouped,
        Hypentropy,
        MatricesOnly,
        PNorm,
        Potential,
        PowerThreshold,
        Quadratic,
        Spectral,
    )

__all__ = [
    "RMD",
    "SMD",
    "ElasticNet",
    "Entropy",
    "Grouped",
    "Hypentropy",
    "MatricesOnly",
    "Mirrored",
    "PNorm",
    "Potential",
    "PowerThreshold",
    "Quadratic",
    "SparseSMD",
    "Spectral",
]
_HOMES = dict.fromkeys(("RMD", "SMD", "Mirrored", "SparseSMD"), "optim")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `mirrorlab --help` and the reports don't wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'mirrorlab' has no attribute {name!r}")
    return getattr(import_module(f"mirrorlab.{_HOMES.get(name, 'potentials')}"), name)


def __dir__() -> list[str]:
    return __all__
