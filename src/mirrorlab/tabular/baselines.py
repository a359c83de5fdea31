"""Ridge and lasso with a free intercept, each tuned on the rows that it is given."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, RidgeCV, lasso_path
from threadpoolctl import threadpool_limits

from mirrorlab.tabular.cross_validation import INNER_FOLDS, OVERFITTED, CrossValidation, Dataset, Fit, Method, Score
from mirrorlab.tabular.reading.numerals import Numbers

# Penalties are relative to the data, so that its units don't matter.
_RIDGE_PENALTIES = np.logspace(-12, 2, 43)
_LASSO_PENALTIES = np.logspace(0, -4, 40).reshape(-1, 5)
_MOST_FOR_GRAM = 1000  # features. Up to here the lasso is about twice as quick on their Gram matrix


def baseline_scores(validation: CrossValidation) -> list[Score]:
    """The last one uses no feature."""
    methods = {"ridge": ridge, "lasso": lasso, "commonest class" if validation.data.classes else "mean": mean}
    with threadpool_limits(1):  # the lasso runs its folds in threads, which compete with those of BLAS
        return [validation.score(name, partial(_each_class, methods[name])) for name in methods if validation.folds]


def _each_class(method: Method, data: Dataset) -> Fit:
    fits = [method(regression) for regression in data.as_regressions()]
    coefficients, intercepts = np.vstack([fit.coefficients for fit in fits]), [fit.intercepts for fit in fits]
    return Fit(coefficients, np.hstack(intercepts), all(fit.finished for fit in fits))


def mean(data: Dataset) -> Fit:
    return Fit(np.zeros(data.X.shape[1]), data.y.mean())


def ridge(data: Dataset) -> Fit:
    """The penalty with the least leave-one-out error, or where rows have twins, the least five-fold error."""
    X, y, _ = data
    penalties = _RIDGE_PENALTIES * (len(X) * X.var(axis=0).sum() or 1)
    if data.group_count < len(X) and (folds := data.split(INNER_FOLDS)):
        errors = np.zeros(len(penalties))
        for train, held in folds:
            fits = ridge_path(X[train], y[train], penalties)
            errors += np.square(fits.predict(X[held]) - y[held, None]).sum(axis=0)
        penalties = penalties[[errors.argmin()]]
    fit = RidgeCV(penalties, gcv_mode="svd" if len(X) > X.shape[1] else "eigen").fit(X, y)  # the quicker of the two
    return Fit(fit.coef_, fit.intercept_)


def ridge_path(X: Numbers, y: Numbers, penalties: Numbers) -> Ridge:
    """One fit with an output for each penalty, so that all share one decomposition."""
    return Ridge(penalties, solver="svd").fit(X, np.tile(y[:, None], len(penalties)))


def lasso(data: Dataset) -> Fit:
    """The penalty with the least five-fold error. Unlike `LassoCV`, it skips the slow small ones once it overfits."""
    X, y, _ = data
    if not (folds := data.split(INNER_FOLDS)):
        return mean(data)
    blocks = _LASSO_PENALTIES * (np.abs((y - y.mean()) @ (X - X.mean(axis=0))).max() / len(X) or 1)
    paths, errors = [_lasso_fits(X[train], y[train], blocks, 1000) for train, _ in folds], list[float]()
    with ThreadPoolExecutor() as pool, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for block in blocks:
            fits = zip(pool.map(next, paths), folds, strict=True)
            residuals = np.vstack([X[held] @ w + intercepts - y[held, None] for (w, intercepts, _), (_, held) in fits])
            errors.extend(np.square(residuals).sum(axis=0))
            if min(errors[-len(block) :]) > OVERFITTED * min(errors):
                break
        w, intercepts, converged = next(_lasso_fits(X, y, [blocks.ravel()[: np.argmin(errors) + 1]], 100_000))
    return Fit(w[:, -1], intercepts[-1], converged)


def _lasso_fits(
    X: Numbers, y: Numbers, blocks: Iterable[Numbers], steps: int
) -> Iterator[tuple[Numbers, Numbers, bool]]:
    """For each block of falling penalties: the weights as columns, the intercepts, and whether the last converged."""
    centre, level, w = X.mean(axis=0), y.mean(), np.zeros((X.shape[1], 1))
    X, y = np.subtract(X, centre, order="F"), y - level
    gram = X.T @ X if X.shape[1] <= _MOST_FOR_GRAM else False
    options = {"precompute": gram, "Xy": y @ X, "max_iter": steps, "check_input": False, "return_n_iter": True}
    for block in blocks:
        _, w, _, taken = lasso_path(X, y, alphas=block, coef_init=w[:, -1].copy(), **options)
        yield w, level - centre @ w, taken[-1] < steps
