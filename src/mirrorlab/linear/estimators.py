"""Linear models for scikit-learn, whose potential chooses among the fits."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mirrorlab.errors import InputError, require
from mirrorlab.files import Record
from mirrorlab.linear._numerics.arrays import Vector
from mirrorlab.linear._numerics.margins import NOT_SEPARABLE, Separator, normalized_margin
from mirrorlab.linear._numerics.system import CONVERGED, INCONSISTENT, Solution
from mirrorlab.linear.classification import classify
from mirrorlab.linear.largest_margin import max_margin
from mirrorlab.linear.projection import project
from mirrorlab.linear.solver import solve
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import Entropy, PNorm, Potential
from mirrorlab.stats import finite

LEAST_SQUARES = "least squares"
STOPPED_EARLY = "stopped early"
_ROUNDING = 2e-15
# Features of smaller size come into play only after a plateau, where the validation error stays within this share
# of its least. The steps of `classify` hurry across such stretches, and those of `solve` can take hundreds.
_PLATEAU = 1e-3


class Certificate(NamedTuple):
    """How one fit ended, with the measurements that show it."""

    status: str
    reason: str
    iterations: int
    measures: dict[str, float]

    @property
    def finished(self) -> bool:
        """True if the fit is the one that was asked for."""
        return self.status in (CONVERGED, LEAST_SQUARES, NOT_SEPARABLE, STOPPED_EARLY)

    def record(self) -> Record:
        measures = {name: finite(value) for name, value in self.measures.items()}
        return {"status": self.status, "reason": self.reason, "iterations": self.iterations, **measures}

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


class _Fit(NamedTuple):
    w: Vector
    intercept: float
    certificate: Certificate


class _Patience:
    """A solver's callback. It keeps the step with the least validation loss, and stops the run after worse ones."""

    def __init__(self, loss: Callable[[Vector, float], float], steps: int, most: int, slack: float = 0.0) -> None:
        self._loss, self._steps, self._most, self._slack = loss, steps, most, slack
        self._least, self._worse = math.inf, 0
        self._best: tuple[int, Vector, float] | None = None

    def __call__(self, iteration: int, w: Vector, intercept: float = 0.0) -> bool:
        if (loss := self._loss(w, intercept)) <= self._least:
            self._least, self._best, self._worse = loss, (iteration, w, intercept), 0
        self._worse += not loss <= (1 + self._slack) * self._least
        return self._worse >= self._steps

    def choose(self, end: _Fit) -> _Fit:
        """A run that used up its steps, or failed before the validation loss rose, stays a failure."""
        if self._best is None:
            return end
        (iteration, w, intercept), steps = self._best, end.certificate.iterations
        if not (end.certificate.finished or self._worse >= self._steps or (self._worse and steps < self._most)):
            return end
        reason = f"the validation loss was least at step {iteration} of {steps}"
        return _Fit(w, intercept, Certificate(STOPPED_EARLY, reason, steps, {"validation_loss": self._least}))


class _MirrorModel(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        potential: Potential | None = None,
        *,
        fit_intercept: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 20,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.potential = potential
        self.fit_intercept = fit_intercept
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.max_iter = max_iter
        self.random_state = random_state

    def _checked_potential(self) -> Potential:
        """scikit-learn checks settings in `fit`, so that a search can set any."""
        for name in ("fit_intercept", "early_stopping"):
            require(isinstance(value := getattr(self, name), bool | np.bool_), name, value, "True or False")
        for name in ("n_iter_no_change", "max_iter"):
            require(
                isinstance(value := getattr(self, name), Integral) and int(value) > 0, name, value, "a count above 0"
            )
        share: Any = self.validation_fraction
        require(isinstance(share, Real) and 0 < float(share) < 1, "validation_fraction", share, "between 0 and 1")
        psi = PNorm(2) if self.potential is None else self.potential
        require(isinstance(psi, Potential), "potential", psi, "a Potential, such as PNorm(1.1)")
        return psi

    def _hold_out(self, groups: NDArray[Any]) -> NDArray[np.bool_]:
        """The validation samples: a share of each group, but never all of one."""
        held, random = np.zeros(len(groups), dtype=bool), check_random_state(self.random_state)
        for group in np.unique(groups):
            members = random.permutation(np.flatnonzero(groups == group))
            held[members[: min(math.ceil(self.validation_fraction * len(members)), len(members) - 1)]] = True
        if not held.any():
            raise InputError(f"early stopping can hold out none of these data (n_samples = {len(groups)})")
        return held

    def _conclude(self, fits: list[_Fit]) -> None:
        self.certificates_ = [fit.certificate for fit in fits]
        self.n_iter_ = max(1, *(certificate.iterations for certificate in self.certificates_))
        self.converged_ = all(each.finished and each.status != STOPPED_EARLY for each in self.certificates_)
        for certificate in self.certificates_:
            if not certificate.finished:
                warnings.warn(
                    f"{type(self).__name__} did not converge. {certificate}", ConvergenceWarning, stacklevel=3
                )

    def _scores(self, X: ArrayLike) -> NDArray[np.float64]:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T + self.intercept_


class MirrorRegressor(RegressorMixin, _MirrorModel):  # type: ignore[misc]
    """argmin ψ(w) among the least-squares fits of y = Xw + b, which is where mirror descent ends.

    With fewer samples than features those fits are exact. With more, there is usually one, whatever ψ.
    Features are taken in their own units, and the intercept b is no part of ψ.

    Args:
        potential: ψ. None is PNorm(2).
        fit_intercept: False holds b at 0.
        early_stopping: run mirror descent, and keep the step with the least error on held-out samples.
        validation_fraction: the share of the samples that it holds out.
        n_iter_no_change: it stops after this many steps that are worse than the best.
        max_iter: the most steps. A fit that needs more gives a ConvergenceWarning.
        random_state: chooses the held-out samples.

    Attributes:
        coef_, intercept_: w and b.
        converged_: True if w is the limit, which it is not after early stopping.
        certificates_: one Certificate, with the status and the residuals.

    >>> from mirrorlab import PNorm
    >>> MirrorRegressor(PNorm(3)).fit([[0, 0], [1, 4]], [1, 10]).coef_.round(6)
    array([1., 2.])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        psi = self._checked_potential()
        rows, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        fit = self._fit(_steadied(rows), targets.astype(np.float64), psi)
        self.coef_, self.intercept_ = fit.w, fit.intercept
        self._conclude([fit])
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return self._scores(X)

    def _fit(self, X: Vector, y: Vector, psi: Potential) -> _Fit:
        if self.early_stopping:
            held = self._hold_out(np.zeros(len(y)))
            X, y, X_held, y_held = X[~held], y[~held], X[held], y[held]
        centre, level = (X.mean(axis=0), y.mean()) if self.fit_intercept else (np.zeros(X.shape[1]), 0.0)
        data = (_contrasts(X), _contrasts(y)) if self.fit_intercept else (X, y)
        if self.early_stopping:
            X_held, y_held = X_held - centre, y_held - level
            patience = _Patience(
                lambda w, _: float(np.mean((X_held @ w - y_held) ** 2)), self.n_iter_no_change, self.max_iter, _PLATEAU
            )
            fit = patience.choose(_regression(solve(*data, psi, max_iter=self.max_iter, callback=patience)))
        else:
            fit = _regression(project(*data, psi, max_iter=self.max_iter))
        return fit._replace(intercept=float(level - centre @ fit.w))


class MirrorClassifier(ClassifierMixin, _MirrorModel):  # type: ignore[misc]
    """argmin ψ(w) subject to yᵢ(xᵢ·w + b) ≥ 1. For a q-norm, mirror descent tends to that direction.

    Classes that no boundary separates get the least logistic loss instead, with no penalty. Beyond two classes,
    each is fitted against the rest. The arguments are those of MirrorRegressor, and early stopping goes by the
    logistic loss on the held-out samples.

    Attributes:
        classes_: the labels, sorted.
        coef_, intercept_: one row for two classes, where a score above 0 means the second; else one for each class.
        converged_: True if every row is at its limit, which it is not after early stopping.
        certificates_: for each row a Certificate, with the status, the margin and its gap to the largest.

    >>> MirrorClassifier().fit([[0.0], [1.0], [3.0]], ["a", "a", "b"]).predict([[1.9], [2.1]]).tolist()
    ['a', 'b']
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        psi = self._checked_potential()
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise InputError(f"a classifier needs two classes or more, and y has only one class: {self.classes_[0]}")
        held = self._hold_out(codes) if self.early_stopping else None
        rows = _steadied(rows)
        signs = (np.where(codes == code, 1.0, -1.0) for code in (range(count) if count > 2 else [1]))
        fits = [self._fit(rows, against_rest, psi, held) for against_rest in signs]
        self.coef_, self.intercept_ = np.array([fit.w for fit in fits]), np.array([fit.intercept for fit in fits])
        self._conclude(fits)
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        scores = self._scores(X)
        return scores if len(self.classes_) > 2 else scores[:, 0]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)]

    def _fit(self, X: Vector, y: Vector, psi: Potential, held: NDArray[np.bool_] | None) -> _Fit:
        if held is not None:
            X, y, X_held, y_held = X[~held], y[~held], X[held], y[held]
            patience = _Patience(
                lambda w, b: np.logaddexp(0, -y_held * (X_held @ w + b)).mean(), self.n_iter_no_change, self.max_iter
            )
            run = classify(X, y, psi, intercept=self.fit_intercept, max_iter=self.max_iter, callback=patience)
            return patience.choose(_classification(run))
        if (exact := max_margin(X, y, psi, intercept=self.fit_intercept)).status != NOT_SEPARABLE:
            return _classification(exact)
        if isinstance(psi, Entropy) or psi.euclidean:
            return _classification(classify(X, y, psi, intercept=self.fit_intercept, max_iter=self.max_iter))
        return self._least_loss(X, y, psi)

    def _least_loss(self, X: Vector, y: Vector, psi: Potential) -> _Fit:
        """The scores of least loss don't depend on ψ, so the easiest one finds them, and ψ chooses their weights."""
        run = classify(X, y, PNorm(2), intercept=self.fit_intercept, max_iter=self.max_iter)
        rows = _contrasts(X) if self.fit_intercept else X
        found = project(rows, rows @ run.w, psi, max_iter=self.max_iter)
        b = run.intercept + float(X.mean(axis=0) @ (run.w - found.w)) * self.fit_intercept
        run = replace(run, w=found.w, intercept=b, margin=normalized_margin(X, y, found.w, psi, b))
        if not found.converged:
            run = replace(run, status=STOPPED_SHORT, reason=found.reason)
        elif run.converged:  # the samples separate after all, and this is not ψ's largest margin
            run = replace(run, status=STOPPED_SHORT, reason="rounding error hid whether the classes separate")
        return _classification(run)


def _steadied(X: Vector) -> Vector:
    """A feature that is constant but for rounding, as a sum of shares is, becomes constant. A fit would magnify it."""
    ranges = np.ptp(X, axis=0)
    jittery = (ranges > 0) & (ranges <= _ROUNDING * np.abs(X[0]))
    return np.where(jittery, X[0], X) if jittery.any() else X


def _contrasts(values: Vector) -> Vector:
    """n − 1 orthonormal combinations of the rows in which a constant cancels: the centred rows, reflected.

    The n centred rows are dependent only up to rounding, and an exact fit would magnify that.
    """
    if len(values) == 1:
        return np.zeros_like(values)
    rest = values[1:] - values[0]  # a constant feature becomes exactly zero
    root = math.sqrt(len(values))
    rest -= rest.sum(axis=0) / (root * (root + 1))
    return rest


def _regression(found: Solution) -> _Fit:
    status = LEAST_SQUARES if found.status == INCONSISTENT else found.status
    measures = {"feasibility": found.feasibility, "optimality": found.optimality}
    return _Fit(np.asarray(found.w), 0.0, Certificate(status, found.reason, found.iterations, measures))


def _classification(found: Separator) -> _Fit:
    certificate = Certificate(found.status, found.reason, found.iterations, {"margin": found.margin, "gap": found.gap})
    return _Fit(np.asarray(found.w), float(found.intercept), certificate)
