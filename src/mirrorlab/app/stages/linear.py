"""Run one potential's cells of the linear studies."""

from mirrorlab.app.config.potentials import build
from mirrorlab.app.paths import Layout
from mirrorlab.app.tracking import Tracker
from mirrorlab.app.version import code_version
from mirrorlab.files import read_arrays, read_json, write_json
from mirrorlab.labels import numbers
from mirrorlab.linear.problems import Problem
from mirrorlab.studies.linear_sweep import Protocol, Schedule, run_sweep


def run(layout: Layout, potential: str) -> None:
    config = read_json(layout.config(f"linear-{potential}"))
    psi = build(config["potential"])
    problems = [Problem(**read_arrays(layout.problem(n))) for n in config["synthetic"]["samples"]]
    schedules = [Schedule(**schedule) for schedule in config["schedules"]]
    cells = run_sweep(problems, psi, schedules, Protocol(**config["linear"]), config["seed"])
    write_json(layout.linear(potential), {"config": config, "code_version": code_version(), "cells": cells}, None)

    tracker = Tracker("linear")
    shared = {key: value for key, value in config.items() if key != "schedules"}
    for cell in cells:
        shown = numbers(config["potential"]) | {"n": cell["samples"]}
        name = " ".join([potential, *(f"{key}={value:g}" for key, value in shown.items())])
        own = {key: cell[key] for key in ("samples", "ratio", "lr", "decay")}
        with tracker.run(name, shared | own, {"potential": potential, "data_hash": cell["data_hash"]}) as tracked:
            tracked.log_curve(cell["curve"], "iteration")
            tracked.end(cell)
        print(f"{name}: {cell['status']} ({cell['reason']})")
