"""From the files in conf/studies/ to the jobs that run them."""

from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from typing import Annotated, Any

from omegaconf import OmegaConf
from pydantic import BaseModel, ConfigDict, Field, with_config

from mirrorlab.app.paths import CHECKOUT, STUDIES, study_names
from mirrorlab.app.potentials import compose_potential
from mirrorlab.errors import InputError, require, validated
from mirrorlab.findings import StudyJob


class _StudyFile(BaseModel, extra="allow"):
    """The keys that every study has. The others are the study's own `Settings`."""

    potentials: list[str] = []
    repeats: Annotated[int, Field(strict=True, ge=1, le=1000)] = 1


def require_known(studies: Iterable[str], known: Collection[str]) -> None:
    if unknown := sorted(set(studies) - set(known)):
        advice = "" if CHECKOUT else ". To add your own, install the clone with `pip install -e .`"
        raise InputError(f"unknown study {unknown[0]!r}: choose from {', '.join(known)}{advice}")


def with_study_files(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Each study that params.yaml names, with the values of its file under those that params.yaml gives."""
    require(isinstance(chosen, dict), "studies", chosen, "names, each with {} or the values to change")
    require_known(chosen, study_names())
    files = {name: OmegaConf.merge(OmegaConf.load(STUDIES / f"{name}.yaml"), own) for name, own in chosen.items()}
    return {name: OmegaConf.to_container(values) for name, values in files.items()}


def study_job(name: str, values: Mapping[str, Any], seed: int) -> StudyJob[Any]:
    """Validate a study's config. Its seeds count up from `seed`."""
    where = f"studies.{name}"
    file = validated(_StudyFile, values, where)
    defaults = {"seed": 0, **with_study_files({name: {}})[name]}
    strictly = with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
    return StudyJob(
        name=name,
        settings=validated(strictly(import_module(f"mirrorlab.studies.{name}").Settings), file.model_extra, where),
        potentials={potential: compose_potential(potential).config() for potential in file.potentials},
        seeds=list(range(seed, seed + file.repeats)),
        changes=[f"{key}={value}" for key, value in {"seed": seed, **values}.items() if value != defaults.get(key)],
    )
