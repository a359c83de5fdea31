"""The stages that dvc.yaml lists, a module for each. A module imports only what it needs, so its DVC deps are few.

A stage is the function `run(paths)` of its module, or `run(paths, name)` if dvc.yaml repeats it with `foreach`.
"""

import argparse
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module

from mirrorlab.app.paths import HOME, PipelinePaths
from mirrorlab.app.process import quick_imports, short_errors


@dataclass(frozen=True)
class Chosen:
    """The names that the pipeline goes through, under their keys in params.yaml."""

    potentials: list[str]
    optimizers: list[str]
    studies: list[str]


def stages_after_configure(chosen: Chosen) -> Iterator[tuple[str, ...]]:
    """The arguments of each `python -m src.stage` that `dvc repro` would run."""
    import yaml  # here, so that `watch` starts quickly

    for name, stage in yaml.safe_load((HOME / "dvc.yaml").read_bytes())["stages"].items():
        if "foreach" in stage:
            module = stage["do"]["cmd"].split()[-2]
            yield from ((module, item) for item in getattr(chosen, stage["foreach"].strip("${}")))
        elif name not in ("watch", "configure"):
            yield (name,)


def run_stage(paths: PipelinePaths, stage: str, *arguments: str) -> None:
    with quick_imports():
        module = import_module(f"{__name__}.{stage}")
    module.run(paths, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m src.stage", description="One stage of `dvc repro`.")
    parser.add_argument("stage", choices=[module.name for module in pkgutil.iter_modules(__path__)])
    parser.add_argument("name", nargs="*", help="the potential or optimizer, for a stage that dvc.yaml repeats")
    given = parser.parse_args()
    with short_errors():
        run_stage(PipelinePaths(), given.stage, *given.name)
