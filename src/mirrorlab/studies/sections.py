"""Finds a study's section of the report by the study's name."""

from importlib import import_module
from importlib.util import find_spec

from pydantic import validate_call

from mirrorlab.findings import AnyStudyResult
from mirrorlab.report.cells import Cell, Number
from mirrorlab.report.parts import Section, Table


def study_section(result: AnyStudyResult) -> Section:
    """What studies/NAME/section.py makes of the result. A study with no such file gets a table of its runs."""
    study = import_module(f"mirrorlab.studies.{result.config.name}")
    if hasattr(study, "__path__") and find_spec(module := f"{study.__name__}.section"):
        # `section` gets the result as the type that it is annotated with, and as plain JSON if it has none.
        section: Section = validate_call(import_module(module).section)(result.model_dump(mode="json"))
    else:
        section = _table_of_runs(result)
    return section._replace(changes=result.config.changes)


def _table_of_runs(result: AnyStudyResult) -> Section:
    name, keys = result.config.name, list(dict.fromkeys(key for run in result.runs for key in run.metrics))
    rows: list[list[Cell]] = [
        [run.name, run.status, *(Number(run.metrics.get(key), ".4g") for key in keys)] for run in result.runs
    ]
    return Section(name, "", [Table(name, ["Run", "Outcome", *keys], rows, "The runs of this study.")])
