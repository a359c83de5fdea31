"""A fitted linear model as JSON, which needs neither torch nor scikit-learn to be applied."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import InputError
from mirrorlab.files import Record, read_json, write_json
from mirrorlab.tabular.numerals import Numbers

_KIND = "mirrorlab linear model"


@dataclass(frozen=True)
class Model:
    """`coefficients` has one row, or one for each class if there are more than two. They are in the table's units."""

    target: str
    features: list[str]
    classes: list[str]  # empty for a regression
    coefficients: Numbers
    intercepts: Numbers
    potential: Record

    def predict(self, X: Numbers) -> NDArray[Any]:
        scores = X @ self.coefficients.T + self.intercepts
        return np.array(self.classes)[choose_classes(scores)] if self.classes else scores[:, 0]

    def save(self, path: Path) -> None:
        numbers = {"coefficients": self.coefficients.tolist(), "intercepts": self.intercepts.tolist()}
        write_json(path, {"kind": _KIND, **vars(self), **numbers})

    @classmethod
    def load(cls, path: Path) -> Self:
        record = read_json(path)
        if record.pop("kind", None) != _KIND:
            raise InputError(f"{path} is not a model that `mirrorlab fit` wrote")
        try:
            numbers: Record = {key: np.array(record[key], dtype=np.float64) for key in ("coefficients", "intercepts")}
            model = cls(**record | numbers)
            rows = len(model.classes) if len(model.classes) > 2 else 1
            whole = (
                all(isinstance(name, str) for name in [model.target, *model.features, *model.classes])
                and len(model.classes) != 1
                and (model.coefficients.shape, model.intercepts.shape) == ((rows, len(model.features)), (rows,))
                and all(np.isfinite(values).all() for values in numbers.values())
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error
        if not whole:
            raise InputError(f"{path} is damaged: its names and numbers do not match")
        return model


def choose_classes(scores: Numbers) -> NDArray[np.intp]:
    """`scores` has a column for each class, or for two classes one that is above zero for the second."""
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)


class Score(NamedTuple):
    """How well a method predicted the samples that it was not fitted to."""

    method: str
    error: float
    fold_errors: list[float]
    predicted: NDArray[Any]
    unfinished: int  # folds whose fit did not converge


def error_of(predicted: NDArray[Any], actual: NDArray[Any]) -> float:
    """The root mean squared error, or for classes the share that is wrong."""
    if actual.dtype.kind == "U":
        return float(np.mean(predicted != actual))
    return float(np.hypot.reduce(predicted - actual, initial=0) / np.sqrt(len(actual)))


def error_name(classes: bool) -> str:
    return "error rate" if classes else "RMSE"
