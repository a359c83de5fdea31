"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from their IDX files."""

import gzip
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.datasets import MNIST, FashionMNIST

from mirrorlab.deep.datasets.images import DIGITS, ImageSet, channel_statistics, existing_root
from mirrorlab.deep.datasets.official import download, plain_name, read_files

# torchvision has the MD5 of each packed file. These are of the unpacked ones, in the same order.
UNPACKED = {
    "MNIST": (
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ),
    "Fashion-MNIST": (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
}


def load_mnist(title: str, root: str | None) -> ImageSet:
    """Read the official files from `root`, packed or not, or download them once. `title` says which of the two."""
    release = MNIST if title == "MNIST" else FashionMNIST
    source = _downloaded(title, release) if root is None else existing_root(root)
    places = [f"{release.__name__}/raw", release.__name__, "raw"]
    files = read_files(title, source, places, [plain_name(name) for name, _ in release.resources])
    arrays = []
    for file, (_, packed_md5), unpacked_md5 in zip(files, release.resources, UNPACKED[title], strict=True):
        packed = file.place.endswith(".gz")
        file.verify("md5", packed_md5 if packed else unpacked_md5, title)
        arrays.append(_from_idx(gzip.decompress(file.content) if packed else file.content))
    train, train_labels, test, test_labels = arrays
    parts = train[..., None], train_labels.astype(np.int64), test[..., None], test_labels.astype(np.int64)
    classes = DIGITS if release is MNIST else tuple(release.classes)
    return ImageSet(title, *parts, *channel_statistics(parts[0]), "test", classes)


def _downloaded(title: str, release: Any) -> Path:
    """The folder in the user's cache that holds the four files."""
    for name, md5 in release.resources:
        file = download(title, [mirror + name for mirror in release.mirrors], md5, f"{release.__name__}/raw/{name}")
    return file.parent


def _from_idx(content: bytes) -> NDArray[Any]:
    """The fourth byte is the number of axes, whose lengths come next."""
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy()
