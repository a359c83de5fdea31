"""Linear regression for scikit-learn."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin

from mirrorlab.linear._numerics.arrays import Matrix, Vector, as_float64
from mirrorlab.linear._numerics.features import centred
from mirrorlab.linear.estimators.base import LEAST_SQUARES, Certificate, CertifiedFit, EarlyStopping, MirrorModel
from mirrorlab.linear.regression.projection import project
from mirrorlab.linear.regression.solver import solve
from mirrorlab.linear.results import INCONSISTENT, Solution

# Features of smaller size come into play only after a plateau of up to hundreds of steps, along which the validation
# error stays within this share of its least.
_PLATEAU = 1e-3


class MirrorRegressor(MultiOutputMixin, RegressorMixin, MirrorModel):  # type: ignore[misc]
    """argmin ψ(w) among the least-squares fits of y = Xw + b, which is where mirror descent ends.

    With fewer samples than features those fits are exact. With more, there is usually one, whatever ψ.
    Features are taken in their own units, dense or sparse, and the intercept b is no part of ψ.

    Args:
        potential: ψ. None is PNorm(2).
        alpha: above 0, minimize ‖Xw + b − y‖²/2 + alpha·ψ(w) instead. At q = 2 that is `Ridge(alpha)`.
        fit_intercept: False holds b at 0.
        early_stopping: run mirror descent, and keep the step with the least error on held-out samples.
        validation_fraction: the share of the samples that it holds out.
        n_iter_no_change: it stops after this many steps that are worse than the best.
        max_iter: the most steps. A fit that needs more gives a ConvergenceWarning.
        random_state: chooses the held-out samples.

    Attributes:
        coef_, intercept_: w and b. For a matrix y, they have a row for each of its columns.
        converged_: True if w is the limit, which it is not after early stopping.
        certificates_: one Certificate, with the status and the residuals.

    >>> from mirrorlab import PNorm
    >>> MirrorRegressor(PNorm(3)).fit([[0, 0], [1, 4]], [1, 10]).coef_.round(6)
    array([1., 2.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Early stopping holds out the rows of a group together. By default, a group is the copies of a row."""
        rows, targets = self._training_data(X, y, y_numeric=True, multi_output=True)
        targets = as_float64(targets, "y", 1, 2)
        held = self._hold_out(rows, np.zeros(len(targets)), groups) if self.early_stopping else None
        fit = self._fit(rows, targets, held)
        self.coef_, self.intercept_ = fit.w.T, fit.intercept
        self._conclude([fit])
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return self._scores(X)

    def _fit(self, X: Matrix, y: Vector, held: NDArray[np.bool_] | None) -> CertifiedFit:
        if held is not None:
            X, y, X_held, y_held = X[~held], y[~held], X[held], y[held]
        centre, level = X.mean(axis=0) * self.fit_intercept, y.mean(axis=0) * self.fit_intercept
        rows, targets = (centred(X), centred(y, like=X)) if self.fit_intercept else (X, y)
        psi, regularization = self._potential(), 1 / self.alpha if self.alpha else None
        run = partial(solve, rows, targets, psi, max_iter=self.max_iter, regularization=regularization)
        if held is not None:

            def validation_error(w: Vector, _: float) -> float:
                return float(np.mean((X_held @ w + (level - centre @ w) - y_held) ** 2))

            stopping = EarlyStopping(validation_error, self.n_iter_no_change, self.max_iter, _PLATEAU)
            fit = stopping.choose(_as_fit(run(callback=stopping, gradual=True)))
        elif self.alpha:
            fit = _as_fit(run())
        else:
            fit = _as_fit(project(rows, targets, psi, max_iter=self.max_iter))
        return fit._replace(intercept=level - centre @ fit.w)


def _as_fit(found: Solution) -> CertifiedFit:
    status = LEAST_SQUARES if found.status == INCONSISTENT else found.status
    measures = {"feasibility": found.feasibility, "optimality": found.optimality}
    return CertifiedFit(found.w, 0.0, Certificate(status, found.reason, found.iterations, measures))
