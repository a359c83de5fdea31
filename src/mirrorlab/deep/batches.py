"""Shuffled and augmented training batches, from images on the device or, if they don't fit there, on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import require

_DEVICE_SHARE = 0.4  # of a GPU's free memory; the rest is for the network and its activations
_RESIZED_AT_ONCE = 4096  # images, because resizing needs a copy in floating point

Batch = tuple[Tensor, Tensor]


class Batches:
    """An epoch depends on the seed and its number alone: it is the same on every device and after a resume.

    A `resident` set lies on the device, where each epoch is made in one go. Any other stays where it is in host
    memory, uncopied, and is sent a batch at a time. By default, a set is resident if a GPU has room for it.
    """

    def __init__(self, images: ImageSet, recipe: Recipe, seed: int, device: str, resident: bool | None = None) -> None:
        self.seed, self.recipe, self.device, self.side = seed, recipe, torch.device(device), images.side
        for name in ("cutout", "crop_padding", "small_size"):
            value = getattr(recipe, name)
            require(value < self.side, f"train.{name}", value, f"below the images' side of {self.side}")

        self.resident = self._has_room(images) if resident is None else resident
        home = self.device if self.resident else torch.device("cpu")
        self.labels = _tensor(images.train_labels, self.device)
        self.train_set = _tensor(images.train_images, home), self.labels
        self.held_set = _tensor(images.held_images, home), _tensor(images.held_labels, self.device)
        self.fill = torch.tensor(images.mean.round(), dtype=torch.uint8, device=device)
        self._resident_crops = self._crops(self.train_set[0]) if self.resident else None

        # BatchNorm can't train on one image, so a last image on its own joins the batch before it.
        count = len(self.labels)
        starts = list(range(0, count - 1, recipe.batch_size))
        self.slices = [slice(*ends) for ends in zip(starts, [*starts[1:], count], strict=True)]

    def __len__(self) -> int:
        return len(self.slices)

    def epoch(self, number: int, first: int = 0) -> Iterator[Batch]:
        """An epoch's batches, from the one at position `first`."""
        random, count = np.random.default_rng([self.seed, number]), len(self.labels)
        flips, shifts = 1 + self.recipe.flip, 1 + 2 * self.recipe.crop_padding
        order = random.permutation(count)
        choices = [random.integers(limit, size=count) for limit in (flips, shifts, shifts, self.side, self.side)]
        if self.recipe.flip and self.recipe.alternate_flips:
            mirrored_first = np.random.default_rng([self.seed, 0, 1]).integers(2, size=count)
            choices[0] = (mirrored_first[order] + number) % 2
        side = self.recipe.small_size if number < self.recipe.small_epochs else self.side
        draws = torch.tensor(np.stack([order, *choices]), device=self.device)
        labels = self.labels[draws[0]]
        if self._resident_crops is None:
            for part in self.slices[first:]:
                yield _resized(self._fetch(torch.from_numpy(order[part]), draws[1:, part]), side), labels[part]
        else:
            images = _resized(self._augmented(self._resident_crops, *draws), side)
            yield from [(images[part], labels[part]) for part in self.slices[first:]]

    def plain_sample(self, count: int) -> Tensor:
        """The same `count` training images each time, without augmentation. A set may be sorted by class."""
        rows = np.random.default_rng([self.seed, 0, 2]).permutation(len(self.labels))[:count]
        return self.train_set[0][torch.from_numpy(rows)]

    def _fetch(self, rows: Tensor, choices: Tensor) -> Tensor:
        """Some rows of the images on the host, augmented on the device."""
        source = self.train_set[0]
        # From pinned memory, the copy does not make the host wait for the steps that it has queued.
        staged = torch.empty((len(rows), *source.shape[1:]), dtype=source.dtype, pin_memory=self.device.type == "cuda")
        images = torch.index_select(source, 0, rows, out=staged).to(self.device, non_blocking=True)
        return self._augmented(self._crops(images), torch.arange(len(rows), device=self.device), *choices)

    def _has_room(self, images: ImageSet) -> bool:
        if self.device.type != "cuda":
            return False
        # The set, an epoch with its two working copies, and up to four padded copies while `_crops` runs.
        copies = 4 + 4 * (1 + 2 * self.recipe.crop_padding / self.side) ** 2
        needed = copies * images.train_images.nbytes + images.held_images.nbytes
        return needed <= _DEVICE_SHARE * torch.cuda.mem_get_info(self.device)[0]

    def _crops(self, images: Tensor) -> Tensor:
        """A view of every crop, as (flip, image, top, left, height, width, channel)."""
        margin = self.recipe.crop_padding
        padded = pad(images, (0, 0, margin, margin, margin, margin)) if margin else images
        sides = torch.stack([padded, padded.flip(2)]) if self.recipe.flip else padded[None]
        return sides.unfold(2, self.side, 1).unfold(3, self.side, 1).permute(0, 1, 2, 3, 5, 6, 4)

    def _augmented(self, crops: Tensor, order: Tensor, *choices: Tensor) -> Tensor:
        flip, top, left, row, column = choices
        images = crops[flip, order, top, left].contiguous()
        if self.recipe.cutout:
            hole = self._near(row)[:, :, None, None] & self._near(column)[:, None, :, None]
            images = torch.where(hole, self.fill, images)
        return images

    def _near(self, centres: Tensor) -> Tensor:
        offsets = torch.arange(self.side, device=centres.device) - centres[:, None] + self.recipe.cutout // 2
        return (offsets >= 0) & (offsets < self.recipe.cutout)


def _resized(images: Tensor, side: int) -> Tensor:
    if side == images.shape[1]:
        return images
    parts = images.permute(0, 3, 1, 2).split(_RESIZED_AT_ONCE)
    small = [interpolate(part.float(), side, mode="bilinear", antialias=True).round().byte() for part in parts]
    return torch.cat(small).permute(0, 2, 3, 1).contiguous()


def _tensor(array: Any, device: torch.device) -> Tensor:
    """Shares the array's memory on the host. PyTorch takes only arrays that can be written to."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)
