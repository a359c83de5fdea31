"""Decoding many picture files, in parallel, into one array."""

import itertools
import logging
import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from mirrorlab.deep.datasets.images import Images
from mirrorlab.deep.datasets.memory import require_room
from mirrorlab.deep.datasets.pictures import Picture, decode, header
from mirrorlab.deep.datasets.settings import DataSettings
from mirrorlab.errors import InputError

LARGEST_DEFAULT_SIDE = 64
_SAMPLE = 64  # headers that are read to choose the side
_MOST_NAMED = 20
# Opening a file, and starting a process, take about as long as decoding this many pixels.
_PIXELS_PER_FILE, _PIXELS_PER_WORKER = 8_000, 4_000_000

Decoded = tuple[Images, Picture] | str  # or why it can't be read
log = logging.getLogger(__name__)


def read_pictures(paths: list[str], settings: DataSettings) -> tuple[Images, dict[str, Picture]]:
    """The pixels of the pictures that can be read, and in the same order their descriptions, by path."""
    sample = [found for path in paths[:_SAMPLE] if (found := header(path))] or [(LARGEST_DEFAULT_SIDE, 3)]
    usual_side = statistics.median_high(side for side, _ in sample)
    side = settings.size or min(LARGEST_DEFAULT_SIDE, max(4, usual_side))
    images = _allocate(len(paths), side, max(channels for _, channels in sample))
    pictures, unreadable = dict[str, Picture](), list[str]()
    results = _decoded(paths, side, settings.crop, usual_side)
    with tqdm(results, settings.title, len(paths), leave=False, unit="image", delay=2, disable=None) as progress:
        for result, path in zip(progress, paths, strict=True):
            if isinstance(result, str):
                unreadable.append(f"\n  {path}: {result}")
                if len(unreadable) == _MOST_NAMED and not settings.skip_unreadable:
                    break
                continue
            (pixels, picture), row = result, len(pictures)
            if pixels.shape[-1] > images.shape[-1]:  # colour, after nothing but grey
                grey, images = images, _allocate(len(paths), side, 3)
                images[:row] = grey[:row]
                del grey
            images[row], pictures[path] = pixels, picture
    if unreadable and not settings.skip_unreadable:
        more = ", and perhaps more" * (len(unreadable) == _MOST_NAMED)
        raise InputError(
            f"can't read these pictures{more}:{''.join(sorted(unreadable))}\n"
            "Repair or remove them, or leave them out with data.skip_unreadable=true"
        )
    if unreadable:
        log.warning("Not using pictures that can't be read:%s", "".join(sorted(unreadable)))
    return images[: len(pictures)], pictures


def _allocate(count: int, side: int, channels: int) -> Images:
    require_room(count, side, channels)
    return np.empty((count, side, side, channels), np.uint8)


def _decoded(paths: list[str], side: int, crop: bool, usual_side: int) -> Iterator[Decoded]:
    """In order, from as many processes as the work is worth. For small pictures, threads would queue for the GIL."""
    cost = usual_side**2 + _PIXELS_PER_FILE
    workers = min(torch.get_num_threads(), len(paths) * cost // _PIXELS_PER_WORKER)
    # A worker that is not forked imports torch again, and joblib's own workers can start others only by forking.
    method, process = "fork" if sys.platform == "linux" else "spawn", multiprocessing.current_process()
    parallel = workers > 1 and not process.daemon and (method == "fork" or not multiprocessing.parent_process())
    loader = DataLoader[str](
        paths,  # type: ignore[arg-type]
        batch_size=max(1, min(_PIXELS_PER_WORKER // max(cost, side**2), 256)),
        num_workers=workers if parallel else 0,
        multiprocessing_context=method if parallel else None,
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
