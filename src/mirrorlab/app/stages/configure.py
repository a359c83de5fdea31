"""Compose the settings once, and write each later stage the values that it reads and no others.

DVC then reruns a stage exactly when one of its resolved values changes, wherever that value came from. Among those
values are hashes of a user's own potential and model.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from mirrorlab.app.config import compose
from mirrorlab.app.config.settings import Settings
from mirrorlab.app.config.studies import require_known, study_job
from mirrorlab.app.paths import HOME, PipelinePaths
from mirrorlab.app.stages import Chosen
from mirrorlab.app.stages.generate import SyntheticJob
from mirrorlab.app.stages.studies import StudiesJob
from mirrorlab.app.stages.watch import study_code_hash
from mirrorlab.deep.datasets import DataSettings
from mirrorlab.deep.hardware import Hardware
from mirrorlab.errors import InputError, require
from mirrorlab.files import write_model, write_text
from mirrorlab.own_code import short_hash
from mirrorlab.studies.linear_sweep import DecayingRate, SweepJob
from mirrorlab.studies.networks.results import NetworkStudy, StudiedPotential

# For a potential with no rates of its own. At unit curvature, it is stable for every default size.
_UNTUNED = DecayingRate(0.0005)
_FOR_SMD_ALONE = re.compile(r"\+*train\.(lr|momentum|nesterov|scaled)=")
# Seconds for an epoch of CIFAR-10 on an H100, by batch size. docs/benchmarks.md has the method.
_EPOCH_SECONDS = {128: 1.003, 512: 0.679}


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    chosen: Chosen
    configs: dict[str, object]  # by the name of their file in results/config/

    def write(self, paths: PipelinePaths) -> None:
        for name, config in self.configs.items():
            write_model(paths.config(name), config)


def run(paths: PipelinePaths) -> None:
    _restore_data_keys(HOME / "params.yaml")
    pipeline = resolve([], "dvc exp run -S study={}")
    if pipeline.settings.data.name == "folder":
        raise InputError("DVC does not track a folder of pictures: use mirrorlab reproduce data=folder")
    pipeline.write(paths)


def _restore_data_keys(params: Path) -> None:
    """`dvc exp run -S data=mnist` puts the name in place of all the keys under `data`, which later options need."""
    others = "".join(f"\n  {field.name}: null" for field in fields(DataSettings) if field.name != "name")
    text, found = re.subn(r"(?m)^data: +(\w+)", rf"data:\n  name: \1{others}", params.read_text(encoding="utf-8"))
    if found:
        write_text(params, text)


def resolve(overrides: Sequence[str], command: str) -> Pipeline:
    """Check the settings, say what will run, and make every stage's config. `command` has a {} for a study's name."""
    for override in overrides:
        if override.lstrip("+").startswith(("potential=", "potential.")):
            raise InputError(f"{override} is for one run. Choose the potentials with potentials=[l1,linf]")
        if override.lstrip("+").startswith("optimizer="):
            raise InputError(f"{override} is for one run. Choose the optimizers with optimizers=[adam]")
    overrides, only = _without_choice_of_studies(overrides)
    base = compose(overrides)
    require_known(only or (), base.studies)
    require("smd" not in base.optimizers, "optimizers", base.optimizers, "others than smd, which the potentials use")
    print(base.announcement(command), flush=True)
    if base.data.name == "cifar10" and Hardware.choose(base.device).is_cuda:
        print(expected_time(base), flush=True)

    chosen = Chosen(base.potentials, base.optimizers, [name for name in base.studies if only is None or name in only])
    each = {name: compose([*overrides, f"potential={name}"]) for name in base.potentials}
    studies = {name: study_job(name, base.studies[name], base.seed) for name in chosen.studies}
    fingerprints = {
        name: short_hash(job.model_dump_json().encode(), study_code_hash(name).encode())
        for name, job in studies.items()
    }
    configs: dict[str, object] = {
        "chosen": chosen,
        "prepare": base.data,
        "generate": SyntheticJob(base.synthetic, base.seed),
        "studies": StudiesJob(fingerprints),
        **{f"study-{name}": job for name, job in studies.items()},
        "study": network_study(each),
        "pacing": base.pacing,
    }
    for name, settings in each.items():
        require(settings.potential.name == name, f"the name in {name}.yaml", settings.potential.name, repr(name))
        configs[f"linear-{name}"] = _sweep_job(settings)
        configs[f"train-{name}"] = settings.network_job(settings.seeds)
    shared = [override for override in overrides if not _FOR_SMD_ALONE.match(override)]
    for name in base.optimizers:
        configs[f"train-{name}"] = compose([*shared, f"optimizer={name}"]).network_job(base.seeds)
    return Pipeline(base, chosen, configs)


def expected_time(settings: Settings) -> str:
    """How long a GPU needs for the pipeline's networks on CIFAR-10, as far as measurements tell."""
    recipe, networks = settings.train, (len(settings.potentials) + len(settings.optimizers)) * settings.repeats
    pace = _EPOCH_SECONDS[min(_EPOCH_SECONDS, key=lambda size: abs(size - recipe.batch_size))]
    epochs = min(recipe.epochs, (recipe.max_steps * recipe.batch_size / 50_000) or recipe.epochs)
    minutes = networks * epochs * pace / 60
    total = f"{minutes / 60:.0f} hours" if minutes >= 120 else f"{minutes:.0f} minutes"
    if recipe.schedule == "constant":
        length = f"at most {total}: a run stops once it fits, and how many of its {epochs:,.0f} epochs that takes"
        length += " has not been measured"
    else:
        length = f"about {total}, at {epochs:,.0f} epochs each"
    return (
        f"Expected time for {networks} networks from scratch: {length}. That is at the {pace:.1f} s an epoch that the "
        "full-width ResNet-18 takes on an H100, plus up to 40 s of compiling for each stage. "
        "Ctrl-C saves, and the same command resumes."
    )


def _without_choice_of_studies(overrides: Sequence[str]) -> tuple[list[str], list[str] | None]:
    """studies=[a,b] keeps only those. Hydra would merge it with the rest."""
    choices = [override.partition("=")[2] for override in overrides if override.startswith("studies=")]
    rest = [override for override in overrides if not override.startswith("studies=")]
    return rest, re.findall(r"\w+", choices[-1]) if choices else None


def network_study(each: Mapping[str, Settings]) -> NetworkStudy:
    """What the report needs to know about the networks, from the settings of each potential."""
    base = next(iter(each.values()))  # the potentials share all but their own file
    potentials = {
        name: StudiedPotential(
            **dict(settings.potential.config()), published_accuracy=settings.potential.published_accuracy
        )
        for name, settings in each.items()
    }
    return NetworkStudy(
        study=base.study.name, images=base.data.title, model=base.model, seeds=base.seeds, potentials=potentials
    )


def _sweep_job(settings: Settings) -> SweepJob:
    potential, samples = settings.potential, settings.synthetic.samples
    rates = potential.linear_rates or dict.fromkeys(samples, _UNTUNED)
    if missing := [n for n in samples if n not in rates]:
        raise InputError(f"conf/potential/{potential.name}.yaml has no linear_rates for {missing} samples")
    return SweepJob(
        potential=potential.config(),
        schedules=[rates[n] for n in samples],
        synthetic=settings.synthetic,
        linear=settings.linear,
        seed=settings.seed,
    )
