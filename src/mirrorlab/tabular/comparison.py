"""The fit to a user's samples, and its cross-validated error beside that of ridge and lasso."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from mirrorlab.linear._numerics.arrays import numerics
from mirrorlab.linear.estimators import Certificate, MirrorClassifier, MirrorRegressor
from mirrorlab.potentials import Potential
from mirrorlab.tabular import baselines
from mirrorlab.tabular.baselines import Array, Line
from mirrorlab.tabular.model import Model, Score, error_of
from mirrorlab.tabular.samples import Samples


class Weights(NamedTuple):
    coefficients: Array
    intercepts: Array
    finished: bool
    certificates: tuple[Certificate, ...] = ()


Learner = Callable[[Array, NDArray[Any]], Weights]


@dataclass(frozen=True)
class Comparison:
    samples: Samples
    potential: Potential
    scale: bool
    early_stopping: bool
    seed: int

    def fit(self) -> tuple[Model, tuple[Certificate, ...]]:
        weights = self._learn(self._mirror, slice(None))
        return self._model(weights), weights.certificates

    def cross_validate(self, name: str, folds: int) -> Iterator[Score]:
        """First the fit's own score, under `name`. All methods get the same folds, and tune inside each."""
        y = self.samples.y
        fold_of = self._deal(folds)
        learners: dict[str, Learner] = {name: self._mirror}
        learners |= {method.__name__: partial(self._baseline, method) for method in (baselines.ridge, baselines.lasso)}
        learners["commonest class" if self.samples.classes else "mean"] = partial(self._baseline, baselines.mean)
        for method, learner in learners.items():
            predicted, errors, unfinished = np.empty_like(y), [], 0
            for held in (fold_of == fold for fold in range(folds)):
                weights = self._learn(learner, ~held)
                predicted[held] = self._model(weights).predict(self.samples.X[held])
                errors.append(error_of(predicted[held], y[held]))
                unfinished += not weights.finished
            yield Score(method, error_of(predicted, y), errors, predicted, unfinished)

    def _deal(self, folds: int) -> NDArray[np.intp]:
        """Each sample's fold. Classes are dealt out one after another, so that every fold gets its share."""
        order = np.random.default_rng(self.seed).permutation(len(self.samples.y))
        if self.samples.classes:
            order = order[np.argsort(self.samples.y[order], kind="stable")]
        return np.argsort(order) % folds

    def _learn(self, learner: Learner, rows: slice | NDArray[np.bool_]) -> Weights:
        X, y = self.samples.X[rows], self.samples.y[rows]
        if not self.scale:
            return learner(X, y)
        sizes = StandardScaler().fit(X).scale_
        weights = learner(X / sizes, y)
        return weights._replace(coefficients=weights.coefficients / sizes)

    def _model(self, weights: Weights) -> Model:
        samples = self.samples
        classes = np.unique(samples.y).tolist() if samples.classes else []
        return Model(samples.target, samples.features, classes, *weights[:2], self.potential.describe())

    def _mirror(self, X: Array, y: NDArray[Any]) -> Weights:
        kind = MirrorClassifier if self.samples.classes else MirrorRegressor
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the certificates tell
            fit = kind(self.potential, early_stopping=self.early_stopping, random_state=self.seed).fit(X, y)
        finished = all(certificate.finished for certificate in fit.certificates_)
        return Weights(np.atleast_2d(fit.coef_), np.atleast_1d(fit.intercept_), finished, tuple(fit.certificates_))

    def _baseline(self, method: Callable[[Array, Array], Line], X: Array, y: NDArray[Any]) -> Weights:
        """Classes are fitted as ±1, each against the rest."""
        targets = [y]
        if self.samples.classes:
            classes = np.unique(y)
            targets = [np.where(y == label, 1.0, -1.0) for label in (classes if len(classes) > 2 else classes[1:])]
        with numerics():  # the lasso runs its own threads, and BLAS's beside them made it four times slower
            coefficients, intercepts, converged = zip(*(method(X, target) for target in targets), strict=True)
        return Weights(np.array(coefficients), np.array(intercepts), all(converged))
