"""A fitted linear model, which is stored as JSON and needs neither torch nor scikit-learn to be applied."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from mirrorlab import migrations
from mirrorlab.errors import InputError
from mirrorlab.files import read_model, write_model
from mirrorlab.tabular.reading.numerals import Notation, Numbers

_FORMAT = 2


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["mirrorlab linear model"] = "mirrorlab linear model"
    target: str
    features: list[str]
    classes: list[str]  # empty for a regression
    coefficients: list[list[float]]  # in the table's units: one row, or beyond two classes one for each
    intercepts: list[float]
    potential: dict[str, Any]  # as Potential.describe gives it
    notation: Notation | None = None  # of the table that it was fitted to, if that is known

    def model_post_init(self, _: object) -> None:
        rows = len(self.classes) if len(self.classes) > 2 else 1
        widths = [len(row) for row in self.coefficients]
        if len(self.classes) == 1 or len(self.intercepts) != rows or widths != [len(self.features)] * rows:
            raise InputError("it is damaged: its names and numbers do not match")

    @property
    def row_classes(self) -> list[dict[str, str]]:
        """For each row of coefficients, the column that names its class. Up to two classes, there is none."""
        return [{"class": name} for name in self.classes] if len(self.classes) > 2 else [{}]

    @property
    def error_name(self) -> str:
        return "error rate" if self.classes else "RMSE"

    def predict(self, X: Numbers) -> NDArray[Any]:
        return predictions(X @ np.transpose(self.coefficients) + self.intercepts, self.classes)

    def save(self, path: Path) -> None:
        write_model(path, self, version=_FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        return read_model(path, cls, version=_FORMAT, upgrade=migrations.linear_model)


def predictions(scores: Numbers, classes: list[str]) -> NDArray[Any]:
    """`scores` has a column for each class, or just one: a regression's, or above zero for the second of two."""
    if not classes:
        return scores[:, 0]
    return np.array(classes)[scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)]


def error_of(predicted: NDArray[Any], actual: NDArray[Any]) -> float:
    """The root mean squared error, or for classes the share that is wrong."""
    if actual.dtype.kind == "U":
        return float(np.mean(predicted != actual))
    return float(np.hypot.reduce(predicted - actual, initial=0) / np.sqrt(len(actual)))
