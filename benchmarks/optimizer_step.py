"""One optimizer step beside the textbook update, with torch.optim.SGD as the floor."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from benchmarks import textbook
from benchmarks.timing import POTENTIALS, race, seconds, show
from mirrorlab import SMD, PNorm
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.resnet import resnet18

RATE = 1e-4
MODELS: dict[str, Callable[[], nn.Module]] = {
    "MLP, 0.1M": lambda: nn.Sequential(nn.Linear(784, 128), nn.Linear(128, 10)),
    "ResNet-18, 11M": partial(resnet18, 0),
}


def measure(name: str, q: float) -> list[str]:
    def parameters() -> list[nn.Parameter]:
        found = list(MODELS[name]().to(Hardware.choose().device).parameters())
        for p in found:
            p.grad = torch.randn_like(p)
        return found

    steps = {
        "textbook": partial(textbook.mirror_step, parameters(), q, RATE),
        "eager": SMD(parameters(), RATE, PNorm(q), fused=False).step,
        "fused": SMD(parameters(), RATE, PNorm(q), fused=True).step,
        "sgd": torch.optim.SGD(parameters(), RATE, fused=True).step,
    }
    first = {key: seconds(step) for key, step in steps.items()}
    times = race(steps, rounds=9, calls=5 if "ResNet" in name else 200)
    shown = {key: f"{1000 * time:.3g}" for key, time in times.items()}
    ours = [f"{shown[key]} ({times['textbook'] / times[key]:.1f}×)" for key in ("eager", "fused")]
    return [name, f"{q:g}", shown["textbook"], *ours, shown["sgd"], f"{first['fused']:.1f}"]


if __name__ == "__main__":
    header = ["Model", "q", "Textbook", "`fused=False`", "`fused=True`", "Fused SGD", "Compiling (s)"]
    show("Optimizer step in ms", header, [measure(name, q) for name in MODELS for q in POTENTIALS.values()])
