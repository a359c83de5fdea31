import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from mirrorlab.deep.batches import Batches
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.recipe import Recipe


def numbered(count):
    """Each image's label is its own index, and no pixel is black or the mean."""
    pixels = np.random.default_rng(0).integers(1, 200, size=(count, 6, 6, 3), dtype=np.uint8)
    return ImageSet("noise", pixels, np.arange(count), pixels, np.arange(count), np.full(3, 222.0), np.ones(3))


def epoch(images, number=0, seed=0, **settings):
    batches = Batches(images, Recipe(1, 2, **settings), seed, "cpu").epoch(number)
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


def test_alternating_flips_show_each_image_both_ways_in_any_two_epochs():
    images, mirrored = numbered(100), []
    for number in range(3):
        pixels, labels = epoch(images, number, flip=True, alternate_flips=True)
        mirrored.append((pixels[labels.argsort()] == images.train_images[:, :, ::-1]).all(axis=(1, 2, 3)))
    assert 30 < mirrored[0].sum() < 70
    assert (mirrored[0] != mirrored[1]).all()
    assert (mirrored[1] != mirrored[2]).all()


def test_early_epochs_have_the_same_images_resized_as_pillow_does():
    images, small = numbered(20), {"small_epochs": 1, "small_size": 4}
    expected = [
        Image.fromarray(image).resize((4, 4), Image.Resampling.BILINEAR) for image in epoch(images, flip=True)[0]
    ]
    np.testing.assert_allclose(epoch(images, flip=True, **small)[0].astype(int), np.array(expected), atol=1)
    assert np.array_equal(epoch(images, 1, **small)[0], epoch(images, 1)[0])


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


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"flip": True, "alternate_flips": True, "small_epochs": 3, "small_size": 4},
        {"crop_padding": 2, "flip": True, "cutout": 3},
    ],
)
def test_batches_sent_from_the_host_equal_those_made_on_the_device(device, settings):
    images, recipe = numbered(50), Recipe(1, 4, 8, **settings)
    resident, streamed = (Batches(images, recipe, 1, device, resident) for resident in (True, False))
    assert np.shares_memory(streamed.train_set[0].numpy(), images.train_images)
    for ours, theirs in zip(streamed.epoch(2), resident.epoch(2), strict=True):
        assert all(map(torch.equal, ours, theirs))


@pytest.mark.parametrize("resident", [True, False])
def test_an_epoch_can_begin_at_any_batch(resident):
    batches = Batches(numbered(50), Recipe(1, 4, 8, crop_padding=1), 0, "cpu", resident)
    torch.testing.assert_close(list(batches.epoch(1, 3)), list(batches.epoch(1))[3:])


@pytest.mark.parametrize(("free", "resident"), [(10**6, True), (10**4, False)])
def test_a_set_goes_to_the_gpu_only_if_there_is_room(monkeypatch, free, resident):
    images = numbered(50)  # 5,400 bytes
    batches = Batches(images, Recipe(1, 1), 0, "cpu")
    batches.device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 10**9))
    assert batches._has_room(images) == resident
