"""The `mirrorlab` command."""

import argparse
import sys
from importlib.metadata import version
from pathlib import Path

from mirrorlab.app.exits import short_errors
from mirrorlab.app.paths import Layout, new_folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="mirrorlab", description="Mirror descent and implicit regularization.")
    parser.add_argument("--version", action="version", version=version("mirrorlab"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("train", add_help=False, help="train ResNet-18, as in: mirrorlab train potential=linf")
    whole = commands.add_parser("reproduce", help="run every study and write the report")
    whole.add_argument("overrides", nargs="*", metavar="key=value", help="such as study=paper data.root=/data")

    if sys.argv[1:2] == ["train"]:
        from mirrorlab.app import train

        del sys.argv[1]  # Hydra reads the rest
        train.main()
    else:
        overrides = parser.parse_args().overrides
        with short_errors():
            reproduce(overrides)


def reproduce(overrides: list[str]) -> None:
    """The stages of dvc.yaml, in one process and without DVC."""
    from mirrorlab.app.stages import configure, distances, generate, linear, prepare, report, train

    configs = configure.resolve(overrides, "mirrorlab reproduce study={}")
    study = configs["study"]
    images = prepare.load_images(study["images"], configs["prepare"]["root"])  # bad data must leave nothing behind
    taken = any(Path(name).exists() for name in ("data", "results", "dvc.yaml"))
    layout = Layout(new_folder(Path("runs"), f"{study['study']}-all") if taken else Path())
    configure.write(layout, configs)
    images.save(layout.images)
    generate.run(layout)
    for stage in (linear, train):
        for potential in study["potentials"]:
            stage.run(layout, potential)
    distances.run(layout)
    report.run(layout)
