"""From a file in conf/potential/ to a Potential."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from mirrorlab.app.paths import HOME
from mirrorlab.errors import InputError, require
from mirrorlab.files import Record
from mirrorlab.own_code import file_digest, imported
from mirrorlab.potentials import Potential
from mirrorlab.studies.linear_sweep import Schedule

FOLDER = HOME / "conf" / "potential"
NAME = re.compile(r"\w[\w.-]*")  # names become file names


@dataclass
class PotentialSettings:
    """The keys that the studies read. Every other key of the file is in `arguments`, and goes to the class."""

    name: str
    arguments: dict[str, Any]
    deep_rate: float = 0.02
    linear_rates: dict[int, Schedule] = field(default_factory=dict)
    published_accuracy: float | None = None

    def __post_init__(self) -> None:
        require(bool(NAME.fullmatch(self.name)), "potential.name", self.name, "letters, digits, _ . or -")
        self.build()

    @classmethod
    def read(cls, node: Mapping[str, Any]) -> "PotentialSettings":
        own = {key: value for key, value in node.items() if key in cls.__dataclass_fields__}
        arguments = {key: value for key, value in node.items() if key not in own}
        # potential.q=4 and potential.q=4.0 are one setting.
        if type(arguments.get("q")) is int:
            arguments["q"] = float(arguments["q"])
        merged = OmegaConf.merge(OmegaConf.structured(cls), own, {"arguments": arguments})
        return cast(PotentialSettings, OmegaConf.to_object(merged))

    def plain(self) -> Record:
        """As jobs and results hold it."""
        plain = {"name": self.name, **self.arguments}
        if not (target := self.arguments.get("_target_", "mirrorlab.")).startswith("mirrorlab."):
            # So that DVC reruns, and a checkpoint is not resumed, after a user's class is edited.
            plain["source_hash"] = file_digest(target, "the potential")
        return plain

    def build(self) -> Potential:
        return build({"name": self.name, **self.arguments})

    def rename_if_changed(self) -> None:
        """With potential.q=4, l2 is no longer l2."""
        file = FOLDER / f"{self.name}.yaml"
        if (
            file.exists()
            and "q" in self.arguments
            and self.arguments["q"] != OmegaConf.select(OmegaConf.load(file), "q")
        ):
            self.name = f"q{self.arguments['q']:g}"


def build(plain: Record) -> Potential:
    """This imports the class that `_target_` names, so never call it on a result or a checkpoint."""
    arguments = {key: value for key, value in plain.items() if key not in ("name", "published_accuracy", "source_hash")}
    target = arguments.pop("_target_", "mirrorlab.PNorm")
    kind = imported(str(target), "the potential")
    require(isinstance(kind, type) and issubclass(kind, Potential), "potential._target_", target, "a Potential")
    try:
        return kind(**arguments)
    except InputError as error:
        raise InputError(f"potential.{error}") from error
    except (TypeError, ValueError) as error:
        given = " ".join(f"potential.{key}={value}" for key, value in arguments.items())
        raise InputError(f"{kind.__name__} can't take {given}: {error}") from error


def compose_potential(name: str, overrides: Sequence[str] = ()) -> PotentialSettings:
    """One potential without the rest of the config. `overrides` are such as potential.q=4."""
    # A user's own files may lie in the current folder. As with Hydra's --config-dir, they replace none of ours.
    files = {path.stem: path for folder in (Path("conf/potential"), FOLDER) for path in folder.glob("*.yaml")}
    if name not in files:
        raise InputError(f"unknown potential {name!r}: choose from {', '.join(sorted(files))}")
    try:
        file = OmegaConf.create({"potential": OmegaConf.load(files[name])})
        for override in overrides:
            if (key := override.partition("=")[0]).removeprefix("potential.").partition(".")[0] not in file.potential:
                raise InputError(f"unknown key {key!r}")
        node = OmegaConf.to_container(OmegaConf.merge(file, OmegaConf.from_dotlist(list(overrides))).potential)
        settings = PotentialSettings.read(cast(Record, node))
    except (YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"can't read potential={name} {' '.join(overrides)}: {str(error).splitlines()[0]}") from error
    settings.rename_if_changed()
    return settings
