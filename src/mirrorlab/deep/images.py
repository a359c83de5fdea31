"""Labelled image sets, held in memory as bytes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import require
from mirrorlab.files import digest, read_arrays, write_arrays

_ARRAYS = ("train_images", "train_labels", "held_images", "held_labels", "mean", "deviation")
_DIGITS_TEST_SIZE = 360


@dataclass(frozen=True)
class ImageSet:
    """Images as (count, height, width, channel). `held_out` says whether the rest is test or validation."""

    name: str
    train_images: NDArray[np.uint8]
    train_labels: NDArray[np.int64]
    held_images: NDArray[np.uint8]
    held_labels: NDArray[np.int64]
    mean: NDArray[np.float64]  # of each channel, in pixel units
    deviation: NDArray[np.float64]
    held_out: str = "test"

    @property
    def channels(self) -> int:
        return self.train_images.shape[-1]

    @cached_property
    def digest(self) -> str:
        return digest(*(getattr(self, name) for name in _ARRAYS))

    def with_validation(self, count: int) -> "ImageSet":
        """Hold out the last `count` training images and drop the test set, so that tuning can't see it."""
        if count == 0:
            return self
        most = len(self.train_labels) - 2
        require(0 < count <= most, "train.validation", count, f"from 0 to {most} for {self.name}")
        return replace(
            self,
            train_images=self.train_images[:-count],
            train_labels=self.train_labels[:-count],
            held_images=self.train_images[-count:],
            held_labels=self.train_labels[-count:],
            held_out="validation",
        )

    def save(self, path: Path) -> None:
        write_arrays(path, {name: np.asarray(value) for name, value in vars(self).items() if name != "digest"})

    @classmethod
    def load(cls, path: Path) -> "ImageSet":
        stored = read_arrays(path)
        arrays = {name: stored[name] for name in _ARRAYS}
        return cls(name=str(stored["name"]), held_out=str(stored["held_out"]), **arrays)


def load_digits() -> ImageSet:
    """scikit-learn's 1,797 digits of 8×8 pixels (Alpaydin and Kaynak), in one fixed split of 1,437 and 360."""
    from sklearn import datasets

    digits = datasets.load_digits()
    # The legacy generator's stream is frozen, so the split is the same under every NumPy.
    order = np.random.RandomState(0).permutation(len(digits.target))
    images, labels = digits.images[order, ..., None].astype(np.uint8), digits.target[order].astype(np.int64)
    train, test = slice(_DIGITS_TEST_SIZE, None), slice(_DIGITS_TEST_SIZE)
    mean, deviation = images[train].mean(axis=(0, 1, 2)), images[train].std(axis=(0, 1, 2))
    return ImageSet("digits", images[train], labels[train], images[test], labels[test], mean, deviation)
