"""The PyTorch optimizers, their update rule, and how the rule is laid over a model's tensors."""

from mirrorlab.optim.mirrored import Mirrored
from mirrorlab.optim.rmd import RMD
from mirrorlab.optim.smd import SMD
from mirrorlab.optim.sparse import SparseSMD

__all__ = ["RMD", "SMD", "Mirrored", "SparseSMD"]
