"""Train a network on scikit-learn's digits so that 95% of its weights are exactly 0, beside a dense one."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from mirrorlab import SparseSMD

EPOCHS, BATCH = 20, 64
pixels, digits = load_digits(return_X_y=True)
split = train_test_split(pixels.astype("float32") / 8 - 1, digits, test_size=360, random_state=0)
train_x, test_x, train_y, test_y = map(torch.as_tensor, split)
STEPS = EPOCHS * len(train_y.split(BATCH))

for sparsity in (0, 0.95):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = SparseSMD(
        model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, sparsity=sparsity, ramp_steps=STEPS * 3 // 4
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(train_y)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(train_x[batch]), train_y[batch]).backward()
            optimizer.step()
        scheduler.step()

    weights = torch.cat([p.flatten() for p in model.parameters() if p.ndim > 1])
    zeros, right = int((weights == 0).sum()), (model(test_x).argmax(1) == test_y).float().mean()
    print(f"{zeros:,} of {len(weights):,} weights are exactly 0 ({zeros / len(weights):.1%}), test {right:.1%}")
