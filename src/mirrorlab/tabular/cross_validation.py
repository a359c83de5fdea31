"""The error of a method on held-out rows. Copies and replicates share a fold, so no row is predicted from its twin."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from mirrorlab.tabular.model import error_of, predictions
from mirrorlab.tabular.reading.numerals import Numbers
from mirrorlab.tabular.samples import LEAST_GROUPS, Samples
from mirrorlab.tabular.settings import FitSettings

if TYPE_CHECKING:  # the baselines start before torch is loaded
    from mirrorlab.linear import Certificate

INNER_FOLDS = 5  # by which a method chooses its penalty
OVERFITTED = 1.1  # times the least validation error

Indices = NDArray[np.intp]
Folds = list[tuple[Indices, Indices]]  # the rows to fit to, and those held out


class Dataset(NamedTuple):
    X: Numbers
    y: NDArray[Any]  # numbers, or the names of classes
    groups: Indices  # rows with the same number stay together

    @property
    def classes(self) -> list[str]:
        """Sorted, and empty for a regression."""
        return np.unique(self.y).tolist() if self.y.dtype.kind == "U" else []

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    def take(self, rows: Indices) -> "Dataset":
        return Dataset(self.X[rows], self.y[rows], self.groups[rows])

    def as_regressions(self) -> list[Self]:
        """The data themselves, or their classes as ±1, each against the rest."""
        classes = self.classes
        positives = classes if len(classes) > 2 else classes[1:]
        return [self._replace(y=np.where(self.y == name, 1.0, -1.0)) for name in positives] or [self]

    def split(self, count: int, seed: int = 0) -> Folds:
        """At most `count` shuffled folds, stratified if some class can be in every fold."""
        if (count := min(count, self.group_count)) < 2:
            return []
        stratify = self.classes and np.unique(self.y, return_counts=True)[1].max() >= count
        plain, grouped = (StratifiedKFold, StratifiedGroupKFold) if stratify else (KFold, GroupKFold)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that a small class is not in every fold
            if self.group_count == len(self.y):
                return list(plain(count, shuffle=True, random_state=seed).split(self.X, self.y))
            folds = grouped(count, shuffle=True, random_state=seed).split(*self)
            return [(train, held) for train, held in folds if len(train) and len(held)]


@dataclass(frozen=True)
class Fit:
    """What one method made of some rows, with rows of coefficients as in a Model."""

    coefficients: Numbers
    intercepts: Numbers
    finished: bool = True
    certificates: tuple["Certificate", ...] = ()
    alpha: float = 0.0


Method = Callable[[Dataset], Fit]


class Score(NamedTuple):
    """How well a method predicted the rows that it was not fitted to."""

    method: str
    error: float
    fold_errors: list[float]
    predicted: NDArray[Any]
    unfinished: int  # folds whose fit did not converge


class CrossValidation(NamedTuple):
    """All methods get the same folds, and are scaled and tuned inside each."""

    data: Dataset
    folds: Folds
    scale: bool = False

    @classmethod
    def of(cls, samples: Samples, settings: FitSettings) -> Self:
        data = Dataset(samples.X, samples.y, find_groups(samples.X, samples.replicates))
        enough = settings.groups or data.group_count >= LEAST_GROUPS
        return cls(data, data.split(settings.folds, settings.seed) if enough else [], settings.scale)

    def fit(self, method: Method, data: Dataset) -> Fit:
        """Its coefficients are in the table's own units."""
        if not self.scale:
            return method(data)
        deviations = StandardScaler().fit(data.X).scale_
        fit = method(data._replace(X=data.X / deviations))
        return replace(fit, coefficients=fit.coefficients / deviations)

    def score(self, name: str, method: Method) -> Score:
        X, y, _ = self.data
        predicted, unfinished = np.empty_like(y), 0
        for train, held in self.folds:
            known = self.data.take(train)
            if len(known.classes) == 1:  # the other classes lie wholly in the held-out groups
                predicted[held] = known.classes[0]
                continue
            fit = self.fit(method, known)
            predicted[held] = predictions(X[held] @ fit.coefficients.T + fit.intercepts, known.classes)
            unfinished += not fit.finished
        fold_errors = [error_of(predicted[held], y[held]) for _, held in self.folds]
        return Score(name, error_of(predicted, y), fold_errors, predicted, unfinished)


def find_groups(X: Numbers, replicates: list[str] | None = None) -> Indices:
    """A number for each row, shared by rows with the same features and by replicates. "" names no replicate."""
    digests = [hashlib.sha256((row + 0.0).tobytes()).digest() for row in X]  # adding zero turns −0 into 0
    first: dict[bytes | str, int] = {}
    keys: list[tuple[int, bytes | str]] = [*enumerate(digests), *enumerate(replicates or [])]
    rows, twins = np.transpose([(row, first.setdefault(key, row)) for row, key in keys if key])
    links = coo_array((np.ones(len(rows)), (rows, twins)), shape=(len(X), len(X)))
    return connected_components(links, directed=False)[1]
