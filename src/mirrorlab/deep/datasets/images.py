"""Labelled image sets, held in memory as bytes."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from xxhash import xxh3_128_digest

from mirrorlab.errors import InputError, require
from mirrorlab.files import digest, read_arrays, write_arrays

_ARRAYS = ("train_images", "train_labels", "held_images", "held_labels", "mean", "deviation")
_PIXELS_AT_ONCE = 1 << 20
DIGITS = tuple("0123456789")
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

Images = NDArray[np.uint8]
Labels = NDArray[np.int64]


@dataclass(frozen=True)
class ImageSet:
    """Square images as (count, height, width, channel). `held_out` says whether the rest is test or validation."""

    name: str
    train_images: Images
    train_labels: Labels
    held_images: Images
    held_labels: Labels
    mean: NDArray[np.float64]  # of each channel, in pixel units
    deviation: NDArray[np.float64]
    held_out: str = "test"
    classes: tuple[str, ...] = ()  # the name of each label; their numbers if none are given

    def __post_init__(self) -> None:
        if not self.classes:
            count = max(self.train_labels.max(), self.held_labels.max()) + 1
            names = CIFAR10_CLASSES if self.name == "CIFAR-10" else tuple(map(str, range(count)))
            object.__setattr__(self, "classes", names)

    @property
    def side(self) -> int:
        return self.train_images.shape[1]

    @property
    def channels(self) -> int:
        return self.train_images.shape[-1]

    @cached_property
    def digest(self) -> str:
        return digest(*(getattr(self, name) for name in _ARRAYS))

    def with_validation(self, count: int) -> "ImageSet":
        """Hold out the last `count` training images and drop the test set, so that tuning can't see it.

        Copies of the held-out images leave the training set too.
        """
        if count == 0:
            return self
        most = len(self.train_labels) - 2
        require(0 < count <= most, "train.validation", count, f"from 0 to {most} for {self.name}")
        images, labels = self.train_images[:-count], self.train_labels[:-count]
        held_images, held_labels = self.train_images[-count:], self.train_labels[-count:]
        held_out = set(fingerprints(held_images))
        fresh = np.array([fingerprint not in held_out for fingerprint in fingerprints(images)])
        left = int(fresh.sum())
        require(left >= 2, "train.validation", count, "small enough to leave two images that are not its copies")
        if not fresh.all():
            images, labels = images[fresh], labels[fresh]
        return ImageSet(
            self.name, images, labels, held_images, held_labels, self.mean, self.deviation, "validation", self.classes
        )

    def save(self, path: Path) -> None:
        write_arrays(path, {name: np.asarray(value) for name, value in vars(self).items() if name != "digest"})

    @classmethod
    def load(cls, path: Path) -> "ImageSet":
        stored = read_arrays(path)
        arrays = {name: stored[name] for name in _ARRAYS}
        classes = tuple(map(str, stored.get("classes", ())))
        return cls(name=str(stored["name"]), held_out=str(stored["held_out"]), classes=classes, **arrays)


def fingerprints(images: Images) -> list[bytes]:
    """A hash of each image's pixels, by which its copies are found."""
    return [xxh3_128_digest(image.tobytes()) for image in images]


def existing_root(root: str) -> Path:
    path = Path(root).expanduser()
    if not path.exists():
        raise InputError(f"data.root does not exist: {path}")
    return path


def channel_statistics(images: Images) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's mean and deviation, from counts of its values, which needs no copy in floating point."""
    pixels, levels = images.reshape(-1, images.shape[-1]), np.arange(256)
    counts = np.zeros((pixels.shape[1], 256), np.int64)
    for start in range(0, len(pixels), _PIXELS_AT_ONCE):
        row = pixels[None, start : start + _PIXELS_AT_ONCE]
        counts += np.reshape(Image.fromarray(row if len(counts) > 1 else row[..., 0]).histogram(), counts.shape)
    mean = counts @ levels / len(pixels)
    variance = (counts * (levels - mean[:, None]) ** 2).sum(axis=1) / len(pixels)
    return mean, np.sqrt(variance).clip(min=1)  # a constant channel must not be divided by zero
