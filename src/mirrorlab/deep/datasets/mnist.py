"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from their IDX files."""

import gzip
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.datasets import MNIST, FashionMNIST

from mirrorlab.deep.datasets.downloads import download, verify
from mirrorlab.deep.datasets.images import DIGITS, ImageSet, channel_statistics, existing_root
from mirrorlab.errors import InputError

_MOST_FILE_BYTES = 64 << 20  # the largest official file has 47 MB unpacked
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
    arrays = []
    for (name, md5), unpacked_md5 in zip(release.resources, UNPACKED[title], strict=True):
        if root is None:
            file = download(title, [mirror + name for mirror in release.mirrors], md5, f"{release.__name__}/raw/{name}")
        else:
            file = _find(existing_root(root), release.__name__, name, title)
        with file.open("rb") as stream:
            content = stream.read(_MOST_FILE_BYTES)
        packed = file.suffix == ".gz"
        verify(content, "md5", md5 if packed else unpacked_md5, str(file), title)
        arrays.append(_from_idx(gzip.decompress(content) if packed else content))
    train, train_labels, test, test_labels = arrays
    parts = train[..., None], train_labels.astype(np.int64), test[..., None], test_labels.astype(np.int64)
    classes = DIGITS if release is MNIST else tuple(release.classes)
    return ImageSet(title, *parts, *channel_statistics(parts[0]), "test", classes)


def _find(root: Path, folder: str, name: str, title: str) -> Path:
    plain = name.removesuffix(".gz")
    for place in (root / folder / "raw", root / folder, root / "raw", root):
        for spelling in (name, plain, plain.replace("-idx", ".idx")):
            if (place / spelling).is_file():
                return place / spelling
    raise InputError(f"no {title} in {root}: expected {name} or {plain}, there or in {folder}/raw/")


def _from_idx(content: bytes) -> NDArray[Any]:
    """The fourth byte is the number of axes, whose lengths come next."""
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape).copy()
