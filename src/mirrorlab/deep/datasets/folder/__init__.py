"""A user's class folders as an image set: listed, decoded, and split so that no picture is on both sides."""

import hashlib
import logging
import os
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from mirrorlab.deep.datasets.folder.bit_depth import share_one_scale
from mirrorlab.deep.datasets.folder.layout import list_pictures
from mirrorlab.deep.datasets.folder.reading import read_pictures
from mirrorlab.deep.datasets.images import Images, ImageSet, channel_statistics, existing_root, fingerprints
from mirrorlab.deep.datasets.settings import DataSettings
from mirrorlab.errors import InputError, first_few

_MOST_CLASSES_NAMED = 100

log = logging.getLogger(__name__)


def load_folder(settings: DataSettings) -> ImageSet:
    root = existing_root(str(settings.root))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # odd metadata, and pictures that are merely large
        listing = list_pictures(root, settings.held_out)
        classes, shuffled = tuple(listing.train), [_shuffled(paths) for paths in listing.train.values()]
        if listing.held:
            train, held = _interleaved(shuffled), _interleaved([listing.held.get(name, []) for name in classes])
        else:
            train, held = _split([[[path] for path in paths] for paths in shuffled], settings.held_share)
        images, pictures = read_pictures([*train, *held], settings)

    # What a picture has in common with its copies. Unreadable pictures have no entry.
    content: dict[str, Hashable] = {
        path: (picture, pixels) for (path, picture), pixels in zip(pictures.items(), fingerprints(images), strict=True)
    }
    train, held = ({path: label for path, label in part.items() if path in content} for part in (train, held))
    if (copies := _copies(train, held, content)) and not listing.held:
        train, held = _split([_grouped(paths, content) for paths in shuffled], settings.held_share)
        copies = _copies(train, held, content)
    if copies:
        log.warning("Not training on copies of held-out pictures: %s", first_few(sorted(copies)))
        train = {path: label for path, label in train.items() if path not in copies}

    train_counts, held_counts = Counter(train.values()), Counter(held.values())
    if lost := [name for label, name in enumerate(classes) if not train_counts[label]]:
        raise InputError(
            f"every training picture of {first_few(lost)} in {root} is unreadable or a copy of a held-out one"
        )
    if not held:
        raise InputError(f"{root} has too few pictures to hold any out: a class needs two or more that differ")
    counts = [f"{name} {train_counts[label]:,} + {held_counts[label]:,}" for label, name in enumerate(classes)]
    log.warning(
        "%d classes (training + %s): %s", len(classes), listing.held_out, first_few(counts, _MOST_CLASSES_NAMED)
    )

    rows = {path: row for row, path in enumerate(pictures)}
    images = _reordered(images, [rows[path] for path in (*train, *held)])
    share_one_scale(images, {path: pictures[path] for path in (*train, *held)}, len(train))
    train_images, held_images = np.split(images, [len(train)])
    train_labels, held_labels = (np.array(list(part.values()), np.int64) for part in (train, held))
    parts = train_images, train_labels, held_images, held_labels
    return ImageSet(settings.title, *parts, *channel_statistics(train_images), listing.held_out, classes)


def _shuffled(paths: list[str]) -> list[str]:
    """In the order of a hash of their names: the same on every machine, and little changed by new pictures."""

    def key(path: str) -> bytes:
        return hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", path.rpartition(os.sep)[2]))).digest()

    return sorted(paths, key=key)


def _split(classes: list[list[list[str]]], share: float) -> tuple[dict[str, int], dict[str, int]]:
    """Hold out a share of each class's groups of paths, with at least one group on each side if it has two."""
    train, held = [], []
    for groups in classes:
        count = min(max(1, round(share * len(groups))), len(groups) - 1)
        held.append([path for group in groups[:count] for path in group])
        train.append([path for group in groups[count:] for path in group])
    return _interleaved(train), _interleaved(held)


def _interleaved(classes: list[list[str]]) -> dict[str, int]:
    """Each path's label. Classes are spread evenly, so that the tail that `train.validation` takes is stratified."""
    spread = [
        (rank / len(paths), label, path) for label, paths in enumerate(classes) for rank, path in enumerate(paths)
    ]
    return {path: label for _, label, path in sorted(spread)}


def _grouped(paths: list[str], content: dict[str, Hashable]) -> list[list[str]]:
    """The readable paths, with each picture's copies in one group."""
    groups = defaultdict(list)
    for path in paths:
        if path in content:
            groups[content[path]].append(path)
    return list(groups.values())


def _copies(train: dict[str, int], held: dict[str, int], content: dict[str, Hashable]) -> set[str]:
    """The paths of the training pictures that are also held out."""
    held_out = {content[path] for path in held}
    return {path for path in train if content[path] in held_out}


def _reordered(images: Images, rows: list[int]) -> Images:
    """`images[rows]`, in place and one line of pixels at a time, because a second copy may not fit in memory."""
    if rows != list(range(len(rows))):
        for line in range(images.shape[1]):
            images[: len(rows), line] = images[rows, line]
    return images[: len(rows)]
