import itertools

import numpy as np
import pytest
import torch

from mirrorlab.deep.batches import Batches
from mirrorlab.deep.images import ImageSet
from mirrorlab.deep.recipe import Recipe


def numbered(count):
    """Each image's label is its own index, and no pixel is black or the mean."""
    pixels = np.random.default_rng(0).integers(1, 200, size=(count, 6, 6, 3), dtype=np.uint8)
    return ImageSet("noise", pixels, np.arange(count), pixels, np.arange(count), np.full(3, 222.0), np.ones(3))


def epoch(images, number=0, seed=0, **settings):
    batches = Batches(images, Recipe(1, 1, **settings), seed, "cpu").epoch(number)
    return [torch.cat(parts).numpy() for parts in zip(*batches, strict=True)]


def test_every_image_is_a_padded_crop_of_its_source_and_every_crop_occurs():
    images, seen = numbered(1000), set()
    pixels, labels = epoch(images, crop_padding=2, flip=True)
    assert sorted(labels) == list(range(1000))
    for image, label in zip(pixels, labels, strict=True):
        padded = np.pad(images.train_images[label], ((2, 2), (2, 2), (0, 0)))
        [choice] = [
            (top, left, way)
            for top, left, way in itertools.product(range(5), range(5), (1, -1))
            if np.array_equal(padded[top : top + 6, left : left + 6][:, ::way], image)
        ]
        seen.add(choice)
    assert len(seen) == 50


def test_cutout_fills_one_square_with_the_mean():
    images = numbered(200)
    pixels, labels = epoch(images, cutout=3)
    changed = pixels != images.train_images[labels]
    assert (pixels[changed] == 222).all()
    assert set(changed[..., 0].sum(axis=(1, 2))) == {4, 6, 9}  # at a corner, at an edge, inside


def test_order_depends_on_the_seed_and_the_epoch():
    orders = [tuple(epoch(numbered(50), number, seed)[1]) for number, seed in [(0, 0), (0, 0), (1, 0), (0, 1)]]
    assert orders[0] == orders[1]
    assert len(set(orders)) == 3


@pytest.mark.parametrize(("count", "sizes"), [(8, [4, 4]), (9, [4, 5]), (10, [4, 4, 2]), (3, [3])])
def test_no_image_is_dropped_or_left_alone(count, sizes):
    assert [len(labels) for _, labels in Batches(numbered(count), Recipe(1, 1, 4), 0, "cpu").epoch(0)] == sizes


def test_validation_comes_from_the_training_set(digits):
    split = digits.with_validation(100)
    assert split.held_out == "validation"
    assert np.array_equal(np.concatenate([split.train_images, split.held_images]), digits.train_images)
