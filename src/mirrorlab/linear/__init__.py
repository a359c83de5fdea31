"""Linear models: mirror descent, the exact limits that the theorems name, and scikit-learn estimators."""

from importlib import import_module
from typing import Any

from mirrorlab.linear._numerics.margins import NOT_SEPARABLE, Separator, normalized_margin
from mirrorlab.linear._numerics.path import Path
from mirrorlab.linear._numerics.system import CONVERGED, INCONSISTENT, INFEASIBLE, Solution
from mirrorlab.linear.classification import classify
from mirrorlab.linear.descent import descend
from mirrorlab.linear.largest_margin import max_margin
from mirrorlab.linear.projection import project
from mirrorlab.linear.solver import solve

__all__ = [
    "CONVERGED",
    "INCONSISTENT",
    "INFEASIBLE",
    "NOT_SEPARABLE",
    "Path",
    "Separator",
    "Solution",
    "classify",
    "descend",
    "max_margin",
    "normalized_margin",
    "project",
    "solve",
]


def __getattr__(name: str) -> Any:
    """The estimators load scikit-learn, so they wait until they are asked for."""
    if name in ("MirrorClassifier", "MirrorRegressor"):
        return getattr(import_module("mirrorlab.linear.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
