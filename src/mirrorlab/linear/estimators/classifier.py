"""Linear classification for scikit-learn."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from mirrorlab.errors import InputError, require
from mirrorlab.linear._numerics.arrays import Matrix, Vector
from mirrorlab.linear._numerics.features import centred
from mirrorlab.linear.classification.largest_margin import max_margin
from mirrorlab.linear.classification.margins import normalized_margin
from mirrorlab.linear.classification.normalized_descent import classify
from mirrorlab.linear.estimators.base import Certificate, CertifiedFit, EarlyStopping, MirrorModel
from mirrorlab.linear.regression.projection import project
from mirrorlab.linear.results import NOT_SEPARABLE, Separator
from mirrorlab.outcome import STOPPED_SHORT
from mirrorlab.potentials import Entropy, PNorm


class MirrorClassifier(ClassifierMixin, MirrorModel):  # type: ignore[misc]
    """argmin ψ(w) subject to yᵢ(xᵢ·w + b) ≥ 1. For a q-norm, mirror descent tends to that direction.

    Classes that no boundary separates get the least logistic loss instead, with no penalty. An `alpha` above 0 gives
    a soft margin on any data: the minimum of Σ max(0, 1 − yᵢ(xᵢ·w + b))²/2 + alpha·ψ(w). At q = 2 that is the
    objective of `LinearSVC(C=1 / (2 * alpha))`, but that b is free.

    Beyond two classes, each is fitted against the rest. The arguments are those of MirrorRegressor, and early
    stopping goes by the logistic loss on the held-out samples.

    Attributes:
        classes_: the labels, sorted.
        coef_, intercept_: one row for two classes, where a score above 0 means the second; else one for each class.
        converged_: True if every row is at its limit, which it is not after early stopping.
        certificates_: for each row a Certificate, with the status, the margin and the duality gap.

    >>> MirrorClassifier().fit([[0.0], [1.0], [3.0]], ["a", "a", "b"]).predict([[1.9], [2.1]]).tolist()
    ['a', 'b']
    """

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Early stopping holds out the rows of a group together. By default, a group is the copies of a row."""
        rows, labels = self._training_data(X, y)
        check_classification_targets(labels)
        require(not (self.alpha and self.early_stopping), "alpha", self.alpha, "0 when a classifier stops early")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise InputError(f"a classifier needs two classes or more, and y has only one class: {self.classes_[0]}")
        held = self._hold_out(rows, codes, groups) if self.early_stopping else None
        signs = (np.where(codes == code, 1.0, -1.0) for code in (range(count) if count > 2 else [1]))
        fits = [self._at_limit(rows, each) if held is None else self._stopped_early(rows, each, held) for each in signs]
        self.coef_, self.intercept_ = np.array([fit.w for fit in fits]), np.array([fit.intercept for fit in fits])
        self._conclude(fits)
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        scores = self._scores(X)
        return scores if len(self.classes_) > 2 else scores[:, 0]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(np.intp)]

    def _at_limit(self, X: Matrix, y: Vector) -> CertifiedFit:
        psi, regularization = self._potential(), 1 / self.alpha if self.alpha else None
        found = max_margin(
            X, y, psi, intercept=self.fit_intercept, regularization=regularization, max_iter=self.max_iter
        )
        return _as_fit(self._least_loss(X, y) if found.status == NOT_SEPARABLE else found)

    def _least_loss(self, X: Matrix, y: Vector) -> Separator:
        """The scores of least loss don't depend on ψ, so the easiest one finds them, and ψ chooses their weights."""
        psi = self._potential()
        if isinstance(psi, Entropy) or psi.euclidean:
            return classify(X, y, psi, intercept=self.fit_intercept, max_iter=self.max_iter)
        run = classify(X, y, PNorm(2), intercept=self.fit_intercept, max_iter=self.max_iter)
        rows = centred(X) if self.fit_intercept else X
        found = project(rows, rows @ run.w, psi, max_iter=self.max_iter)
        b = run.intercept + float(X.mean(axis=0) @ (run.w - found.w)) * self.fit_intercept
        run = replace(run, w=found.w, intercept=b, margin=normalized_margin(X, y, found.w, psi, b))
        if not found.converged:
            return replace(run, status=STOPPED_SHORT, reason=found.reason)
        if run.converged:  # the samples separate after all, and this is not ψ's largest margin
            return replace(run, status=STOPPED_SHORT, reason="rounding error hid whether the classes separate")
        return run

    def _stopped_early(self, X: Matrix, y: Vector, held: NDArray[np.bool_]) -> CertifiedFit:
        X_held, y_held, psi = X[held], y[held], self._potential()
        stopping = EarlyStopping(
            lambda w, b: np.logaddexp(0, -y_held * (X_held @ w + b)).mean(), self.n_iter_no_change, self.max_iter
        )
        run = classify(
            X[~held],
            y[~held],
            psi,
            intercept=self.fit_intercept,
            max_iter=self.max_iter,
            callback=stopping,
            gradual=True,
        )
        return stopping.choose(_as_fit(run))


def _as_fit(found: Separator) -> CertifiedFit:
    certificate = Certificate(found.status, found.reason, found.iterations, {"margin": found.margin, "gap": found.gap})
    return CertifiedFit(found.w, found.intercept, certificate)
