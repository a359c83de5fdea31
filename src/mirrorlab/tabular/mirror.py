"""The fit by mirror descent, and `alpha=cv`: the search for the penalty with the least cross-validated error."""

import math
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from mirrorlab.errors import InputError
from mirrorlab.linear.estimators import MirrorClassifier, MirrorRegressor
from mirrorlab.potentials import Potential
from mirrorlab.tabular.baselines import ridge_path
from mirrorlab.tabular.cross_validation import INNER_FOLDS, OVERFITTED, CrossValidation, Dataset, Fit
from mirrorlab.tabular.reading.numerals import Numbers
from mirrorlab.tabular.settings import FitSettings

_RIDGE_PENALTIES = np.logspace(0, -9, 28)  # relative to the features' sum of squares
_PATIENCE = 3


def mirror_descent(potential: Potential, settings: FitSettings, data: Dataset) -> Fit:
    alpha = _best_alpha(potential, settings, data) if settings.alpha == "cv" else settings.alpha
    return _penalized(potential, settings, alpha, data)


def _penalized(potential: Potential, settings: FitSettings, alpha: float, data: Dataset) -> Fit:
    kind = MirrorClassifier if data.classes else MirrorRegressor
    estimator = kind(potential, alpha=alpha, early_stopping=settings.early_stopping, random_state=settings.seed)
    groups = data.groups if data.group_count > 1 else np.arange(len(data.y))  # a lone group has to be split
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the certificates tell
        estimator.fit(data.X, data.y, groups)
    certificates = tuple(estimator.certificates_)
    finished = all(certificate.finished for certificate in certificates)
    return Fit(np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_), finished, certificates, alpha)


def _best_alpha(potential: Potential, settings: FitSettings, data: Dataset) -> float:
    """The largest alpha of least error on inner folds. The search ends once several in a row overfit."""
    inner = CrossValidation(data, data.split(INNER_FOLDS, settings.seed))
    if not inner.folds:
        raise InputError("alpha=cv needs more independent rows or groups to choose from. Give alpha a number")
    errors: dict[float, float] = {}
    for alpha in candidates(data.X, data.as_regressions()[0].y, potential):
        score = inner.score("", partial(_penalized, potential, settings, alpha))
        errors[alpha] = math.inf if score.unfinished else score.error
        if math.inf > min(list(errors.values())[-_PATIENCE:]) > OVERFITTED * min(errors.values()):
            break
    return min(errors, key=errors.__getitem__)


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
