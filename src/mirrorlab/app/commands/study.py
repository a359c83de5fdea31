"""`mirrorlab study`: one study and its report, apart from the pipeline."""

import argparse
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from mirrorlab.app.paths import CHECKOUT, HOME, RUNS, new_folder, study_names
from mirrorlab.errors import InputError, require


def study(arguments: list[str]) -> None:
    names = study_names()
    parser = argparse.ArgumentParser(prog="mirrorlab study", description="Run one study and write its report.")
    parser.add_argument("name", metavar="NAME", help=", ".join(names))
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="seed, or a key of conf/studies/NAME.yaml, such as repeats=20"
    )
    parser.add_argument("--redraw", type=Path, metavar="FOLDER", help="only write the report of that run again")
    given = parser.parse_args(arguments)
    name, overrides = given.name, [word.removeprefix(f"studies.{given.name}.") for word in given.overrides]
    if name not in names:
        advice = "" if CHECKOUT else ". To add your own, install the clone with `pip install -e .`"
        raise InputError(f"unknown study {name!r}: choose from {', '.join(names)}{advice}")
    if given.redraw and overrides:
        raise InputError(f"--redraw runs nothing, so it can't change {overrides[0]}")
    _report(name, given.redraw or _run(name, overrides))


def _run(name: str, overrides: list[str]) -> Path:
    # Imported once the arguments are known to be good, because they take seconds.
    from mirrorlab.app.config import config_errors
    from mirrorlab.app.config.studies import study_job, with_study_files
    from mirrorlab.app.stages.study import run_job

    for override in overrides:
        require("=" in override, "a setting", override, "key=value")
        if override.startswith(("potential=", "potential.")):
            raise InputError(f"a study takes potentials=[l1,l2], each a file in conf/potential/, and not {override}")
    with config_errors():
        params = OmegaConf.load(HOME / "params.yaml")
        changed = params.studies.get(name) if isinstance(params.studies, DictConfig) else None
        own = OmegaConf.merge({"seed": params.seed}, changed or {}, OmegaConf.from_dotlist(overrides))
        values = with_study_files({name: OmegaConf.to_container(own)})[name]
    seed = values.pop("seed")
    require(type(seed) is int and 0 <= seed < 2**31, "seed", seed, "from 0 to 2147483647")
    job = study_job(name, values, seed)

    folder = new_folder(RUNS, name)
    run_job(job, folder / f"{name}.json")
    return folder


def _report(name: str, folder: Path) -> None:
    from mirrorlab.files import read_model
    from mirrorlab.findings import AnyStudyResult
    from mirrorlab.report.claims import claims_sections
    from mirrorlab.report.page import write_page
    from mirrorlab.studies.sections import study_section

    result = read_model(folder / f"{name}.json", AnyStudyResult)
    job = result.config
    settings = ", ".join(f"{key}={value}" for key, value in job.settings.items())
    intro = f"Seeds {job.seeds[0]} to {job.seeds[-1]}. Code: {result.code_version}. Settings: {settings}."
    write_page(folder / "report.html", name, intro, [study_section(result), *claims_sections({name: result.claims})])
    print(f"Report: {folder / 'report.html'}")
