"""The figure of docs/choosing.md: a small network's validation accuracy and zeros, by potential and rate."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from mirrorlab import SMD, ElasticNet, Hypentropy, PNorm, Potential
from mirrorlab.deep.datasets.digits import load_digits
from mirrorlab.potential_config import PotentialConfig
from mirrorlab.report.drawing import colour, grid
from mirrorlab.report.export import save_figure

POTENTIALS = {
    **{name: PNorm(q) for name, q in {"l1": 1.1, "l2": 2, "l3": 3, "linf": 10}.items()},
    "hypentropy": Hypentropy(0.1),
    "elastic_net": ElasticNet(1.0),
}
RATES, USUAL_RATE, EPOCHS, SEEDS = np.sort(np.r_[np.logspace(-8, 0, 9), 0.003, 0.02]), 0.02, 15, 3
DIGITS = load_digits().with_validation(287)


def train(psi: Potential, lr: float, scaled: bool, seed: int) -> tuple[float, np.ndarray]:
    """Validation accuracy, and the sizes of the first layer's weights."""
    x, held = (
        torch.tensor((images - DIGITS.mean) / DIGITS.deviation).float().flatten(1)
        for images in (DIGITS.train_images, DIGITS.held_images)
    )
    y = torch.tensor(DIGITS.train_labels)
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = SMD(model.parameters(), lr, psi, momentum=0.9, scaled=scaled)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(y)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    right = model(held).argmax(1).numpy() == DIGITS.held_labels
    return 100 * right.mean(), next(model.parameters()).detach().abs().flatten().numpy()


if __name__ == "__main__":
    figure, [[plain, scaled, sizes]] = grid(1, 3, 3.8, 10)
    for name, psi in POTENTIALS.items():
        style = {"color": colour(name), "label": PotentialConfig(**psi.describe() | {"name": name}).label()}
        for panel in (plain, scaled):
            means = [np.mean([train(psi, lr, panel is scaled, seed)[0] for seed in range(SEEDS)]) for lr in RATES]
            panel.semilogx(RATES, means, marker=".", **style)
            print(
                name,
                "scaled" if panel is scaled else "plain",
                *(f"{r:g}: {m:.1f}" for r, m in zip(RATES, means, strict=True)),
            )
        w = np.sort(train(psi, USUAL_RATE, True, 0)[1])
        sizes.semilogx(np.maximum(w, 1e-4), np.linspace(0, 100, len(w)), **style)
    for panel, title in ((plain, "scaled=False"), (scaled, "scaled=True")):
        panel.set(title=title, xlabel="rate", ylabel="validation accuracy (%)", ylim=(0, 100))
    scaled.axvline(USUAL_RATE, color="0.6", linestyle=":")
    sizes.set(title=f"scaled=True, rate {USUAL_RATE}", xlabel="|w|", ylabel="weights at most this size (%)")
    figure.legend(*sizes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, Path("docs/choosing.png"))
