"""`mirrorlab study`: one study and its report, apart from the pipeline."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from mirrorlab.app.config import config_errors
from mirrorlab.app.config.studies import require_known, study_job, with_study_files
from mirrorlab.app.paths import HOME, RUNS, new_folder, study_names
from mirrorlab.errors import InputError, require
from mirrorlab.files import read_model
from mirrorlab.findings import AnyStudyResult
from mirrorlab.report.claims import claims_sections
from mirrorlab.report.page import write_page
from mirrorlab.studies.sections import study_section


def study(name: str, overrides: list[str], redraw: Path | None) -> None:
    require_known([name], study_names())
    overrides = [word.removeprefix(f"studies.{name}.") for word in overrides]
    if redraw and overrides:
        raise InputError(f"--redraw runs nothing, so it can't change {overrides[0]}")
    _report(name, redraw or _run(name, overrides))


def _run(name: str, overrides: list[str]) -> Path:
    from mirrorlab.app.stages.study import run_job  # here, because --redraw need not wait for MLflow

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
    result = read_model(folder / f"{name}.json", AnyStudyResult)
    job = result.config
    settings = ", ".join(f"{key}={value}" for key, value in job.settings.items())
    intro = f"Seeds {job.seeds[0]} to {job.seeds[-1]}. Code: {result.code_version}. Settings: {settings}."
    write_page(folder / "report.html", name, intro, [study_section(result), *claims_sections({name: result.claims})])
    print(f"Report: {folder / 'report.html'}")
