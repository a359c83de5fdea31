"""The config schema, and the one way in which every entry point composes and checks it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, cast

import hydra
import torch
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mirrorlab.app.paths import HOME
from mirrorlab.app.potential_config import NAME, PotentialSettings
from mirrorlab.app.study_config import with_study_files
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import InputError, require
from mirrorlab.files import Record
from mirrorlab.linear.problems import Design
from mirrorlab.studies.linear_sweep import Protocol

CONF = HOME / "conf"

OmegaConf.register_new_resolver("divide", lambda a, b: a / b if b else math.nan, replace=True)


@dataclass
class StudySettings:
    name: str = MISSING
    images: str = MISSING

    def __post_init__(self) -> None:
        require(bool(NAME.fullmatch(self.name)), "study.name", self.name, "letters, digits, _ . or -")
        require(self.images in ("digits", "CIFAR-10"), "study.images", self.images, "digits or CIFAR-10")


@dataclass
class DataSettings:
    root: str | None = None


@dataclass
class Settings:
    """The values come from params.yaml and conf/."""

    study: StudySettings = MISSING
    potential: Any = MISSING  # any keys in the config, which become PotentialSettings
    potentials: list[str] = MISSING
    seed: int = MISSING
    repeats: int = MISSING
    device: str = "auto"
    precision: str = "auto"
    compile: bool | None = None
    together: int = 1
    checkpoint_seconds: float = MISSING
    data: DataSettings = field(default_factory=DataSettings)
    train: Recipe = MISSING
    prune_percents: list[float] = MISSING
    synthetic: Design = field(default_factory=Design)
    linear: Protocol = field(default_factory=Protocol)
    studies: dict[str, Any] = field(default_factory=dict)  # app/study_config.py checks these
    optimizers: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.potential = PotentialSettings.read(self.potential)
        require(0 <= self.seed < 2**31, "seed", self.seed, "from 0 to 2147483647")
        require(1 <= self.repeats <= 1000, "repeats", self.repeats, "from 1 to 1000")
        require(1 <= self.together <= 64, "together", self.together, "from 1 to 64")
        require(self.checkpoint_seconds >= 0, "checkpoint_seconds", self.checkpoint_seconds, "at least 0")
        shares = self.prune_percents
        require(all(0 < share < 100 for share in shares), "prune_percents", shares, "between 0 and 100")
        distinct = 0 < len(set(self.potentials)) == len(self.potentials)
        require(distinct, "potentials", self.potentials, "one or more names, each once")
        Hardware.choose(self.device, self.precision, self.compile)

    @property
    def seeds(self) -> list[int]:
        return list(range(self.seed, self.seed + self.repeats))

    def departures(self) -> list[str]:
        """Where params.yaml or the command line differ from the study's own file, as "key=value"."""
        file = CONF / "study" / f"{self.study.name}.yaml"
        if not file.exists():
            return []
        study = OmegaConf.merge(
            {"potential": self.potential.plain() | {"deep_rate": self.potential.deep_rate}}, OmegaConf.load(file)
        )
        own = asdict(Recipe(lr=1, epochs=1)) | dict(OmegaConf.select(study, "train", default={}))
        return [f"{key}={str(value).lower()}" for key, value in asdict(self.train).items() if value != own[key]]

    def network_job(self, seeds: Sequence[int]) -> Record:
        """All that decides the result of training, as plain data."""
        plain = asdict(self)
        return {
            "study": self.study.name,
            "departures": self.departures(),
            "images": self.study.images,
            "potential": self.potential.plain(),
            "seeds": list(seeds),
            **{key: plain[key] for key in ("train", "device", "precision", "compile", "prune_percents")},
        }

    def pacing(self) -> Record:
        return {"together": self.together, "checkpoint_seconds": self.checkpoint_seconds}


def register() -> None:
    """Give Hydra the schema, params.yaml and the meaning of study=auto on this machine."""
    params = _without_nulls(OmegaConf.to_container(OmegaConf.load(HOME / "params.yaml")))
    store, study = ConfigStore.instance(), str(params.pop("study", "auto"))
    if "potential" in params:
        raise InputError("params.yaml chooses with potentials: [l1, linf]. Their settings are in conf/potential/")
    params["studies"] = with_study_files(params.get("studies", {}))
    store.store("schema", Settings)
    store.store("params", params)
    store.store("auto", {"defaults": ["paper" if torch.cuda.is_available() else "quick"]}, group="study")
    store.store("from_params", {"defaults": [study]}, group="study")


def _without_nulls(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {key: _without_nulls(value) for key, value in node.items() if value is not None}


def checked(config: DictConfig) -> Settings:
    """Merging onto the schema again rejects the unknown keys that Hydra's `+key=value` lets in."""
    plain = OmegaConf.to_container(config, resolve=True)
    return cast(Settings, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), plain)))


def compose(overrides: Sequence[str]) -> Settings:
    with config_errors():
        register()
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return checked(hydra.compose("config", list(overrides)))


@contextmanager
def config_errors() -> Iterator[None]:
    """Reword what Hydra, OmegaConf and YAML raise as short messages."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).partition("/")
        choices = ", ".join(sorted(file.stem for file in (CONF / group).glob("*.yaml")))
        raise InputError(f"unknown {group} {name!r}: choose from {choices}") from error
    except yaml.YAMLError as error:
        raise InputError(" ".join(str(error).split())) from error
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_reworded(error)) from error
    except ValueError as error:
        if not str(error).startswith("Config group override"):  # Hydra's answer to potential=null or potential=3
            raise
        raise InputError("potential and study take a name, such as potential=l3 or study=quick") from error


def _reworded(error: BaseException) -> str:
    beneath = error.__cause__ or error.__context__
    cause = beneath if isinstance(beneath, OmegaConfBaseException) else error
    message = (str(cause).splitlines() or [type(cause).__name__])[0]
    if key := getattr(cause, "full_key", None):
        if key.startswith("hydra.runtime.choices."):
            return f"{key.rpartition('.')[2]} takes one name. For several, sweep with -m and name,name"
        return f"unknown key {key!r}" if isinstance(cause, KeyError | AttributeError) else f"{key}: {message}"
    quoting = "a value with , = ( ) ~ or non-ASCII letters needs inner quotes, as in \"key='value'\""
    if isinstance(cause, OverrideParseException):
        return f"can't parse {cause.override!r}: write key=value, and {quoting}"
    return f"{message}: a sweep needs -m, and {quoting}" if message.startswith("Ambiguous") else message


def announcement(settings: Settings, command: str) -> str:
    """Which study runs, and how to get the other. `command` has a {} for its name."""
    study, departures = settings.study, settings.departures()
    changed = f", changed by {' '.join(departures)}" if departures else ""
    unused = " (data.root is not used)" if settings.data.root and study.images == "digits" else ""
    other, what = ("paper", "CIFAR-10 as published") if study.name == "quick" else ("quick", "digits in minutes")
    return f"study={study.name}: ResNet-18 on {study.images}{unused}{changed}. For {what}: {command.format(other)}"
