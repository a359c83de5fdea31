"""Potentials ψ, their mirror maps and the inverses, one family to a file. No other package holds these formulas."""

from collections.abc import Mapping
from typing import Any

from mirrorlab.errors import InputError
from mirrorlab.potentials.base import Number, Potential, Scaled
from mirrorlab.potentials.elastic_net import ElasticNet
from mirrorlab.potentials.entropies import Entropy, Hypentropy
from mirrorlab.potentials.matrices import Grouped, MatricesOnly
from mirrorlab.potentials.pnorm import PNorm
from mirrorlab.potentials.power_threshold import PowerThreshold
from mirrorlab.potentials.quadratic import Quadratic
from mirrorlab.potentials.spectral import Spectral

__all__ = [
    "ElasticNet",
    "Entropy",
    "Grouped",
    "Hypentropy",
    "MatricesOnly",
    "Number",
    "PNorm",
    "Potential",
    "PowerThreshold",
    "Quadratic",
    "Scaled",
    "Spectral",
    "rebuild",
]

_FULLY_DESCRIBED = {
    kind.__name__: kind
    for kind in (PNorm, Hypentropy, Entropy, ElasticNet, PowerThreshold, Grouped, MatricesOnly, Spectral)
}


def rebuild(description: Mapping[str, Any]) -> Potential:
    """The potential whose `describe()` gave `description`. It imports nothing, so it is safe on a file's content."""
    arguments = dict(description)
    if (kind := _FULLY_DESCRIBED.get(arguments.pop("name", None))) is None:
        raise InputError(f"{dict(description)} can't be rebuilt from what was saved: pass that potential yourself")
    if "potential" in arguments:
        arguments["potential"] = rebuild(arguments["potential"])
    return kind(**arguments)
