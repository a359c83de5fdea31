"""Ridge and lasso, each tuned on the data that it is given, with a free intercept."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV, lasso_path
from sklearn.model_selection import KFold

Array = NDArray[np.float64]

# Penalties are relative to the data, so that its units don't matter.
_RIDGE_PENALTIES = np.logspace(-12, 2, 43)
_LASSO_PENALTIES = np.logspace(0, -4, 40).reshape(-1, 5)
_INNER_FOLDS = 5
_OVERFITTED = 1.1  # times the best validation error


class Line(NamedTuple):
    w: Array
    intercept: float
    converged: bool = True


def mean(X: Array, y: Array) -> Line:
    """What can be had without the features."""
    return Line(np.zeros(X.shape[1]), float(y.mean()))


def ridge(X: Array, y: Array) -> Line:
    """The penalty with the least leave-one-out error."""
    penalties = _RIDGE_PENALTIES * (len(X) * X.var(axis=0).sum() or 1)
    fit = RidgeCV(penalties, gcv_mode="svd" if len(X) > X.shape[1] else "eigen").fit(X, y)  # the quicker of the two
    return Line(fit.coef_, fit.intercept_)


def lasso(X: Array, y: Array) -> Line:
    """The penalty with the least five-fold error. The search ends once it overfits, where fits are slowest."""
    whole = _Path(X, y)
    penalties = _LASSO_PENALTIES * (np.abs(whole.y @ whole.X).max() / len(X) or 1)
    splits = KFold(min(_INNER_FOLDS, len(X)), shuffle=True, random_state=0).split(X)
    folds = [(_Path(X[train], y[train]), X[test], y[test]) for train, test in splits]
    errors: list[float] = []
    # Threads help, as coordinate descent releases the interpreter's lock. `converged` stands in for its warnings.
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        for stretch in penalties:
            jobs = [pool.submit(path.squared_errors, stretch, X_test, y_test) for path, X_test, y_test in folds]
            errors.extend(np.sum([job.result() for job in jobs], axis=0))
            if min(errors[-len(stretch) :]) > _OVERFITTED * min(errors):
                break
        whole.follow(penalties.ravel()[: np.argmin(errors) + 1], most=100_000)
    return Line(whole.w, float(whole.level - whole.centre @ whole.w), whole.converged)


class _Path:
    """Lasso fits at falling penalties, each started from the last."""

    def __init__(self, X: Array, y: Array) -> None:
        self.centre, self.level = X.mean(axis=0), y.mean()
        self.X, self.y = np.subtract(X, self.centre, order="F"), y - self.level
        self.w, self.converged = np.zeros(X.shape[1]), True

    def follow(self, penalties: Array, most: int = 1000) -> Array:
        _, weights, _, steps = lasso_path(
            self.X,
            self.y,
            alphas=penalties,
            coef_init=self.w,
            precompute=False,
            check_input=False,
            return_n_iter=True,
            max_iter=most,
        )
        self.w, self.converged = weights[:, -1].copy(), steps[-1] < most
        return weights

    def squared_errors(self, penalties: Array, X: Array, y: Array) -> Array:
        return np.square((X - self.centre) @ self.follow(penalties) + (self.level - y)[:, None]).sum(axis=0)
