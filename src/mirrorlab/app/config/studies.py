"""From the files in conf/studies/ to the jobs that run them."""

from dataclasses import asdict
from importlib import import_module
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mirrorlab.app.config.potentials import compose_potential
from mirrorlab.app.paths import STUDIES, study_names
from mirrorlab.errors import InputError, require
from mirrorlab.files import Record


def with_study_files(chosen: Record) -> Record:
    """Each study that params.yaml names, with the values of its file under those that params.yaml gives."""
    require(isinstance(chosen, dict), "studies", chosen, "names, each with {} or the values to change")
    if unknown := sorted(chosen.keys() - study_names()):
        raise InputError(f"unknown study {unknown[0]!r} under studies: choose from {', '.join(study_names())}")
    files = {name: OmegaConf.merge(OmegaConf.load(STUDIES / f"{name}.yaml"), own) for name, own in chosen.items()}
    return {name: OmegaConf.to_container(values) for name, values in files.items()}


def study_job(name: str, values: Record, seed: int) -> Record:
    """All that decides a study's result, checked and as plain data."""
    own = dict(values)
    potentials, repeats = own.pop("potentials", []), own.pop("repeats", 1)
    require(type(repeats) is int and 1 <= repeats <= 1000, f"studies.{name}.repeats", repeats, "from 1 to 1000")
    named = isinstance(potentials, list) and all(isinstance(potential, str) for potential in potentials)
    require(named, f"studies.{name}.potentials", potentials, "a list such as [l1,l2]")
    schema = OmegaConf.structured(import_module(f"mirrorlab.studies.{name}").Settings)
    try:
        settings: Any = OmegaConf.to_object(OmegaConf.merge(schema, own))
    except OmegaConfBaseException as error:
        raise InputError(f"studies.{name}.{error.full_key}: {str(error).splitlines()[0]}") from error
    return {
        "name": name,
        "settings": asdict(settings),
        "potentials": {potential: compose_potential(potential).plain() for potential in potentials},
        "seeds": list(range(seed, seed + repeats)),
    }
