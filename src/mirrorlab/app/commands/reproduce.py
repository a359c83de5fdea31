"""`mirrorlab reproduce`: the stages of dvc.yaml, in one process and without DVC."""

import argparse
import hashlib
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from mirrorlab.app.paths import Layout, checkpoints, new_folder
from mirrorlab.errors import InputError


def reproduce(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="mirrorlab reproduce", description="Run every study and write the report.")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as study=paper data.root=/data")
    overrides = parser.parse_args(arguments).overrides

    from mirrorlab.app.stages import configure, distances, generate, linear, report, rival, study, train
    from mirrorlab.deep.datasets import DataSettings, load_images

    configs = configure.resolve(overrides, "mirrorlab reproduce study={}")
    chosen = configs["study"]
    images = load_images(DataSettings(**configs["prepare"]))  # bad data must leave nothing behind
    kept = checkpoints("reproduce") / hashlib.sha256(repr(overrides).encode()).hexdigest()[:16]
    layout = Layout(_root(kept / "root.json", configs), kept)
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
    shutil.rmtree(kept, ignore_errors=True)


def _root(note: Path, configs: dict[str, Any]) -> Path:
    """The folder that this command left unfinished, or else one that holds no other results."""
    from mirrorlab.files import read_json, write_json

    with suppress(InputError):
        earlier = Layout(Path(read_json(note)["root"]))
        same = all(read_json(earlier.config(name)) == configs[name] for name in configs.keys() - {"others"})
        if same and not (earlier.results / "report.html").exists():
            return earlier.root
    taken = any(Path(name).exists() for name in ("data", "results", "dvc.yaml"))
    root = new_folder(Path("runs"), f"{configs['study']['study']}-all") if taken else Path()
    write_json(note, {"root": str(root)})
    return root
