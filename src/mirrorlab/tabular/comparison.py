"""The fit to a user's samples, and its cross-validated error beside that of ridge and lasso."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController

from mirrorlab.errors import InputError
from mirrorlab.linear.estimators import Certificate, MirrorClassifier, MirrorRegressor
from mirrorlab.potentials import Potential
from mirrorlab.tabular import baselines, penalty
from mirrorlab.tabular.folds import Folds, Indices, split
from mirrorlab.tabular.model import error_of, predictions
from mirrorlab.tabular.reading.numerals import Numbers
from mirrorlab.tabular.samples import Samples
from mirrorlab.tabular.settings import FitSettings

_THREAD_POOLS = ThreadpoolController()  # finding them takes longer than a small fit


@dataclass(frozen=True)
class Fit:
    """What one method made of some rows, with a row of coefficients as in a Model."""

    coefficients: Numbers
    intercepts: Numbers
    finished: bool
    certificates: tuple[Certificate, ...] = ()
    alpha: float = 0.0


@dataclass(frozen=True)
class Score:
    """How well a method predicted the rows that it was not fitted to."""

    method: str
    error: float
    fold_errors: list[float]
    predicted: NDArray[Any]
    unfinished: int  # folds whose fit did not converge


Method = Callable[[Numbers, NDArray[Any], Indices], Fit]  # from features, targets and groups


@dataclass(frozen=True)
class Comparison:
    samples: Samples
    groups: Indices
    potential: Potential
    settings: FitSettings

    def fit(self) -> Fit:
        return self._scaled(self._mirror_descent, self.samples.X, self.samples.y, self.groups)

    def cross_validate(self, name: str, folds: Folds) -> Iterator[Score]:
        """First the fit's own score, under `name`. All methods get the same folds, and tune inside each."""
        methods: dict[str, Method] = {
            name: self._mirror_descent,
            "ridge": partial(_baseline, baselines.ridge),
            "lasso": partial(_baseline, baselines.lasso),
            "commonest class" if self.samples.has_classes else "mean": partial(_baseline, baselines.mean),
        }
        for label, method in methods.items():
            yield _score(label, partial(self._scaled, method), self.samples.X, self.samples.y, self.groups, folds)

    def _scaled(self, method: Method, X: Numbers, y: NDArray[Any], groups: Indices) -> Fit:
        if not self.settings.scale:
            return method(X, y, groups)
        deviations = StandardScaler().fit(X).scale_
        fit = method(X / deviations, y, groups)
        return replace(fit, coefficients=fit.coefficients / deviations)

    def _mirror_descent(self, X: Numbers, y: NDArray[Any], groups: Indices) -> Fit:
        alpha = self._best_alpha(X, y, groups) if self.settings.alpha == "cv" else self.settings.alpha
        return self._penalized(alpha, X, y, groups)

    def _best_alpha(self, X: Numbers, y: NDArray[Any], groups: Indices) -> float:
        """By inner folds of the rows that it is given, which keep groups together as the outer folds do."""
        if not (folds := split(y, groups, baselines.INNER_FOLDS, self.settings.seed)):
            raise InputError("alpha=cv needs more independent rows or groups to choose from. Give alpha a number")

        def error_at(alpha: float) -> float:
            score = _score("", partial(self._penalized, alpha), X, y, groups, folds)
            return math.inf if score.unfinished else score.error

        return penalty.search(penalty.candidates(X, _as_numbers(y)[0], self.potential), error_at)

    def _penalized(self, alpha: float, X: Numbers, y: NDArray[Any], groups: Indices) -> Fit:
        kind, settings = MirrorClassifier if self.samples.has_classes else MirrorRegressor, self.settings
        estimator = kind(
            self.potential, alpha=alpha, early_stopping=settings.early_stopping, random_state=settings.seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the certificates tell
            estimator.fit(X, y, groups if np.ptp(groups) else np.arange(len(y)))  # a lone group has to be split
        certificates = tuple(estimator.certificates_)
        finished = all(certificate.finished for certificate in certificates)
        return Fit(np.atleast_2d(estimator.coef_), np.atleast_1d(estimator.intercept_), finished, certificates, alpha)


def classes_of(y: NDArray[Any]) -> list[str]:
    """Sorted, and empty for a regression."""
    return np.unique(y).tolist() if y.dtype.kind == "U" else []


def _as_numbers(y: NDArray[Any]) -> list[Numbers]:
    """A regression's target, or classes as ±1, each against the rest."""
    classes = classes_of(y)
    return [np.where(y == name, 1.0, -1.0) for name in (classes if len(classes) > 2 else classes[1:])] or [y]


def _score(name: str, method: Method, X: Numbers, y: NDArray[Any], groups: Indices, folds: Folds) -> Score:
    predicted, unfinished = np.empty_like(y), 0
    for train, held in folds:
        if len(classes := classes_of(y[train])) == 1:  # the other classes lie wholly in the held-out groups
            predicted[held] = classes[0]
            continue
        fit = method(X[train], y[train], groups[train])
        predicted[held] = predictions(X[held] @ fit.coefficients.T + fit.intercepts, classes)
        unfinished += not fit.finished
    fold_errors = [error_of(predicted[held], y[held]) for _, held in folds]
    return Score(name, error_of(predicted, y), fold_errors, predicted, unfinished)


def _baseline(
    method: Callable[[Numbers, Numbers, Indices], baselines.Line], X: Numbers, y: NDArray[Any], groups: Indices
) -> Fit:
    with _THREAD_POOLS.limit(limits=1):  # the lasso runs its folds in threads, which compete with those of BLAS
        coefficients, intercepts, converged = zip(
            *(method(X, target, groups) for target in _as_numbers(y)), strict=True
        )
    return Fit(np.array(coefficients), np.array(intercepts), all(converged))
