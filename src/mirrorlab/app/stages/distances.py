"""Measure the Bregman distances of every network that fits its training set."""

from dataclasses import replace
from pathlib import Path

from mirrorlab.app.config.potentials import build
from mirrorlab.app.paths import Layout
from mirrorlab.deep.weights import read_weights
from mirrorlab.files import Record, read_json, write_json
from mirrorlab.outcome import FITTED
from mirrorlab.studies.networks.distances import distances


def run(layout: Layout) -> None:
    study = read_json(layout.config("study"))
    folders = [layout.network(name, seed) for name in study["potentials"] for seed in study["seeds"]]
    write_json(layout.distances, {"rows": [row for folder in folders for row in measure(folder, study)]})


def measure(folder: Path, study: Record) -> list[Record]:
    result = read_json(folder / "result.json")
    if result["status"] != FITTED:
        return []
    config, (final, blueprint, _) = result["config"], read_weights(folder)
    start = replace(blueprint, model=study["model"]).build  # the settings choose what is imported, never a result
    potentials = {name: build({"name": name, **entry}) for name, entry in study["potentials"].items()}
    name, scaled = config["potential"]["name"], config["train"]["scaled"]
    return distances(final, name, config["seed"], potentials, study["seeds"], start, scaled)
