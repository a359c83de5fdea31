"""Compose the settings once, and write each later stage the values that it reads and no others.

DVC then reruns a stage exactly when one of its resolved values changes, wherever that value came from.
"""

from collections.abc import Sequence
from dataclasses import asdict

from mirrorlab.app.config import Settings, announcement, compose
from mirrorlab.app.paths import Layout
from mirrorlab.app.study_config import study_job
from mirrorlab.errors import InputError, require
from mirrorlab.files import Record, write_json
from mirrorlab.studies.linear_sweep import Schedule

# For a potential with no rates of its own. At unit curvature, it is stable for every default size.
_UNTUNED = Schedule(0.0005)


def run(layout: Layout) -> None:
    write(layout, resolve([], "dvc exp run -S study={}"))


def write(layout: Layout, configs: dict[str, Record]) -> None:
    for name, config in configs.items():
        # DVC needs the folder of the other studies to exist, even when none is chosen.
        write_json(layout.results / "studies" / "chosen.json" if name == "others" else layout.config(name), config)


def resolve(overrides: Sequence[str], command: str) -> dict[str, Record]:
    for override in overrides:
        if override.lstrip("+").startswith(("potential=", "potential.")):
            raise InputError(f"{override} is for one run. Choose the potentials with potentials=[l1,linf]")
    base = compose(overrides)
    print(announcement(base, command), flush=True)
    each = {name: compose([*overrides, f"potential={name}"]) for name in base.potentials}
    configs = {
        "study": describe_study(each),
        "pacing": base.pacing(),
        "generate": {"synthetic": asdict(base.synthetic), "seed": base.seed},
        "prepare": asdict(base.data),
        "others": {"studies": list(base.studies), "optimizers": base.optimizers},
    }
    for name, values in base.studies.items():
        configs[f"study-{name}"] = study_job(name, values, base.seed)
    for name in base.optimizers:
        configs[f"rival-{name}"] = compose([*overrides, f"optimizer={name}"]).network_job(base.seeds)
    for name, settings in each.items():
        require(settings.potential.name == name, f"the name in {name}.yaml", settings.potential.name, repr(name))
        configs[f"linear-{name}"] = _linear_job(settings)
        configs[f"train-{name}"] = settings.network_job(settings.seeds)
    return configs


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
