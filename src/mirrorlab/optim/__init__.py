"""The PyTorch optimizers, their update rule, and how the rule is laid over a model's tensors.

The optimizers:   smd.py, mirrored.py, sparse.py (with thresholds.py), rmd.py (with residuals.py)
The update:       rule.py, which kernels.py compiles
What they keep:   groups.py, state.py, starts.py, reloads.py
Over a model:     a group's layout.py has a bucket.py for each device and type, made of blocks.py; sharding.py
"""

from mirrorlab.optim.mirrored import Mirrored
from mirrorlab.optim.rmd import RMD
from mirrorlab.optim.smd import SMD
from mirrorlab.optim.sparse import SparseSMD

__all__ = ["RMD", "SMD", "Mirrored", "SparseSMD"]
