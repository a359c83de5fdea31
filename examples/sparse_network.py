"""Train a sparse network on scikit-learn's digits with the elastic net, and count its exact zeros."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from mirrorlab import SMD, ElasticNet, PNorm, Potential

EPOCHS, BATCH = 40, 64
pixels, digits = load_digits(return_X_y=True)
split = train_test_split(pixels.astype("float32") / 8 - 1, digits, test_size=360, random_state=0)
train_x, test_x, train_y, test_y = map(torch.as_tensor, split)


def train(potential: Potential, weight_decay: float) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
    matrices = [p for p in model.parameters() if p.ndim > 1]
    biases = [p for p in model.parameters() if p.ndim == 1]
    # A dense start puts every dual beyond the threshold. The decay draws those that the data doesn't need back inside.
    groups = [{"params": matrices, "potential": potential, "weight_decay": weight_decay}, {"params": biases}]
    optimizer = SMD(groups, lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train_y)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(train_x[batch]), train_y[batch]).backward()
            optimizer.step()
        scheduler.step()
    return model


for name, potential in {"SGD": PNorm(2), "elastic net": ElasticNet(0.5)}.items():
    model = train(potential, weight_decay=1e-3)
    weights = torch.cat([p.flatten() for p in model.parameters() if p.ndim > 1])
    zeros, right = int((weights == 0).sum()), (model(test_x).argmax(1) == test_y).float().mean()
    print(f"{name}: {zeros:,} of {len(weights):,} weights are exactly 0 ({zeros / len(weights):.1%}), test {right:.1%}")
