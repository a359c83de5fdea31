"""The settings of `mirrorlab train` and of the pipeline, and the jobs that are made from them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Self

from omegaconf import OmegaConf
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from mirrorlab.app.paths import CONF
from mirrorlab.app.potentials import Name, PotentialSettings
from mirrorlab.deep import processes
from mirrorlab.deep.datasets import TITLES, DataSettings
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import DEFAULT_MODEL, NetworkJob, Pacing
from mirrorlab.deep.models import source_digest
from mirrorlab.deep.recipe import OPTIMIZERS, Recipe
from mirrorlab.errors import require
from mirrorlab.linear.problems import Design
from mirrorlab.studies.linear_sweep import SweepSettings

DATA_NAMES = {title: name for name, title in TITLES.items()}


class StudySettings(BaseModel, extra="forbid"):
    """The heading of a file in conf/study/."""

    name: Name
    images: str  # the title of the image set that the recipe is meant for

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.images in DATA_NAMES, "study.images", self.images, f"one of {', '.join(DATA_NAMES)}")
        return self


class Settings(BaseModel):
    """What Hydra composes from params.yaml, conf/ and the command line."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    study: StudySettings
    potential: PotentialSettings
    optimizer: str
    model: str = DEFAULT_MODEL
    data: DataSettings = DataSettings()
    sparsity: float | None = None  # short for train.sparsity
    train: Recipe
    seed: int = Field(ge=0, lt=2**31)
    prune_percents: list[Annotated[float, Field(gt=0, lt=100)]]

    device: str = "auto"
    precision: str = "auto"
    compile: bool | None = None
    together: int = Field(default=1, ge=1, le=64)
    checkpoint_seconds: float = Field(ge=0)

    # Only the pipeline reads these.
    potentials: list[str]
    optimizers: list[str] = []
    repeats: int = Field(ge=1, le=1000)
    studies: dict[str, dict[str, Any]] = {}  # each is validated by `study_job`, against the study's own class
    synthetic: Design = Design()
    linear: SweepSettings = SweepSettings()

    @field_validator("train", mode="before")
    @classmethod
    def _complete_recipe(cls, train: object, info: ValidationInfo) -> object:
        if isinstance(train, dict) and {"potential", "data"} <= info.data.keys():
            completed = _completed(train, potential := info.data["potential"], info.data["data"])
            require(
                completed["lr"] is not None, "train.lr", train.get("lr"), f"a rate, or have one for {potential.name}"
            )
            sparsity = info.data.get("sparsity")
            return completed if sparsity is None else completed | {"sparsity": sparsity}
        return train

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.potentials, *self.optimizers]
        require(bool(self.potentials), "potentials", self.potentials, "one or more names")
        require(len(set(names)) == len(names), "potentials and optimizers", names, "free of repeats")
        Hardware.choose(self.device, self.precision, self.compile)
        if self.model != DEFAULT_MODEL:
            require(self.train.width == Recipe.width, "train.width", self.train.width, f"left alone for {self.model}")
        require(self.optimizer in OPTIMIZERS, "optimizer", self.optimizer, " or ".join(OPTIMIZERS))
        if self.train.sparsity:
            euclidean = self.potential.build().euclidean
            require(euclidean, "potential", self.potential.name, "left at l2 with a sparsity, which has its own")
        # Refuse what torch's optimizers would ignore, so that no result records a setting that it did not have.
        if self.optimizer != "smd":
            chosen = f"for optimizer={self.optimizer}"
            require(self.potential.build().euclidean, "potential", self.potential.config().model_dump(), f"l2 {chosen}")
            for key in ("scaled", "nesterov", *["momentum"] * (self.optimizer == "adagrad")):
                require(not getattr(self.train, key), f"train.{key}", getattr(self.train, key), f"off {chosen}")
        return self

    @property
    def seeds(self) -> list[int]:
        return list(range(self.seed, self.seed + self.repeats))

    @property
    def pacing(self) -> Pacing:
        return Pacing(together=self.together, checkpoint_seconds=self.checkpoint_seconds)

    def changes(self) -> list[str]:
        """Where params.yaml or the command line differ from the study's own file, as "key=value"."""
        file = CONF / "study" / f"{self.study.name}.yaml"
        if not file.exists():
            return []
        files = map(OmegaConf.load, [file, *CONF.glob(f"optimizer/{self.optimizer}.yaml")])
        study = OmegaConf.merge({"potential": self.potential.model_dump()}, *files)  # for their interpolations
        own_recipe = _completed(OmegaConf.select(study, "train", default={}), self.potential, self.data)
        usual_recipe = asdict(Recipe(lr=1, epochs=1)) | own_recipe
        choices = {
            "optimizer": (self.optimizer, "smd"),
            "model": (self.model, DEFAULT_MODEL),
            "data": (self.data.name, DATA_NAMES.get(OmegaConf.select(study, "study.images"))),
            "data.size": (self.data.size, None),
            "processes": (processes.count(), 1),  # each has BatchNorm statistics of its own
        }
        return [f"{key}={value}" for key, (value, usual) in choices.items() if value != usual] + [
            f"{key}={str(value).lower()}" for key, value in asdict(self.train).items() if value != usual_recipe[key]
        ]

    def network_job(self, seeds: Sequence[int]) -> NetworkJob:
        """All that decides the result of training."""
        return NetworkJob(
            study=self.study.name,
            changes=self.changes(),
            images=self.data.title,
            data=self.data,
            model=self.model,
            model_digest=source_digest(self.model),
            optimizer=self.optimizer,
            potential=self.potential.config(),
            train=self.train,
            prune_percents=self.prune_percents,
            seeds=list(seeds),
            device=self.device,
            precision=self.precision,
            compile=self.compile,
        )

    def announcement(self, command: str) -> str:
        """Which study runs, and how to get the other. `command` has a {} for its name."""
        name, data, changes = self.study.name, self.data, self.changes()
        model = "ResNet-18" if self.model == DEFAULT_MODEL else self.model
        text = f"study={name}: {model} on {data.title}"
        if data.root and data.name == "digits":
            text += " (data.root is not used: choose data=folder or another set)"
        if changes:
            text += f", changed by {' '.join(changes)}"
        other, purpose = ("paper", "CIFAR-10 as published") if name == "quick" else ("quick", "digits in minutes")
        return f"{text}. For {purpose}: {command.format(other)}"


def _completed(train: Mapping[str, Any], potential: PotentialSettings, data: DataSettings) -> dict[str, Any]:
    """Fill in what a study's file leaves to the potential (`lr`, null or by name) and the images (`flip: auto`).

    An interpolation can't do this, because `dvc exp run -S` overwrites those of a file with their values.
    """
    completed = dict(train)
    if isinstance(train.get("lr"), Mapping):
        completed["lr"] = train["lr"].get(potential.name)
    elif train.get("lr") is None:
        completed["lr"] = potential.deep_rate / potential.arguments.get("q", 1)
    if completed.get("flip") == "auto":
        completed["flip"] = data.flippable
    return completed
