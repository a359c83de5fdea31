"""One optimizer step beside the textbook update, with fused SGD as the floor, and the fine-tuning step beside AdamW.

Arguments choose the models, as in `python -m benchmarks.optimizer_step resnet small`.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn

from benchmarks.timing import race, seconds, show
from mirrorlab import SMD, ElasticNet, Hypentropy, PNorm, Potential
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.resnet import resnet18

RATE = 1e-4
Map = Callable[[Tensor], Tensor]


def many_small() -> nn.Module:
    widths = [16 + 7 * layer % 49 for layer in range(251)]
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.LayerNorm(b)) for a, b in pairwise(widths)))


def transformer() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(11)]
    return nn.Sequential(nn.Embedding(30_000, 768), *layers)


MODELS: dict[str, tuple[str, Callable[[], nn.Module], int]] = {
    "mlp": ("MLP, 0.1M", lambda: nn.Sequential(nn.Linear(784, 128), nn.Linear(128, 10)), 100),
    "small": ("1,000 small tensors, 0.4M", many_small, 10),
    "resnet": ("ResNet-18, 11M", partial(resnet18, 0), 3),
    "resnet50": ("ResNet-50, 26M", torchvision.models.resnet50, 1),
    "efficientnet": ("EfficientNet-B0, 5M", torchvision.models.efficientnet_b0, 3),
    "transformer": ("Transformer, 101M", transformer, 1),
}


class OwnPower(Potential):
    """What a user would write."""

    separable = True

    def value(self, w: Tensor) -> Tensor:
        return w.abs().pow(4).sum() / 4

    def mirror(self, w: Tensor) -> Tensor:
        return w.sign() * w.abs() ** 3

    def inverse(self, z: Tensor) -> Tensor:
        return z.sign() * z.abs() ** (1 / 3)


def power(exponent: float) -> Map:
    return lambda x: x.sign() * x.abs() ** exponent


# Each with its two maps as the textbook writes them.
POTENTIALS: dict[str, tuple[Potential, Map, Map]] = {
    **{f"q = {q:g}": (PNorm(q), power(q - 1), power(1 / (q - 1))) for q in (1.1, 3, 10)},
    "hypentropy": (Hypentropy(0.1), lambda w: (w / 0.1).asinh(), lambda z: 0.1 * z.sinh()),
    "elastic net": (ElasticNet(0.1), lambda w: w + 0.1 * w.sign(), lambda z: z.sign() * (z.abs() - 0.1).relu()),
    "a user's own": (OwnPower(), power(3), power(1 / 3)),
}


@torch.no_grad()
def textbook_step(parameters: list[nn.Parameter], mirror: Map, inverse: Map) -> None:
    for p in parameters:
        p.copy_(inverse(mirror(p) - RATE * p.grad))


def with_gradients(build: Callable[[], nn.Module]) -> list[nn.Parameter]:
    model = build().to(Hardware.choose().device)
    for p in model.parameters():
        p.grad = torch.randn_like(p)
    for table in (layer for layer in model.modules() if isinstance(layer, nn.Embedding)):
        table.weight.grad[1000:] = 0  # a batch uses few of the rows
    return list(model.parameters())


def measure_fine_tuning(model: str) -> list[str]:
    title, build, calls = MODELS[model]
    ours = partial(SMD, potential=PNorm(10), momentum=0.9, reach=0.01)
    steps = {
        "adamw": torch.optim.AdamW(with_gradients(build), fused=True).step,
        "eager": ours(with_gradients(build), fused=False).step,
        "fused": ours(with_gradients(build), fused=True).step,
    }
    for step in steps.values():
        seconds(step, 2)
    times = race(steps, rounds=7, calls=calls)
    return [title, *(f"{1000 * time:.3g} ({time / times['adamw']:.1f}×)" for time in times.values())]


def measure(model: str, name: str) -> list[str]:
    title, build, calls = MODELS[model]
    psi, mirror, inverse = POTENTIALS[name]
    parameters = partial(with_gradients, build)
    steps = {
        "textbook": partial(textbook_step, parameters(), mirror, inverse),
        "eager": SMD(parameters(), RATE, psi, fused=False).step,
        "fused": SMD(parameters(), RATE, psi, fused=True).step,
        "sgd": torch.optim.SGD(parameters(), RATE, fused=True).step,
    }
    first = {key: seconds(step, 2) for key, step in steps.items()}
    times = race(steps, rounds=7, calls=calls)
    shown = {key: f"{float(f'{1000 * time:.3g}'):g}" for key, time in times.items()}
    ours = [f"{shown[key]} ({times['textbook'] / times[key]:.1f}×)" for key in ("eager", "fused")]
    return [title, name, shown["textbook"], *ours, shown["sgd"], f"{2 * first['fused']:.1f}"]


if __name__ == "__main__":
    header = ["Model", "Potential", "Textbook", "`fused=False`", "`fused=True`", "Fused SGD", "Compiling (s)"]
    cases = [(model, name) for model in sys.argv[1:] or MODELS for name in POTENTIALS]
    rows = [measure(model, name) for model, name in cases if model == "resnet" or name.startswith("q")]
    show("Optimizer step in ms", header, rows)
    rows = [measure_fine_tuning(model) for model in sys.argv[1:] or MODELS]
    show("Step with `reach` in ms", ["Model", "Fused AdamW", "`fused=False`", "`fused=True`"], rows)
