"""The one way in which every entry point composes its settings with Hydra, and validates them."""

import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import hydra
import torch
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mirrorlab.app.config.settings import DATA_NAMES, Settings
from mirrorlab.app.config.studies import with_study_files
from mirrorlab.app.paths import CONF, HOME, study_names
from mirrorlab.app.potentials import class_file
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import InputError, validated
from mirrorlab.own_code import CLASS_PATH

OmegaConf.register_new_resolver("divide", operator.truediv, replace=True)  # for a rate in a study of your own
OmegaConf.register_new_resolver("data_named", lambda title: DATA_NAMES.get(title, title), replace=True)
# A resolver, so that a job which is sent to a cluster looks at its own node, and not at the login node.
OmegaConf.register_new_resolver("study_here", lambda: "paper" if torch.cuda.is_available() else "quick", replace=True)


def compose(overrides: Sequence[str]) -> Settings:
    with config_errors():
        register(overrides)
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return checked(hydra.compose("config", list(overrides)))


def checked(config: DictConfig) -> Settings:
    return validated(Settings, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def register(overrides: Sequence[str]) -> None:
    """Give Hydra the parts of conf/config.yaml's defaults list that are not files in conf/."""
    _refuse_lists(overrides)
    params = _without_nulls(OmegaConf.to_container(OmegaConf.load(HOME / "params.yaml")))
    for key, example in (("potential", "[l1, linf]"), ("optimizer", "[adam]")):
        if key in params:
            raise InputError(f"params.yaml chooses with {key}s: {example}. Their settings are in conf/{key}/")
    studies = params.get("studies", study_names())
    params["studies"] = with_study_files({name: {} for name in studies} if isinstance(studies, list) else studies)
    # The study and the data become their groups' defaults, so that the command line still wins.
    study, data = str(params.pop("study", "auto")), params.pop("data", {})
    params["data"] = data if isinstance(data, dict) else {"name": data}

    store = ConfigStore.instance()
    store.store("from_params", {"name": params["data"].pop("name", "${data_named:${study.images}}")}, group="data")
    store.store("from_params", {"defaults": [study]}, group="study")
    store.store("auto", {"defaults": [{"/study@_global_": "${study_here:}"}]}, group="study")
    store.store("schema", _defaults())
    store.store("params", params)
    # A class has no file to list its keys, and Hydra overrides only keys that exist.
    keys = {found[1]: None for word in overrides if (found := re.match(r"potential\.(\w+)=", word))}
    for path in CLASS_PATH.findall(" ".join(word for word in overrides if word.startswith("potential="))):
        store.store(path, keys | class_file(path), group="potential")


def _defaults() -> dict[str, Any]:
    """Every key of `Settings` with its default, because Hydra overrides only keys that exist."""
    values = Settings.model_construct().model_dump()
    return (
        dict.fromkeys(Settings.model_fields, "???")
        | values
        | {"train": asdict(Recipe(lr=1, epochs=1)) | {"lr": None, "epochs": "???"}}
    )


def _without_nulls(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    return {key: _without_nulls(value) for key, value in node.items() if value is not None}


def _refuse_lists(overrides: Sequence[str]) -> None:
    """Hydra would merge the files of potential=[l1,l2] into one."""
    for override in overrides:
        if found := re.match(r"\+*(potential|study|data|optimizer)=\[", override):
            raise InputError(f"{found[1]} takes one name. For several, sweep with -m and name,name")


@contextmanager
def config_errors() -> Iterator[None]:
    """Reword what Hydra, OmegaConf and YAML raise as short messages."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        choices = ", ".join(sorted([file.stem for file in (CONF / group).glob("*.yaml")] or error.options or []))
        choices += ", or module.Class" * (group == "potential")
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
