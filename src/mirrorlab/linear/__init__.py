"""Linear models: mirror descent, the exact limits that the theorems name, and scikit-learn estimators."""

from importlib import import_module
from typing import TYPE_CHECKING

from mirrorlab.linear.classification.largest_margin import max_margin
from mirrorlab.linear.classification.margins import normalized_margin
from mirrorlab.linear.classification.normalized_descent import classify
from mirrorlab.linear.completion import complete
from mirrorlab.linear.descent import descend
from mirrorlab.linear.regression.projection import project
from mirrorlab.linear.regression.solver import solve
from mirrorlab.linear.results import CONVERGED, INCONSISTENT, INFEASIBLE, NOT_SEPARABLE, Path, Separator, Solution

__all__ = [
    "CONVERGED",
    "INCONSISTENT",
    "INFEASIBLE",
    "NOT_SEPARABLE",
    "Certificate",
    "MirrorClassifier",
    "MirrorRegressor",
    "Path",
    "Separator",
    "Solution",
    "classify",
    "complete",
    "descend",
    "max_margin",
    "normalized_margin",
    "project",
    "solve",
]

# The estimators load scikit-learn, which the solvers don't need, so at run time they wait until they are asked for.
if TYPE_CHECKING:
    from mirrorlab.linear.estimators import Certificate, MirrorClassifier, MirrorRegressor
else:

    def __getattr__(name: str) -> type:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("mirrorlab.linear.estimators"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
