"""Stochastic mirror descent: the potential that you train with decides which perfect fit you get."""

from mirrorlab.optim import SMD
from mirrorlab.potentials import PNorm, Potential

__all__ = ["SMD", "PNorm", "Potential"]
