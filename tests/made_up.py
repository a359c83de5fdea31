"""Results with chosen numbers, for testing what the report makes of them."""

import numpy as np

from mirrorlab.deep.result import Result
from mirrorlab.linear.problems import Design
from mirrorlab.potential_config import PotentialConfig
from mirrorlab.studies.linear_sweep import LossAt, Sweep, SweepJob, SweepRun, SweepSettings
from mirrorlab.studies.linear_sweep.results import LinearResults
from mirrorlab.studies.networks.results import PUBLISHED_EXPONENTS, NetworkResults, NetworkStudy

PUBLISHED = {"l1": 89.67, "l2": 91.79, "l3": 91.75, "linf": 91.96}


def run_fields(name="l2", seed=0, accuracy=90.0, status="fitted", smallest=1000, **config):
    """A result.json with no more than 0.1.0 stored. `smallest` is the final count in the first of ten equal bins."""
    settings = {"study": "paper", "departures": [], "images": "CIFAR-10", "train": {"lr": 0.01, "epochs": 6}}
    settings |= {"potential": {"name": name, "q": PUBLISHED_EXPONENTS[name]}, "seed": seed, **config}
    fields = {"config": settings, "code_version": "abc", "seed": seed, "status": status, "reason": "why"}
    fields |= {"data": settings["images"], "data_hash": "4b3a", "held_out": "test", "held_out_size": 10_000}
    fields |= {"parameters": 100, "device": "a CPU", "precision": "float32", "curve": []}
    fields["metrics"] = {"epochs": 2.0, "steps": 30, "seconds": 1.5 + seed / 10, "compile_seconds": 0}
    if status == "diverged":
        return fields
    fields["metrics"] |= {"final_loss": 0.1, "test_accuracy": accuracy}
    fields["metrics"] |= {"running_train_accuracy": 100, "clean_train_accuracy": 99}
    fields["curve"] = [{"epoch": epoch, "loss": 10**-epoch, "running_accuracy": 50 * epoch} for epoch in (1, 2)]
    fields["pruning"] = [{"percent": 0, "accuracy": accuracy}, {"percent": 50, "accuracy": accuracy - 5}]
    fields["histograms"] = {
        moment: {
            kind: {"counts": [first, *[1000] * 9], "log10_range": [-5, 0]} for kind in ("convolution", "batchnorm")
        }
        for moment, first in {"start": 1000, "final": smallest}.items()
    }
    return fields


def networks(accuracies, distances=(), images="CIFAR-10", **config):
    """One run for each accuracy, by potential and seed. A status in its place is a run that did not fit."""
    runs = [
        run_fields(name, seed, *((50, value) if isinstance(value, str) else (value,)), images=images, **config)
        for name, values in accuracies.items()
        for seed, value in enumerate(values)
    ]
    potentials = {
        name: {"name": name, "q": PUBLISHED_EXPONENTS[name], "published_accuracy": PUBLISHED[name]}
        for name in accuracies
    }
    seeds = sorted({run["seed"] for run in runs})
    study = NetworkStudy(study=config.get("study", "paper"), images=images, seeds=seeds, potentials=potentials)
    return NetworkResults(study, [Result.model_validate(run) for run in runs], distances)


def sweeps(settings=None):
    """Four sweeps that behave as Sahoo (2020) describes."""
    found = {}
    for (name, q), zeros in zip(PUBLISHED_EXPONENTS.items(), (80, 10, 3, 0), strict=True):
        weights, curve = (
            (np.arange(100) >= zeros).astype(float).tolist(),
            [LossAt(0, 1.0), LossAt(1, 0.5), LossAt(2, 0.1)],
        )
        cells = [
            SweepRun(n, 1000 / n, 0.01, 1, "", curve, "fitted", "why", {"final_loss": n / 1e20, "l2_norm": n}, weights)
            for n in Design().samples
        ]
        job = SweepJob(PotentialConfig(name=name, q=q), [], Design(), settings or SweepSettings(), 0)
        found[name] = Sweep(job, "abc", cells)
    return LinearResults(found)
