"""What a finished run reports, as result.json stores it. None of this needs torch."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from mirrorlab import migrations
from mirrorlab.deep.job import RunConfig
from mirrorlab.errors import InputError
from mirrorlab.files import read_model, write_model
from mirrorlab.outcome import DIVERGED

RESULT_FILE = "result.json"
STARTED_FILE = "started.json"

# A number that a run may lack. The file then has no key for it.
OptionalNumber = Annotated[float | None, Field(exclude_if=lambda value: value is None)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class _Scored(_Frozen):
    """Accuracies are in per cent. A run is scored on test images or on validation images, never on both."""

    test_accuracy: OptionalNumber = None
    validation_accuracy: OptionalNumber = None

    @property
    def held_out_accuracy(self) -> float | None:
        return self.validation_accuracy if self.test_accuracy is None else self.test_accuracy


class Epoch(_Scored):
    """One row of the learning curve."""

    epoch: int
    loss: float
    running_accuracy: float  # during the epoch, on the augmented batches
    clean_accuracy: OptionalNumber = None  # after it, on the plain training images


class Metrics(_Scored):
    """A run that diverged has no loss and no accuracies."""

    epochs: float
    steps: int
    seconds: float  # without compile_seconds
    compile_seconds: float
    final_loss: OptionalNumber = None
    running_train_accuracy: OptionalNumber = None
    clean_train_accuracy: OptionalNumber = None


class Histogram(_Frozen):
    """Counts of |w| in equal bins of log10 |w|. The outermost two also hold everything beyond them, zeros included."""

    log10_range: tuple[int, int]
    counts: list[int]


class Histograms(_Frozen):
    """By kind of layer: "convolution", "batchnorm" and "linear"."""

    start: dict[str, Histogram]
    final: dict[str, Histogram]


class Pruned(_Frozen):
    """The held-out accuracy once the smallest `percent` of the convolution weights are set to zero."""

    percent: float
    accuracy: float


class Zeros(_Frozen):
    """The share of exact zeros, from 0 to 1, in the weight matrices: all parameters of two or more dimensions."""

    share: float
    by_layer: dict[str, float]  # under the parameter's name


class Result(_Frozen):
    """A run that diverged has no histograms, pruning or zeros. Results from before 0.3.0 have no zeros."""

    config: Annotated[RunConfig, BeforeValidator(migrations.run_config)]
    code_version: str
    together: int = 1  # the most runs that shared the device
    seed: int
    status: str  # one of `mirrorlab.outcome`
    reason: str
    data: str  # the image set's name
    data_hash: str
    classes: list[str] = []
    held_out: str  # "test" or "validation"
    held_out_size: PositiveInt
    parameters: int
    device: str  # as its maker names it
    precision: str
    metrics: Metrics
    curve: list[Epoch]
    histograms: Histograms | None = Field(default=None, exclude_if=lambda value: value is None)
    pruning: list[Pruned] = Field(default=[], exclude_if=lambda value: not value)
    zeros: Zeros | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _has_its_scores(self) -> Self:
        metrics = self.metrics
        scores = metrics.final_loss, metrics.running_train_accuracy, metrics.clean_train_accuracy
        if self.status != DIVERGED and None in (*scores, metrics.held_out_accuracy):
            raise ValueError("a run that did not diverge has a final loss and accuracies")
        return self

    @property
    def accuracy(self) -> float:
        """On the held-out images, in per cent. Ask only a run that did not diverge."""
        assert self.metrics.held_out_accuracy is not None
        return self.metrics.held_out_accuracy

    def numbers(self) -> dict[str, float]:
        """The final metrics and the shares of zeros, under the names that MLflow shows."""
        numbers = self.metrics.model_dump()
        if self.zeros:
            numbers["zeros"] = self.zeros.share
            numbers |= {f"zeros_by_layer/{name}": share for name, share in self.zeros.by_layer.items()}
        return numbers

    @classmethod
    def read(cls, file: Path) -> Self:
        """The result.json of this release or of any earlier one."""
        return read_model(file, cls)

    def write(self, file: Path) -> None:
        write_model(file, self, indent=None)


class Started(_Frozen):
    """What a run's folder holds until the run ends."""

    config: RunConfig


def unfinished_runs(parent: Path) -> dict[str, RunConfig]:
    """The config of each run in `parent` that has not ended, by the name of its folder."""
    found = {}
    for file in parent.glob(f"*/{STARTED_FILE}"):
        with suppress(InputError):
            found[file.parent.name] = read_model(file, Started).config
    return found
