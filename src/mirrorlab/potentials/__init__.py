"""Potentials ψ, their mirror maps and the inverses, one family to a file. No other package holds these formulas."""

from mirrorlab.potentials.base import Potential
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
    "PNorm",
    "Potential",
    "PowerThreshold",
    "Quadratic",
    "Spectral",
]
