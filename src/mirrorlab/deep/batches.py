"""Training images kept on the device, and shuffled and augmented there an epoch at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mirrorlab.deep.images import ImageSet
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import require


class Batches:
    """An epoch depends on the seed and its number alone: it is the same on every device and after a resume."""

    def __init__(self, images: ImageSet, recipe: Recipe, seed: int, device: str) -> None:
        self.seed, self.cutout = seed, recipe.cutout
        self.labels = torch.tensor(images.train_labels, device=device)
        self.fill = torch.tensor(images.mean.round(), dtype=torch.uint8, device=device)
        count, self.side = images.train_images.shape[:2]
        for name in ("cutout", "crop_padding"):
            value = getattr(recipe, name)
            require(value < self.side, f"train.{name}", value, f"below the images' side of {self.side}")

        margin = recipe.crop_padding
        padded = pad(torch.tensor(images.train_images, device=device), (0, 0, margin, margin, margin, margin))
        sides = torch.stack([padded, padded.flip(2)]) if recipe.flip else padded[None]
        # A view of every crop, as (flip, image, top, left, height, width, channel).
        self.crops = sides.unfold(2, self.side, 1).unfold(3, self.side, 1).permute(0, 1, 2, 3, 5, 6, 4)

        # BatchNorm can't train on one image, so a last image on its own joins the batch before it.
        starts = list(range(0, count - 1, recipe.batch_size))
        self.slices = [slice(*ends) for ends in zip(starts, [*starts[1:], count], strict=True)]

    def __len__(self) -> int:
        return len(self.slices)

    def epoch(self, number: int) -> list[tuple[Tensor, Tensor]]:
        random = np.random.default_rng([self.seed, number])
        flips, count, shifts = self.crops.shape[:3]
        draws = [random.permutation(count)]
        draws += [random.integers(limit, size=count) for limit in (flips, shifts, shifts, self.side, self.side)]
        order, flip, top, left, row, column = torch.tensor(np.stack(draws), device=self.labels.device)

        images, labels = self.crops[flip, order, top, left].contiguous(), self.labels[order]
        if self.cutout:
            hole = self._near(row)[:, :, None, None] & self._near(column)[:, None, :, None]
            images = torch.where(hole, self.fill, images)
        return [(images[part], labels[part]) for part in self.slices]

    def _near(self, centres: Tensor) -> Tensor:
        offsets = torch.arange(self.side, device=centres.device) - centres[:, None] + self.cutout // 2
        return (offsets >= 0) & (offsets < self.cutout)
