"""Train whole neurons to zero, then remove them: the network gets smaller and faster, and its outputs stay the same."""

import copy
import time
import timeit
from itertools import pairwise

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from mirrorlab import SparseSMD

EPOCHS, BATCH = 15, 64
pixels, digits = load_digits(return_X_y=True)
split = train_test_split(pixels.astype("float32") / 8 - 1, digits, test_size=360, random_state=0)
train_x, test_x, train_y, test_y = map(torch.as_tensor, split)
STEPS = EPOCHS * len(train_y.split(BATCH))


@torch.no_grad()
def without_zero_neurons(model: nn.Sequential) -> nn.Sequential:
    """For linear layers with ReLUs between them."""
    model = copy.deepcopy(model)
    for layer, following in pairwise(module for module in model if isinstance(module, nn.Linear)):
        kept = layer.weight.any(dim=1)
        # A neuron with no weights still puts out its bias, which the next layer's bias takes over.
        following.bias += following.weight[:, ~kept] @ layer.bias[~kept].relu()
        layer.weight, layer.bias = nn.Parameter(layer.weight[kept]), nn.Parameter(layer.bias[kept])
        following.weight = nn.Parameter(following.weight[:, kept])
        layer.out_features = following.in_features = int(kept.sum())
    return model


@torch.no_grad()
def describe(name: str, model: nn.Module) -> None:
    right = (model(test_x).argmax(1) == test_y).float().mean()
    seconds = timeit.timeit(lambda: model(test_x), timer=time.process_time, number=200) / 200
    print(
        f"{name}: {sum(p.numel() for p in model.parameters()):,} parameters, test {right:.1%}, {1e3 * seconds:.2f} ms"
    )


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
optimizer = SparseSMD(
    model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, sparsity=0.85, ramp_steps=STEPS * 3 // 4, channels=True
)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
for _ in range(EPOCHS):
    for batch in torch.randperm(len(train_y)).split(BATCH):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(train_x[batch]), train_y[batch]).backward()
        optimizer.step()
    scheduler.step()

smaller = without_zero_neurons(model)
torch.testing.assert_close(smaller(test_x), model(test_x), rtol=1e-4, atol=1e-4)
describe("as trained", model)
describe("without its zero neurons", smaller)
