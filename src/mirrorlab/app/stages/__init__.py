"""The stages that dvc.yaml lists, one to a module. Each imports only what it needs, which keeps its DVC deps narrow.

A stage is the function `run(layout)` of its module, or `run(layout, name)` if dvc.yaml repeats it with `foreach`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module

import yaml

from mirrorlab.app.paths import HOME, Layout
from mirrorlab.app.process import quick_imports, short_errors


@dataclass(frozen=True)
class Chosen:
    """The names that the pipeline goes through, under their keys in params.yaml."""

    potentials: list[str]
    optimizers: list[str]
    studies: list[str]


def listed_stages() -> dict[str, str | None]:
    """The stages of dvc.yaml in order, each with the key of params.yaml over which it is repeated, if any."""
    stages = yaml.safe_load((HOME / "dvc.yaml").read_bytes())["stages"]
    return {name: stage.get("foreach", "").strip("${}") or None for name, stage in stages.items()}


def stages_after_configure(chosen: Chosen) -> Iterator[tuple[str, ...]]:
    """The arguments of each `python -m src.stage` that `dvc repro` would run."""
    for stage, key in listed_stages().items():
        if key:
            yield from ((stage, name) for name in getattr(chosen, key))
        elif stage != "configure":
            yield (stage,)


def run_stage(layout: Layout, stage: str, *arguments: str) -> None:
    with quick_imports():
        module = import_module(f"{__name__}.{stage}")
    module.run(layout, *arguments)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m src.stage", description="One stage of `dvc repro`.")
    stages = parser.add_subparsers(dest="stage", required=True)
    for name, key in listed_stages().items():
        stage = stages.add_parser(name)
        if key:
            stage.add_argument("name", help=f"one of the {key} in params.yaml")
    with short_errors():
        run_stage(Layout(), *vars(parser.parse_args()).values())
