"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from their IDX files."""

import gzip
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.datasets import MNIST, FashionMNIST

from mirrorlab.deep.downloads import download, verify
from mirrorlab.deep.images import DIGITS, ImageSet, channel_statistics, existing_root
from mirrorlab.errors import InputError

_MOST_FILE_BYTES = 64 << 20  # the largest official file has 47 MB unpacked


def load_mnist(title: str, root: str | None) -> ImageSet:
    """Read the four official files from `root`, or download them once. `title` is MNIST or Fashion-MNIST."""
    release = MNIST if title == "MNIST" else FashionMNIST
    arrays = []
    for name, md5 in release.resources:
        if root is None:
            file = download(title, [mirror + name for mirror in release.mirrors], md5, f"{release.__name__}/raw/{name}")
        else:
            file = _find(existing_root(root), release.__name__, name, title)
        with file.open("rb") as stream:
            content = stream.read(_MOST_FILE_BYTES)
        verify(content, "md5", md5, str(file), title)
        arrays.append(_from_idx(gzip.decompress(content)))
    train, train_labels, test, test_labels = arrays
    parts = train[..., None], train_labels.astype(np.int64), test[..., None], test_labels.astype(np.int64)
    classes = DIGITS if release is MNIST else tuple(release.classes)
    return ImageSet(title, *parts, *channel_statistics(parts[0]), "test", classes)


def _find(root: Path, folder: str, name: str, title: str) -> Path:
    for place in (root / folder / "raw", root / folder, root / "raw", root):
        if (place / name).is_file():
            return place / name
    raise InputError(f"no {title} in {root}: expected {name}, there or in {folder}/raw/")


def _from_idx(content: bytes) -> NDArray[Any]:
    """The fourth byte is the number of axes, whose lengths come next."""
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy()
