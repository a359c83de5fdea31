"""Measure the Bregman distances of every network that fits its training set."""

from dataclasses import replace
from pathlib import Path

from mirrorlab.app.paths import Layout
from mirrorlab.app.potentials import build
from mirrorlab.deep.result import RESULT_FILE, Result
from mirrorlab.deep.weights import read_weights
from mirrorlab.files import read_model, write_model
from mirrorlab.outcome import FITTED
from mirrorlab.studies.networks.distances import distances
from mirrorlab.studies.networks.results import Distance, Distances, NetworkStudy


def run(layout: Layout) -> None:
    study = read_model(layout.config("study"), NetworkStudy)
    folders = [layout.network(name, seed) for name in study.potentials for seed in study.seeds]
    write_model(layout.distances, Distances([row for folder in folders for row in measure(folder, study)]))


def measure(folder: Path, study: NetworkStudy) -> list[Distance]:
    result = Result.read(folder / RESULT_FILE)
    if result.status != FITTED:
        return []
    final, blueprint, _ = read_weights(folder)
    start = replace(blueprint, model=study.model).build  # the settings choose what is imported, never a result
    potentials = {
        name: build(entry.model_dump(exclude={"published_accuracy"})) for name, entry in study.potentials.items()
    }
    return distances(result.config, final, potentials, study.seeds, start)
