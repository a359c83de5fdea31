"""The mirror descent update, and how it is laid over a model's tensors to run fast."""

from mirrorlab.update.kernels import can_compile_for
from mirrorlab.update.schedule import Schedule
from mirrorlab.update.state import Group, check_parameter

__all__ = ["Group", "Schedule", "can_compile_for", "check_parameter"]
