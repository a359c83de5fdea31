"""A user's class folders as an image set: split, decoded in parallel, and held in memory."""

import hashlib
import itertools
import logging
import multiprocessing
import os
import statistics
import unicodedata
import warnings
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from mirrorlab.deep.datasets.folder_layout import Classes, list_pictures
from mirrorlab.deep.datasets.images import Images, ImageSet, channel_statistics, existing_root
from mirrorlab.deep.datasets.memory import require_room
from mirrorlab.deep.datasets.pictures import Span, decode, header
from mirrorlab.errors import InputError

if TYPE_CHECKING:
    from mirrorlab.deep.datasets import DataSettings

LARGEST_DEFAULT_SIDE = 64
_SAMPLE = 64  # headers that are read to choose the side
_MOST_NAMED = 20
# Opening a file, and starting a process, take about as long as decoding this many pixels.
_PIXELS_PER_FILE, _PIXELS_PER_WORKER = 8_000, 4_000_000
_BIT_DEPTHS = (8, 10, 12, 14, 16)

Decoded = tuple[Images, Span | None] | str  # or why it can't be read
log = logging.getLogger(__name__)


def load_folder(settings: "DataSettings") -> ImageSet:
    root = existing_root(str(settings.root))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # odd metadata, and pictures that are merely large
        listing = list_pictures(root, settings.held_out)
        train = {name: _shuffled(paths) for name, paths in listing.train.items()}
        train, held = (train, listing.held) if listing.held else _split(train, settings.held_share)
        classes = tuple(train)
        first, rest = _interleaved(train, classes), _interleaved(held, classes)
        paths, labels = zip(*first, *rest, strict=True)
        images, kept = _read(list(paths), settings)

    count, labels_kept = int(np.searchsorted(kept, len(first))), np.array(labels, np.int64)[kept]
    if lost := set(range(len(classes))) - set(labels_kept[:count].tolist()):
        raise InputError(f"no training picture of class {classes[min(lost)]} in {root} can be read")
    if count == len(kept):
        raise InputError(f"{root} has too few pictures to hold any out: a class needs two or more")
    parts = images[:count], labels_kept[:count], images[count:], labels_kept[count:]
    return ImageSet(settings.title, *parts, *channel_statistics(parts[0]), listing.held_out, classes)


def _shuffled(paths: list[str]) -> list[str]:
    """In the order of a hash of their names: the same on every machine, and little changed by new pictures."""

    def key(path: str) -> bytes:
        return hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", path.rpartition(os.sep)[2]))).digest()

    return sorted(paths, key=key)


def _split(classes: Classes, share: float) -> tuple[Classes, Classes]:
    """Hold out a share of each class, with at least one picture on each side if it has two."""
    train, held = {}, {}
    for name, paths in classes.items():
        count = min(max(1, round(share * len(paths))), len(paths) - 1)
        held[name], train[name] = paths[:count], paths[count:]
    return train, held


def _interleaved(files: Classes, classes: tuple[str, ...]) -> list[tuple[str, int]]:
    """Paths and labels with each class spread evenly, so that the tail that `train.validation` takes is stratified."""
    spread = [
        (rank / len(files[name]), label, path)
        for label, name in enumerate(classes)
        for rank, path in enumerate(files.get(name, ()))
    ]
    return [(path, label) for _, label, path in sorted(spread)]


def _read(paths: list[str], settings: "DataSettings") -> tuple[Images, list[int]]:
    """The pictures that can be read, and their places in `paths`."""
    sample = [found for path in paths[:_SAMPLE] if (found := header(path))] or [(LARGEST_DEFAULT_SIDE, 3)]
    usual_side = statistics.median_high(side for side, _ in sample)
    side = settings.size or min(LARGEST_DEFAULT_SIDE, max(4, usual_side))
    images = _allocate(len(paths), side, max(channels for _, channels in sample))
    kept, spans, unreadable = list[int](), dict[int, Span](), list[str]()
    results = _decoded(paths, side, settings.crop, usual_side)
    with tqdm(results, settings.title, len(paths), leave=False, unit="image", delay=2, disable=None) as progress:
        for place, result in enumerate(progress):
            if isinstance(result, str):
                unreadable.append(f"\n  {paths[place]}: {result}")
                if len(unreadable) == _MOST_NAMED and not settings.skip_unreadable:
                    break
                continue
            pixels, span = result
            if pixels.shape[-1] > images.shape[-1]:  # colour, after nothing but grey
                grey, images = images, _allocate(len(paths), side, 3)
                images[: len(kept)] = grey[: len(kept)]
                del grey
            if span:
                spans[len(kept)] = span
            images[len(kept)] = pixels
            kept.append(place)
    if unreadable and not settings.skip_unreadable:
        more = ", and perhaps more" * (len(unreadable) == _MOST_NAMED)
        raise InputError(
            f"can't read these pictures{more}:{''.join(sorted(unreadable))}\n"
            "Repair or remove them, or leave them out with data.skip_unreadable=true"
        )
    if unreadable:
        log.warning("Not using pictures that can't be read:%s", "".join(sorted(unreadable)))
    _share_one_scale(images, spans)
    return images[: len(kept)], kept


def _allocate(count: int, side: int, channels: int) -> Images:
    require_room(count, side, channels)
    return np.empty((count, side, side, channels), np.uint8)


def _decoded(paths: list[str], side: int, crop: bool, usual_side: int) -> Iterator[Decoded]:
    """In order, from as many processes as the work is worth. For small pictures, threads would queue for the GIL."""
    cost = usual_side**2 + _PIXELS_PER_FILE
    workers = min(torch.get_num_threads(), len(paths) * cost // _PIXELS_PER_WORKER)
    loader = DataLoader[str](
        paths,  # type: ignore[arg-type]
        batch_size=max(1, min(_PIXELS_PER_WORKER // max(cost, side**2), 256)),
        num_workers=0 if workers < 2 or multiprocessing.current_process().daemon else workers,
        collate_fn=partial(_decode_each, side=side, crop=crop),
        generator=torch.Generator(),  # or it would draw from the caller's
    )
    return itertools.chain.from_iterable(loader)


def _decode_each(paths: list[str], side: int, crop: bool) -> list[Decoded]:
    results: list[Decoded] = []
    for path in paths:
        try:
            results.append(decode(path, side, crop))
        except Exception as error:  # a damaged file can raise anything
            results.append(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    return results


def _share_one_scale(images: Images, spans: dict[int, Span]) -> None:
    """Put pictures of more than 8 bits on one scale, so that a brighter one stays brighter.

    Cameras store 10 to 14 bits in 16, so integers are scaled by the least depth that holds them all.
    """
    for integers in (True, False):
        if alike := {place: span for place, span in spans.items() if span.integers == integers}:
            low, high = min(0, *(s.low for s in alike.values())), max(s.high for s in alike.values())
            if integers:
                high = next((2**bits - 1 for bits in _BIT_DEPTHS if high < 2**bits), high)
            for place, span in alike.items():
                levels = (np.linspace(span.low, span.high, 256) - low) * (255 / (high - low or 1))
                images[place] = np.rint(levels).clip(0, 255).astype(np.uint8)[images[place]]
