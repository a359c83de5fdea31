"""`mirrorlab reproduce`: the stages of dvc.yaml, in one process and without DVC."""

import argparse
from pathlib import Path

from mirrorlab.app.paths import Layout, new_folder


def reproduce(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="mirrorlab reproduce", description="Run every study and write the report.")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as study=paper data.root=/data")
    overrides = parser.parse_args(arguments).overrides

    from mirrorlab.app.stages import configure, distances, generate, linear, prepare, report, rival, study, train

    configs = configure.resolve(overrides, "mirrorlab reproduce study={}")
    chosen = configs["study"]
    images = prepare.load_images(chosen["images"], configs["prepare"]["root"])  # bad data must leave nothing behind
    taken = any(Path(name).exists() for name in ("data", "results", "dvc.yaml"))
    layout = Layout(new_folder(Path("runs"), f"{chosen['study']}-all") if taken else Path())
    configure.write(layout, configs)
    images.save(layout.images)
    generate.run(layout)
    potentials, others = chosen["potentials"], configs["others"]
    for stage, names in (
        (linear, potentials),
        (study, others["studies"]),
        (train, potentials),
        (rival, others["optimizers"]),
    ):
        for name in names:
            stage.run(layout, name)
    distances.run(layout)
    report.run(layout)
