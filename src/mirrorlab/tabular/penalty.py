"""`alpha=cv`: the search for the penalty with the least cross-validated error."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch

from mirrorlab.potentials import Potential
from mirrorlab.tabular.baselines import OVERFITTED, ridge_path
from mirrorlab.tabular.reading.numerals import Numbers

_RIDGE_PENALTIES = np.logspace(0, -9, 28)  # relative to the features' sum of squares
_PATIENCE = 3


def candidates(X: Numbers, y: Numbers, potential: Potential) -> list[float]:
    """Falling values of alpha, from one that leaves hardly any fit to one that is nearly exact.

    Their scale depends on the potential and on the data's units, so it is taken from ridge. The residual r of a fit
    has Xᵀr = α∇ψ(w), which for ridge is λw. So α = λ‖w‖ / ‖∇ψ(w)‖ holds the weights back about as much as λ does.
    """
    penalties = _RIDGE_PENALTIES * (len(X) * X.var(axis=0).sum() or 1)
    weights = torch.from_numpy(ridge_path(X, y, penalties).coef_).abs()  # the entropies take no negative weight
    alphas = penalties * [float(w.norm() / potential.mirror(w).norm()) for w in weights]
    if not (alphas := alphas[np.isfinite(alphas) & (alphas > 0)]).size:
        return [1.0]  # no feature is correlated with the target
    # A sparse fit needs a larger alpha than that to vanish. Values that round alike are tried once.
    exponents = np.log10([*alphas, *alphas.max() * np.logspace(0, 1, 4)])
    return [float(f"{10**exponent:.1g}") for exponent in np.unique(np.round(3 * exponents) / 3)[::-1]]


def search(alphas: Iterable[float], error_at: Callable[[float], float]) -> float:
    """The largest alpha of least error. The search ends once several in a row overfit."""
    errors: dict[float, float] = {}
    for alpha in alphas:
        errors[alpha] = error_at(alpha)
        if math.inf > min(list(errors.values())[-_PATIENCE:]) > OVERFITTED * min(errors.values()):
            break
    return min(errors, key=errors.__getitem__)
