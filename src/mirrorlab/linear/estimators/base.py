"""What the two estimators share: their settings, early stopping and certificates."""

import copy
import dataclasses
import math
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mirrorlab.errors import InputError, require
from mirrorlab.linear._numerics.arrays import Array, Matrix, Vector
from mirrorlab.linear._numerics.features import as_features
from mirrorlab.linear.results import CONVERGED, NOT_SEPARABLE
from mirrorlab.potentials import PNorm, Potential

LEAST_SQUARES = "least squares"
STOPPED_EARLY = "stopped early"
_ROUNDING = 2e-15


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

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


class CertifiedFit(NamedTuple):
    w: Vector
    intercept: Array
    certificate: Certificate


class EarlyStopping:
    """A solver's callback. It keeps the step with the least validation loss, and stops the run after worse ones."""

    def __init__(self, loss: Callable[[Vector, float], float], patience: int, most: int, slack: float = 0.0) -> None:
        self._loss, self._patience, self._most, self._slack = loss, patience, most, slack
        self._least, self._worse = math.inf, 0
        self._best: tuple[int, Vector, float] | None = None

    def __call__(self, iteration: int, w: Vector, intercept: float = 0.0) -> bool:
        if (loss := self._loss(w, intercept)) <= self._least:
            self._least, self._best, self._worse = loss, (iteration, w, intercept), 0
        self._worse += not loss <= (1 + self._slack) * self._least
        return self._worse >= self._patience

    def choose(self, end: CertifiedFit) -> CertifiedFit:
        """A run that used up its steps, or failed before the validation loss rose, stays a failure."""
        if self._best is None:
            return end
        (iteration, w, intercept), steps = self._best, end.certificate.iterations
        if not (end.certificate.finished or self._worse >= self._patience or (self._worse and steps < self._most)):
            return end
        reason = f"the validation loss was least at step {iteration} of {steps}"
        return CertifiedFit(w, intercept, Certificate(STOPPED_EARLY, reason, steps, {"validation_loss": self._least}))


class MirrorModel(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        potential: Potential | None = None,
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.2,
        n_iter_no_change: int = 20,
        max_iter: int = 1000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.potential = potential
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings. With `deep`, the potential's own are among them, such as `potential__q`."""
        return super().get_params(deep) | (_fields(self.potential, "potential__") if deep else {})

    def set_params(self, **params: Any) -> Self:
        """Potentials can't be changed, so a setting such as `potential__q` makes a new one."""
        nested = {key: params.pop(key) for key in list(params) if key.startswith("potential__")}
        super().set_params(**params)
        for key, value in nested.items():
            known = _fields(self._potential(), "potential__")
            require(key in known, "a setting of the potential", key, f"one of {list(known)}")
            self.potential = _replaced(self._potential(), key.split("__")[1:], value)
        return self

    def _potential(self) -> Potential:
        """A copy, since a potential may cache values, and `fit` must leave the settings as they were."""
        return PNorm(2) if self.potential is None else copy.deepcopy(self.potential)

    def _check_settings(self) -> None:
        """scikit-learn checks settings in `fit`, so that a search can set any."""
        for name in ("fit_intercept", "early_stopping"):
            require(isinstance(value := getattr(self, name), bool | np.bool_), name, value, "True or False")
        for name in ("n_iter_no_change", "max_iter"):
            require(
                isinstance(value := getattr(self, name), Integral) and int(value) > 0, name, value, "a count above 0"
            )
        share: Any = self.validation_fraction
        require(isinstance(share, Real) and 0 < float(share) < 1, "validation_fraction", share, "between 0 and 1")
        alpha: Any = self.alpha
        require(isinstance(alpha, Real) and 0 <= float(alpha) < math.inf, "alpha", alpha, "finite and at least 0")
        require(
            isinstance(self._potential(), Potential), "potential", self.potential, "a Potential, such as PNorm(1.1)"
        )

    def _training_data(self, X: ArrayLike, y: ArrayLike, **options: bool) -> tuple[Matrix, NDArray[Any]]:
        self._check_settings()
        rows, targets = validate_data(self, X, y, dtype=np.float64, accept_sparse="csr", **options)
        return _without_jitter(as_features(rows)), targets

    def _hold_out(self, X: Matrix, classes: NDArray[Any], groups: ArrayLike | None) -> NDArray[np.bool_]:
        """The validation samples: a share of each class, but never all of one, and never part of a group."""
        if groups is None:  # copies of a row have the same product with any vector
            groups = (X * np.random.default_rng(0).random(X.shape[1])).sum(axis=1)
        require(np.shape(groups) == classes.shape, "the shape of groups", np.shape(groups), str(classes.shape))
        _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
        held, random = np.zeros(len(classes), dtype=bool), check_random_state(self.random_state)
        for label in np.unique(classes):
            own = random.permutation(np.sort(firsts[classes[firsts] == label]))
            held[own[: min(math.ceil(self.validation_fraction * len(own)), len(own) - 1)]] = True
        held = held[firsts][members]
        if not held.any() or len(np.unique(classes[~held])) < len(np.unique(classes)):
            raise InputError(f"early stopping has too few groups of rows to hold any out (n_samples = {len(classes)})")
        return held

    def _conclude(self, fits: list[CertifiedFit]) -> None:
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
        rows = validate_data(self, X, dtype=np.float64, accept_sparse="csr", reset=False)
        return rows @ self.coef_.T + self.intercept_


def _fields(value: Any, prefix: str) -> dict[str, Any]:
    """A dataclass's arguments and theirs in turn, under scikit-learn's nested names."""
    found: dict[str, Any] = {}
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        if field.init:
            inner = getattr(value, field.name)
            found |= {prefix + field.name: inner} | _fields(inner, f"{prefix}{field.name}__")
    return found


def _replaced(owner: Any, names: list[str], value: Any) -> Any:
    name, *inner = names
    return dataclasses.replace(owner, **{name: _replaced(getattr(owner, name), inner, value) if inner else value})


def _without_jitter(X: Matrix) -> Matrix:
    """A feature that is constant but for rounding, as a sum of shares is, becomes constant. A fit would magnify it."""
    full = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]) if sparse.issparse(X) else None
    if full is not None and not len(full):
        return X
    columns = X if full is None else X[:, full].data.reshape(-1, len(full))
    ranges = np.ptp(columns, axis=0)
    if not (jittery := (ranges > 0) & (ranges <= _ROUNDING * np.abs(columns[0]))).any():
        return X
    if full is None:
        return np.where(jittery, X[0], X)
    X = X.copy()
    X.data[np.isin(X.indices, full)] = np.where(jittery, columns[0], columns).ravel()
    return X
