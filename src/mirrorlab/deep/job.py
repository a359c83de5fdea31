"""What to train, as the commands and stages hand it to the runner. None of this needs torch."""

from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field

from mirrorlab.deep.datasets import DataSettings
from mirrorlab.deep.recipe import Recipe
from mirrorlab.files import flattened
from mirrorlab.potential_config import PotentialConfig

DEFAULT_MODEL = "resnet18"
_NO_EFFECT_ON_TRAINING = (
    *("study", "changes", "images", "potential.name"),  # labels
    "data",  # the images' digest stands for it, wherever they lie
    *("prune_percents", "train.evaluate_every"),  # measurements
    *("compile", "capture"),  # the same arithmetic, up to rounding
)


class NetworkSettings(BaseModel):
    """The settings that a job shares with each of its runs."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True, allow_inf_nan=False)

    study: str
    # Where the settings differ from the study's own file, each as "key=value".
    changes: list[str] = Field(
        default=[], validation_alias=AliasChoices("changes", "departures"), serialization_alias="departures"
    )
    images: str  # the image set's title
    data: DataSettings = Field(default_factory=DataSettings)
    model: str = DEFAULT_MODEL
    model_digest: str = ""  # of a user's own class: see `own_code.code_digest`
    optimizer: str = "smd"
    potential: PotentialConfig
    train: Recipe
    prune_percents: list[float] = []

    @property
    def method(self) -> str:
        """The potential's name, or that of an optimizer which has no use for a potential."""
        return self.potential.name if self.optimizer == "smd" else self.optimizer


class NetworkJob(NetworkSettings):
    """One network for each seed. The hardware is as the user asked for it, so it may still be "auto"."""

    seeds: list[int]
    device: str = "auto"
    precision: str = "auto"
    compile: bool | None = None


class RunConfig(NetworkSettings):
    """One seed of a job, with the hardware that it got. Results and weights store this."""

    seed: int
    # Which of a machine's GPUs a run gets is no setting: its seeds are pooled, and it resumes on any.
    device: Annotated[str, AfterValidator(lambda name: name.partition(":")[0])] = "cpu"
    precision: str = "float32"
    compile: bool = False
    capture: bool = False  # whether the step was replayed as a CUDA graph
    processes: int = 1

    @property
    def label(self) -> str:
        """The method and the seed. A restart is explained only against checkpoints with the same label."""
        return f"{self.method} seed={self.seed}"

    def identity(self, images_digest: str) -> dict[str, Any]:
        """All that decides the course of training. A checkpoint is resumed only by a run with the same.

        Settings at their defaults are left out, so that adding one with a neutral default changes no identity.
        """
        settings = self.model_dump(mode="json", exclude_defaults=True, by_alias=False)
        settings["potential"] |= {"_target_": self.potential.target}
        for name in _NO_EFFECT_ON_TRAINING:
            group, _, key = name.rpartition(".")
            (settings[group] if group else settings).pop(key, None)
        # Numbers as floats, because a potential's l1=1 and l1=1.0 are one setting.
        flat = {key: float(value) if type(value) is int else value for key, value in flattened(settings)}
        return flat | {"images": images_digest}


class Pacing(BaseModel):
    """How a job is carried out. It changes no result."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    together: int = 1  # how many seeds share the device at once
    checkpoint_seconds: float = 30
