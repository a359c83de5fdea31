"""The stages of dvc.yaml, one to a file. Each imports only what it needs, which keeps its DVC deps narrow."""

import argparse
from importlib import import_module

from mirrorlab.app.exits import short_errors
from mirrorlab.app.paths import Layout
from mirrorlab.app.startup import quick_imports


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m src.stage", description="One stage of `dvc repro`.")
    stages = parser.add_subparsers(dest="stage", required=True)
    for name in ("configure", "generate", "prepare", "distances", "report"):
        stages.add_parser(name)
    for name in ("linear", "study", "train", "rival"):
        stages.add_parser(name).add_argument("name")
    stage, *arguments = vars(parser.parse_args()).values()
    with short_errors():
        with quick_imports():
            module = import_module(f"{__name__}.{stage}")
        module.run(Layout(), *arguments)
