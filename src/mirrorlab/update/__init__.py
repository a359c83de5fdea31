"""The mirror descent update, and how it is laid over a model's tensors to run fast."""

from mirrorlab.update.kernels import can_compile_for
from mirrorlab.update.plan import Plan
from mirrorlab.update.rule import Rule

__all__ = ["Plan", "Rule", "can_compile_for"]
