"""Reading a folder of pictures into memory, beside torchvision's ImageFolder with a DataLoader."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks.timing import race, show
from mirrorlab.deep.datasets import DataSettings, load_images

# Count, size of the files, their format, and the side that they are read at.
CASES = [
    (100, (500, 375), "jpg", 64),
    (1000, (500, 375), "jpg", 64),
    (500, (500, 375), "jpg", 224),
    (20, (4000, 3000), "jpg", 224),
    (400, (256, 256), "png", 64),
    (10000, (32, 32), "png", 32),
]


def make(root: Path, count: int, size: tuple[int, int], extension: str) -> None:
    """Four classes of scikit-learn's two photographs, with noise as a camera has it."""
    random = np.random.default_rng(0)
    for label, photo in enumerate(load_sample_images().images * 2):
        pixels = np.asarray(Image.fromarray(photo).resize(size))
        (folder := root / f"class{label}").mkdir()
        for number in range(count // 4):  # each differs, because copies are not split
            noise = random.integers(-4, 5, pixels.shape, np.int16)
            picture = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
            picture.save(folder / f"{number}.{extension}", quality=90)


def theirs(root: Path, side: int, workers: int, batch: int) -> torch.Tensor:
    steps = transforms.Compose([transforms.Resize((side, side)), transforms.PILToTensor()])
    start = "fork" if workers else None  # its fastest way
    loader = DataLoader(ImageFolder(root, steps), batch, num_workers=workers, multiprocessing_context=start)
    return torch.cat([images for images, _ in loader])


def measure(count: int, size: tuple[int, int], extension: str, side: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), count, size, extension)
        batch = min(128, count // 10)
        contenders: dict[str, Callable[[], object]] = {
            "ours": partial(load_images, DataSettings("folder", folder, side)),
            "alone": partial(theirs, Path(folder), side, 0, batch),
            "workers": partial(theirs, Path(folder), side, os.cpu_count() or 1, batch),
        }
        ours, *others = race(contenders, rounds=3).values()
    times = [f"{seconds:.2f}" for seconds in (ours, *others)]
    return [f"{count:,} {extension.upper()}, {size[0]}×{size[1]}", str(side), *times, f"{min(others) / ours:.1f}×"]


if __name__ == "__main__":
    header = ["Pictures", "Side", "mirrorlab (s)", "ImageFolder (s)", "With a worker a core (s)", "Speed-up"]
    show("Reading a folder", header, [measure(*case) for case in CASES])
