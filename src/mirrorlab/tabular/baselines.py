"""Ridge and lasso with a free intercept, each tuned on the rows that it is given."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LassoCV, Ridge, RidgeCV

from mirrorlab.tabular.folds import Indices, split
from mirrorlab.tabular.reading.numerals import Numbers

INNER_FOLDS = 5
# Penalties are relative to the data, so that its units don't matter.
_RIDGE_PENALTIES = np.logspace(-12, 2, 43)
_LASSO_PENALTIES = np.logspace(0, -4, 40)
_LASSO_STEPS = 100_000
_MOST_FOR_GRAM = 1000  # features. Up to here the lasso is about twice as quick on their Gram matrix
OVERFITTED = 1.1  # times the least validation error


class Line(NamedTuple):
    w: Numbers
    intercept: float
    converged: bool = True


def mean(X: Numbers, y: Numbers, groups: Indices) -> Line:
    """What can be had without the features."""
    return Line(np.zeros(X.shape[1]), float(y.mean()))


def ridge(X: Numbers, y: Numbers, groups: Indices) -> Line:
    """The penalty with the least leave-one-out error, or where rows have twins, the least five-fold error."""
    penalties = _RIDGE_PENALTIES * (len(X) * X.var(axis=0).sum() or 1)
    if len(np.unique(groups)) < len(X) and (folds := split(y, groups, INNER_FOLDS, seed=0)):
        errors = np.zeros(len(penalties))
        for train, held in folds:
            fits = ridge_path(X[train], y[train], penalties)
            errors += np.square(fits.predict(X[held]) - y[held, None]).sum(axis=0)
        penalties = penalties[[errors.argmin()]]
    fit = RidgeCV(penalties, gcv_mode="svd" if len(X) > X.shape[1] else "eigen").fit(X, y)  # the quicker of the two
    return Line(fit.coef_, fit.intercept_)


def ridge_path(X: Numbers, y: Numbers, penalties: Numbers) -> Ridge:
    """One fit with an output for each penalty, so that all share one decomposition."""
    return Ridge(penalties, solver="svd").fit(X, np.tile(y[:, None], len(penalties)))


def lasso(X: Numbers, y: Numbers, groups: Indices) -> Line:
    """The penalty with the least five-fold error. Small ones are slow, and are left out if larger ones overfit."""
    if not (folds := split(y, groups, INNER_FOLDS, seed=0)):
        return mean(X, y, groups)
    penalties = _LASSO_PENALTIES * (np.abs((y - y.mean()) @ (X - X.mean(axis=0))).max() / len(X) or 1)
    gram = X.shape[1] <= _MOST_FOR_GRAM
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # `converged` stands in for them
        for count in (20, 40):
            fit = LassoCV(alphas=penalties[:count], cv=folds, precompute=gram, n_jobs=-1).fit(X, y)
            errors = fit.mse_path_.mean(axis=1)
            if errors[-3:].min() > OVERFITTED * errors.min():
                break
        if fit.n_iter_ == fit.max_iter:
            fit = Lasso(fit.alpha_, precompute=gram, max_iter=_LASSO_STEPS).fit(X, y)
    return Line(fit.coef_, fit.intercept_, fit.n_iter_ < _LASSO_STEPS)
