"""The time that SparseSMD adds to training ResNet-18 with fused SGD, thresholds included.

The two take turns, step by step, on one thread, and each one's CPU time is added up. The run is short, so its ramp
renews the threshold far more often than a real run's does.
"""

import argparse
import time

import torch

from mirrorlab import SparseSMD
from mirrorlab.deep.datasets import DataSettings, load_images
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.resnet import resnet18

SETTINGS = {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}
BATCH, WARM_UP = 128, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="where CIFAR-10 lies; it is downloaded otherwise")
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--steps", type=int, default=40)
    given = parser.parse_args()
    torch.set_num_threads(1)
    images = load_images(DataSettings("cifar10", given.root))
    dense, sparse = (resnet18(0, width=given.width).to(memory_format=torch.channels_last) for _ in range(2))
    optimizers = {
        dense: torch.optim.SGD(dense.parameters(), fused=True, **SETTINGS),
        sparse: SparseSMD(sparse.parameters(), sparsity=0.95, ramp_steps=given.steps * 3 // 4, **SETTINGS),
    }
    passes, updates = dict.fromkeys(optimizers, 0.0), dict.fromkeys(optimizers, 0.0)
    with Hardware().tuned():
        for step in range(-WARM_UP, given.steps):
            rows = torch.randint(len(images.train_labels), (BATCH,)).numpy()
            inputs = (
                torch.tensor((images.train_images[rows] - images.mean) / images.deviation).float().permute(0, 3, 1, 2)
            )
            for model, optimizer in optimizers.items():
                began = time.process_time()
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs), torch.tensor(images.train_labels[rows])).backward()
                passed = time.process_time()
                optimizer.step()
                if step >= 0:
                    passes[model] += (passed - began) / given.steps
                    updates[model] += (time.process_time() - passed) / given.steps
    for name, model in {"fused SGD": dense, "SparseSMD": sparse}.items():
        print(f"{name}: {1e3 * passes[model]:.1f} ms for the passes, and {1e3 * updates[model]:.1f} ms for the update")
    ratio = (passes[sparse] + updates[sparse]) / (passes[dense] + updates[dense])
    print(f"SparseSMD's whole step takes {ratio:.3f} times as long")


if __name__ == "__main__":
    main()
