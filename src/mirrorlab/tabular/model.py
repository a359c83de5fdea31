"""A fitted linear model as JSON, which needs neither torch nor scikit-learn to be applied."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import InputError
from mirrorlab.files import Record, read_json, write_json
from mirrorlab.tabular.numerals import Numbers

FILE = "model.json"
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
        if not self.classes:
            return scores[:, 0]
        return np.array(self.classes)[scores.argmax(axis=1) if len(self.classes) > 2 else 1 * (scores[:, 0] > 0)]

    def save(self, path: Path) -> None:
        numbers = {"coefficients": self.coefficients.tolist(), "intercepts": self.intercepts.tolist()}
        write_json(path, {"kind": _KIND, **vars(self), **numbers})

    @classmethod
    def load(cls, path: Path) -> Self:
        record = read_json(path)
        if record.pop("kind", None) != _KIND:
            raise InputError(f"{path} is not a model that `mirrorlab fit` wrote")
        try:
            numbers = {key: np.array(record[key], dtype=np.float64) for key in ("coefficients", "intercepts")}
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
