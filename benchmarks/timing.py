"""Clocks and tables for the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

from mirrorlab.deep.hardware import Hardware
from mirrorlab.report.parts import Table

POTENTIALS = {"l1": 1.1, "l2": 2.0, "l3": 3.0, "linf": 10.0}


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    """The mean time of a call, once the device has finished."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    began = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - began) / calls


def race(contenders: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1) -> dict[str, float]:
    """Median times. The contenders take turns, so that a busy spell hits them all."""
    laps = [{name: seconds(work, calls) for name, work in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(lap[name] for lap in laps) for name in contenders}


def show(title: str, header: list[str], rows: list[list[str]], device: str = "auto") -> None:
    print(f"\n{title}. {Hardware.choose(device).name}, torch {torch.__version__}\n")
    print(Table(title, header, rows).markdown(), flush=True)
