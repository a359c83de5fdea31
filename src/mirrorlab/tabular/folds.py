"""Folds that keep copies and replicates together, so that no row is predicted from its twin."""

import hashlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from mirrorlab.tabular.reading.numerals import Numbers

Indices = NDArray[np.intp]
Folds = list[tuple[Indices, Indices]]  # the rows to fit to, and those held out


def find_groups(X: Numbers, replicates: list[str] | None = None) -> Indices:
    """A number for each row, shared by rows with the same features and by replicates. "" names no replicate."""
    digests = [hashlib.sha256((row + 0.0).tobytes()).digest() for row in X]  # adding zero turns −0 into 0
    first: dict[bytes | str, int] = {}
    keys: list[tuple[int, bytes | str]] = [*enumerate(digests), *enumerate(replicates or [])]
    rows, twins = np.transpose([(row, first.setdefault(key, row)) for row, key in keys if key])
    links = coo_array((np.ones(len(rows)), (rows, twins)), shape=(len(X), len(X)))
    return connected_components(links, directed=False)[1]


def split(y: NDArray[Any], groups: Indices, count: int, seed: int) -> Folds:
    """At most `count` shuffled folds, stratified if `y` holds classes and some class can be in every fold."""
    count = min(count, distinct := len(np.unique(groups)))
    if count < 2:
        return []
    stratify = y.dtype.kind == "U" and np.unique(y, return_counts=True)[1].max() >= count
    plain, grouped = (StratifiedKFold, StratifiedGroupKFold) if stratify else (KFold, GroupKFold)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that a small class is not in every fold
        if distinct == len(y):
            return list(plain(count, shuffle=True, random_state=seed).split(y, y))
        folds = grouped(count, shuffle=True, random_state=seed).split(y, y, groups)
        return [(train, held) for train, held in folds if len(train) and len(held)]
