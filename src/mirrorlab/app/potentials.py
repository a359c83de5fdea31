"""From a file in conf/potential/ to a Potential."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, Field, model_validator
from yaml import YAMLError

from mirrorlab.app.paths import CONF
from mirrorlab.errors import InputError, require, validated
from mirrorlab.own_code import CLASS_PATH, imported
from mirrorlab.potential_config import PotentialConfig
from mirrorlab.potentials import Potential
from mirrorlab.studies.linear_sweep import DecayingRate

FOLDER = CONF / "potential"
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$", coerce_numbers_to_str=True)]  # names become file names


class PotentialSettings(BaseModel, extra="allow"):
    """A potential's file. The published protocols read the fields, and every other key goes to the class."""

    name: Name
    deep_rate: float = 0.02
    linear_rates: dict[int, DecayingRate] = {}
    published_accuracy: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.build()
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        # potential.q=4 and potential.q=4.0 are one setting.
        given = self.model_extra or {}
        return {key: float(value) if key == "q" and type(value) is int else value for key, value in given.items()}

    def config(self) -> PotentialConfig:
        """As jobs and results hold it."""
        return PotentialConfig(name=self.name, **self.arguments).with_source_hash()

    def build(self) -> Potential:
        return build(PotentialConfig(name=self.name, **self.arguments))

    def rename_if_changed(self) -> None:
        """With potential.q=4, l2 is no longer l2."""
        file, q = FOLDER / f"{self.name}.yaml", self.arguments.get("q")
        if q is not None and file.exists() and q != OmegaConf.select(OmegaConf.load(file), "q"):
            self.name = f"q{q:g}"


def build(config: PotentialConfig) -> Potential:
    """This imports the class that `_target_` names, so never call it on a result or a checkpoint."""
    kind = imported(config.target, "the potential")
    require(isinstance(kind, type) and issubclass(kind, Potential), "potential._target_", config.target, "a Potential")
    try:
        return kind(**config.arguments)
    except InputError as error:
        raise InputError(f"potential.{error}") from error
    except (TypeError, ValueError) as error:
        given = " ".join(f"potential.{key}={value}" for key, value in config.arguments.items())
        raise InputError(f"{kind.__name__} can't take {given}: {error}") from error


def class_file(path: str) -> dict[str, str]:
    """What the file of the potential module.Class would hold."""
    return {"name": path, "_target_": path}


def compose_potential(name: str, overrides: Sequence[str] = ()) -> PotentialSettings:
    """One potential without the rest of the config. `overrides` are such as potential.q=4."""
    # A user's own files may lie in the current folder. As with Hydra's --config-dir, they replace none of ours.
    files = {path.stem: path for folder in (Path("conf/potential"), FOLDER) for path in folder.glob("*.yaml")}
    if name not in files and not CLASS_PATH.fullmatch(name):
        raise InputError(f"unknown potential {name!r}: choose from {', '.join(sorted(files))}, or module.Class")
    try:
        file = OmegaConf.create({"potential": OmegaConf.load(files[name]) if name in files else class_file(name)})
        for override in overrides if name in files else ():  # without a file, the class refuses what it does not know
            if (key := override.partition("=")[0]).removeprefix("potential.").partition(".")[0] not in file.potential:
                raise InputError(f"unknown key {key!r}")
        node = OmegaConf.to_container(OmegaConf.merge(file, OmegaConf.from_dotlist(list(overrides))).potential)
        settings = validated(PotentialSettings, node, "potential")
    except (YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"can't read potential={name} {' '.join(overrides)}: {str(error).splitlines()[0]}") from error
    settings.rename_if_changed()
    return settings
