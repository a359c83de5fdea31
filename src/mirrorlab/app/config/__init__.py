"""The config schema, and the one way in which every entry point composes and checks it."""

import math
import re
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

from mirrorlab.app.config.potentials import NAME, PotentialSettings
from mirrorlab.app.config.studies import with_study_files
from mirrorlab.app.paths import HOME
from mirrorlab.deep import processes
from mirrorlab.deep.datasets import TITLES, DataSettings
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.models import DEFAULT_MODEL, source_digest
from mirrorlab.deep.recipe import OPTIMIZERS, Recipe
from mirrorlab.errors import InputError, require
from mirrorlab.files import Record
from mirrorlab.linear.problems import Design
from mirrorlab.studies.linear_sweep import Protocol

CONF = HOME / "conf"
_DATA_NAMES = {title: name for name, title in TITLES.items()}

OmegaConf.register_new_resolver("divide", lambda a, b: a / b if b else math.nan, replace=True)
OmegaConf.register_new_resolver("data_named", lambda title: _DATA_NAMES.get(title, title), replace=True)


@dataclass
class StudySettings:
    name: str = MISSING
    images: str = MISSING  # the study's own, until Settings puts in those that are used

    def __post_init__(self) -> None:
        require(bool(NAME.fullmatch(self.name)), "study.name", self.name, "letters, digits, _ . or -")
        require(self.images in _DATA_NAMES, "study.images", self.images, f"one of {', '.join(_DATA_NAMES)}")


@dataclass
class Settings:
    """The values come from params.yaml and conf/."""

    study: StudySettings = MISSING
    potential: Any = MISSING  # any keys in the config, which become PotentialSettings
    potentials: list[str] = MISSING
    optimizer: str = MISSING
    model: str = DEFAULT_MODEL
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
        self.study.images = self.data.title
        self._check_optimizer()
        if self.model != DEFAULT_MODEL:
            require(self.train.width == Recipe.width, "train.width", self.train.width, f"left alone for {self.model}")

    def _check_optimizer(self) -> None:
        """Refuse what torch's optimizers would ignore, so that no result records a setting that it did not have."""
        require(self.optimizer in OPTIMIZERS, "optimizer", self.optimizer, " or ".join(OPTIMIZERS))
        if self.optimizer != "smd":
            chosen = f"for optimizer={self.optimizer}"
            require(self.potential.build().euclidean, "potential", self.potential.plain(), f"l2 {chosen}")
            for key in ("scaled", "nesterov", *["momentum"] * (self.optimizer == "adagrad")):
                require(not getattr(self.train, key), f"train.{key}", getattr(self.train, key), f"off {chosen}")

    @property
    def seeds(self) -> list[int]:
        return list(range(self.seed, self.seed + self.repeats))

    def departures(self) -> list[str]:
        """Where params.yaml or the command line differ from the study's own file, as "key=value"."""
        file = CONF / "study" / f"{self.study.name}.yaml"
        if not file.exists():
            return []
        study = OmegaConf.merge(
            {"potential": self.potential.plain() | {"deep_rate": self.potential.deep_rate}},
            OmegaConf.load(file),
            *map(OmegaConf.load, CONF.glob(f"optimizer/{self.optimizer}.yaml")),
        )
        own = asdict(Recipe(lr=1, epochs=1)) | dict(OmegaConf.select(study, "train", default={}))
        choices = {
            "optimizer": (self.optimizer, "smd"),
            "model": (self.model, DEFAULT_MODEL),
            "data": (self.data.name, _DATA_NAMES.get(OmegaConf.select(study, "study.images"))),
            "data.size": (self.data.size, None),
            "processes": (processes.count(), 1),  # each has BatchNorm statistics of its own
        }
        changes = [f"{key}={value}" for key, (value, usual) in choices.items() if value != usual]
        return changes + [f"{key}={str(new).lower()}" for key, new in asdict(self.train).items() if new != own[key]]

    def network_job(self, seeds: Sequence[int]) -> Record:
        """All that decides the result of training, as plain data."""
        plain = asdict(self)
        return {
            "study": self.study.name,
            "departures": self.departures(),
            "images": self.study.images,
            "potential": self.potential.plain(),
            "model_digest": source_digest(self.model),
            "seeds": list(seeds),
            **{key: plain[key] for key in ("data", "model", "optimizer")},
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
    if "optimizer" in params:
        raise InputError("params.yaml chooses with optimizers: [adam]. Their settings are in conf/optimizer/")
    # As the group's default, so that data=mnist on the command line still wins.
    data = params.get("data", {}).pop("name", "${data_named:${study.images}}")
    store.store("from_params", {"name": data}, group="data")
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
    plain = cast(Record, OmegaConf.to_container(config, resolve=True))
    PotentialSettings.read(plain["potential"])  # first, because a bad q would be blamed on the rate that it divides
    return cast(Settings, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), plain)))


def refuse_lists(overrides: Sequence[str]) -> None:
    """Hydra would merge the files of potential=[l1,l2] into one."""
    for override in overrides:
        if found := re.match(r"\+*(potential|study|data|optimizer)=\[", override):
            raise InputError(f"{found[1]} takes one name. For several, sweep with -m and name,name")


def compose(overrides: Sequence[str]) -> Settings:
    refuse_lists(overrides)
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
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        choices = ", ".join(sorted([file.stem for file in (CONF / group).glob("*.yaml")] or error.options or []))
        raise InputError(f"unknown {group} {name!r}: choose from {choices}") from error
    except yaml.YAMLError as error:
        raise InputError(" ".join(str(error).split())) from error
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_reworded(error)) from error
    except ValueError as error:
        if not str(error).startswith("Config group override"):  # Hydra's answer to potential=null or potential=3
            raise
        raise InputError(
            "potential, study, data and optimizer take a name, such as potential=l3 or study=quick"
        ) from error


def _reworded(error: BaseException) -> str:
    beneath = error.__cause__ or error.__context__
    cause = beneath if isinstance(beneath, OmegaConfBaseException) else error
    message = (str(cause).splitlines() or [type(cause).__name__])[0]
    if key := getattr(cause, "full_key", None):
        return f"unknown key {key!r}" if isinstance(cause, KeyError | AttributeError) else f"{key}: {message}"
    quoting = "a value with , = ( ) ~ or non-ASCII letters needs inner quotes, as in \"key='value'\""
    if isinstance(cause, OverrideParseException):
        return f"can't parse {cause.override!r}: write key=value, and {quoting}"
    return f"{message}: a sweep needs -m, and {quoting}" if message.startswith("Ambiguous") else message


def announcement(settings: Settings, command: str) -> str:
    """Which study runs, and how to get the other. `command` has a {} for its name."""
    study, departures = settings.study, settings.departures()
    changed = f", changed by {' '.join(departures)}" if departures else ""
    unused = (
        " (data.root is not used: choose data=folder or another set)"
        if settings.data.root and study.images == "digits"
        else ""
    )
    other, what = ("paper", "CIFAR-10 as published") if study.name == "quick" else ("quick", "digits in minutes")
    model = "ResNet-18" if settings.model == DEFAULT_MODEL else settings.model
    return f"study={study.name}: {model} on {study.images}{unused}{changed}. For {what}: {command.format(other)}"
