"""The keys of `mirrorlab fit` and `mirrorlab predict`. The docstrings and descriptions are what --help prints."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from mirrorlab.errors import InputError, require

MODEL, PREDICTIONS = "model.json", "predictions.csv"
OUTPUTS = ("coefficients.csv", "certificate.json", "cross_validation.csv", "report.html", MODEL)
UserPath = Annotated[Path, BeforeValidator(os.path.expanduser)]


class TableSettings(BaseModel):
    """The keys that both commands have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    table: UserPath = Field(description="a CSV, TSV or Excel file, with a header and one sample to a row")
    sheet: str = Field("", description="the workbook's sheet, if several have the columns")
    header: int | None = Field(None, ge=1, description="the number of the row that names the columns, if in doubt")
    hidden: Literal["ask", "use", "skip"] = Field("ask", description="use or skip a workbook's hidden rows and columns")
    decimal: Literal["auto", "point", "comma"] = Field("auto", description="point or comma, if the numbers don't show")
    encoding: str = Field("utf-8-sig", description="of a text file, such as cp1252")
    overwrite: bool = Field(False, description="replace the results of an earlier command")

    def check_outputs(self, outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
        """Refuse to replace an input, or without `overwrite` any file."""
        for path in outputs:
            if not (folder := next(parent for parent in path.absolute().parents if parent.exists())).is_dir():
                raise InputError(f"{folder} is a file, not a folder. Choose another out=")
            if path.is_dir() or (path.exists() and any(file.exists() and path.samefile(file) for file in inputs)):
                raise InputError(f"{path} is {'a folder' if path.is_dir() else 'an input'}. Choose another out=")
            if path.exists() and not self.overwrite:
                raise InputError(f"{path} exists. Choose another out=, or add overwrite=true")


class FitSettings(TableSettings):
    """Fit a linear model to a table, and compare it with ridge and lasso.

    mirrorlab fit table=spectra.csv target=octane potential=l1 out=fit"""

    target: str = Field(description="the column to predict")
    potential: str = Field("l2", description="l1, l2, l3, linf, hypentropy, ...; tune it as in potential.q=4")
    out: UserPath = Field(Path("fit"), description="the folder for the results")
    task: Literal["auto", "regress", "classify"] = Field(
        "auto", description="regress or classify; auto classifies a target of text or of two values"
    )
    ignore: tuple[str, ...] = Field((), description="columns that are not features, with commas between them")
    keep: tuple[str, ...] = Field((), description="columns that are features, although they look like row numbers")
    groups: str = Field("", description="a column that is the same for replicates, which then share a fold")
    alpha: float | Literal["cv"] = Field(0, description="the penalty: 0 fits exactly, and cv chooses it")
    scale: bool = Field(False, description="divide each feature by its standard deviation")
    early_stopping: bool = Field(False, description="stop where the error on held-out rows is least")
    folds: int = Field(5, ge=0, description="of the cross-validation; 0 skips it")
    seed: int = Field(0, ge=0, lt=2**32, description="of the folds")

    def model_post_init(self, _: object) -> None:
        require(self.folds != 1, "folds", self.folds, "0, or at least 2")
        require(not (self.alpha and self.early_stopping), "alpha", self.alpha, "0 with early_stopping=true")

    @field_validator("alpha", mode="before")
    @classmethod
    def _check_alpha(cls, value: str | float) -> str | float:
        """Pydantic would give a message for each half of the union."""
        with suppress(ValueError):
            if value == "cv" or 0 <= float(value) < math.inf:
                return value
        raise InputError(f"alpha must be cv, or a number that is at least 0, got {value!r}")

    @property
    def outputs(self) -> list[Path]:
        return [self.out / name for name in OUTPUTS]


class PredictSettings(TableSettings):
    """Apply a fitted model to a table by column name. If the table has the target too, print the error.

    mirrorlab predict model=fit table=new.csv out=predictions.csv"""

    model: UserPath = Field(description=f"the folder that `mirrorlab fit` wrote, or its {MODEL}")
    out: UserPath = Field(Path(PREDICTIONS), description="a .csv file, or a folder for one")
