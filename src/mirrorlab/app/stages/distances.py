"""Measure the Bregman distances of every network that fits its training set."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.potentials import build
from mirrorlab.deep.result import RESULT_FILE, Result
from mirrorlab.deep.weights import read_weights
from mirrorlab.files import read_model, write_model
from mirrorlab.outcome import FITTED
from mirrorlab.studies.networks.distances import distances
from mirrorlab.studies.networks.results import Distance, Distances, NetworkStudy


def run(paths: PipelinePaths) -> None:
    study = read_model(paths.config("study"), NetworkStudy)
    folders = [paths.network(name, seed) for name in study.potentials for seed in study.seeds]
    write_model(paths.distances, Distances(measure(folders, study)))


def measure(folders: Iterable[Path], study: NetworkStudy) -> list[Distance]:
    potentials = {name: build(entry) for name, entry in study.potentials.items()}
    rows, start = [], None
    for folder in folders:
        if (result := Result.read(folder / RESULT_FILE)).status == FITTED:
            final, header = read_weights(folder)
            # A study's runs share their starts. The settings choose the model that is imported, never a result.
            start = start or cache(replace(header.blueprint, model=study.model).build)
            rows += distances(result.config, final, potentials, study.seeds, start)
    return rows
