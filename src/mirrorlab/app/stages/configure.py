"""Compose the settings once, and write each later stage the values that it reads and no others.

DVC then reruns a stage exactly when one of its resolved values changes, wherever that value came from.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict

from mirrorlab.app.config import Settings, announcement, compose
from mirrorlab.app.config.studies import study_job
from mirrorlab.app.paths import Layout
from mirrorlab.errors import InputError, require
from mirrorlab.files import Record, write_json
from mirrorlab.studies.linear_sweep import Schedule

# For a potential with no rates of its own. At unit curvature, it is stable for every default size.
_UNTUNED = Schedule(0.0005)
_FOR_SMD_ALONE = re.compile(r"\+*train\.(lr|momentum|nesterov|scaled)=")


def run(layout: Layout) -> None:
    configs = resolve([], "dvc exp run -S study={}")
    if configs["prepare"]["name"] == "folder":
        raise InputError("DVC would not notice changes to a folder of pictures: use mirrorlab reproduce data=folder")
    write(layout, configs)


def write(layout: Layout, configs: dict[str, Record]) -> None:
    for name, config in configs.items():
        write_json(layout.chosen_studies if name == "others" else layout.config(name), config)


def resolve(overrides: Sequence[str], command: str) -> dict[str, Record]:
    for override in overrides:
        if override.lstrip("+").startswith(("potential=", "potential.")):
            raise InputError(f"{override} is for one run. Choose the potentials with potentials=[l1,linf]")
        if override.lstrip("+").startswith("optimizer="):
            raise InputError(f"{override} is for one run. Choose the optimizers with optimizers=[adam]")
    overrides, only = _without_choice_of_studies(overrides)
    base = compose(overrides)
    if unknown := sorted({*(only or ())} - base.studies.keys()):
        raise InputError(f"unknown study {unknown[0]!r}: params.yaml has {', '.join(base.studies)}")
    studies = {name: values for name, values in base.studies.items() if only is None or name in only}
    print(announcement(base, command), flush=True)
    each = {name: compose([*overrides, f"potential={name}"]) for name in base.potentials}
    configs = {
        "study": describe_study(each),
        "pacing": base.pacing(),
        "generate": {"synthetic": asdict(base.synthetic), "seed": base.seed},
        "prepare": asdict(base.data),
        "others": {"studies": list(studies), "optimizers": base.optimizers},
    }
    for name, values in studies.items():
        configs[f"study-{name}"] = study_job(name, values, base.seed).model_dump(mode="json")
    shared = [override for override in overrides if not _FOR_SMD_ALONE.match(override)]
    for name in base.optimizers:
        require(name != "smd", "optimizers", base.optimizers, "others than smd, which the potentials use")
        configs[f"rival-{name}"] = compose([*shared, f"optimizer={name}"]).network_job(base.seeds)
    for name, settings in each.items():
        require(settings.potential.name == name, f"the name in {name}.yaml", settings.potential.name, repr(name))
        configs[f"linear-{name}"] = _linear_job(settings)
        configs[f"train-{name}"] = settings.network_job(settings.seeds)
    return configs


def _without_choice_of_studies(overrides: Sequence[str]) -> tuple[list[str], list[str] | None]:
    """studies=[a,b] keeps only those. Hydra would merge it with the rest."""
    choices = [override.partition("=")[2] for override in overrides if override.startswith("studies=")]
    rest = [override for override in overrides if not override.startswith("studies=")]
    return rest, re.findall(r"\w+", choices[-1]) if choices else None


def describe_study(each: dict[str, Settings]) -> Record:
    base = next(iter(each.values()))  # the potentials share all but their own file
    potentials = {
        name: {**settings.potential.plain(), "published_accuracy": settings.potential.published_accuracy}
        for name, settings in each.items()
    }
    return {
        "study": base.study.name,
        "images": base.study.images,
        "model": base.model,
        "seeds": base.seeds,
        "potentials": potentials,
    }


def _linear_job(settings: Settings) -> Record:
    potential, samples = settings.potential, settings.synthetic.samples
    rates = potential.linear_rates or dict.fromkeys(samples, _UNTUNED)
    if missing := [n for n in samples if n not in rates]:
        raise InputError(f"conf/potential/{potential.name}.yaml has no linear_rates for {missing} samples")
    return {
        "potential": potential.plain(),
        "schedules": [asdict(rates[n]) for n in samples],
        "synthetic": asdict(settings.synthetic),
        "linear": asdict(settings.linear),
        "seed": settings.seed,
    }
