"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton, 2009), from their official files."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.datasets import CIFAR10, CIFAR100

from mirrorlab.deep.datasets.images import Images, ImageSet, Labels, channel_statistics, existing_root
from mirrorlab.deep.datasets.official import File, download, read_files
from mirrorlab.errors import InputError

# SHA-1 of each file of CIFAR-10's binary release. Its Python release is checked in the same layout.
CHECKSUMS = {
    "data_batch_1": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
    "data_batch_2": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
    "data_batch_3": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
    "data_batch_4": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
    "data_batch_5": "26e2849e66a845b7f1e4614ae70f4889ae604628",
    "test_batch": "67eb016db431130d61cd03c7ad570b013799c88c",
}
_RECORD_BYTES = 1 + 3 * 32 * 32
# The published protocol's normalization.
_MEAN, _DEVIATION = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)

Records = NDArray[np.uint8]


def load_cifar10(root: str | None) -> ImageSet:
    """Read either official form, packed or unpacked, from `root`. With no root, download it once."""
    folders, archives = ["cifar-10-batches-bin", CIFAR10.base_folder], ["cifar-10-binary.tar.gz", CIFAR10.filename]
    files = _read("CIFAR-10", CIFAR10, root, folders, archives, list(CHECKSUMS))
    *train, test = map(_verified_records, files, CHECKSUMS.values())
    statistics = 255 * np.array(_MEAN), 255 * np.array(_DEVIATION)
    return ImageSet("CIFAR-10", *_split(np.concatenate(train)), *_split(test), *statistics)


def load_cifar100(root: str | None) -> ImageSet:
    """The same for the Python form of CIFAR-100, with its 100 fine labels."""
    sums = dict([*CIFAR100.train_list, *CIFAR100.test_list, ("meta", CIFAR100.meta["md5"])])
    files = _read("CIFAR-100", CIFAR100, root, [CIFAR100.base_folder], [CIFAR100.filename], list(sums))
    for file, checksum in zip(files, sums.values(), strict=True):
        file.verify("md5", checksum, "CIFAR-100")
    train, test, meta = map(_unpickled, files)
    train, test = ((_images(part["data"]), np.array(part["fine_labels"], np.int64)) for part in (train, test))
    return ImageSet("CIFAR-100", *train, *test, *channel_statistics(train[0]), "test", tuple(meta["fine_label_names"]))


def _read(
    title: str, release: Any, root: str | None, folders: list[str], archives: list[str], names: Sequence[str]
) -> list[File]:
    """`release` is torchvision's class. A browser may have unpacked an archive as far as its .tar."""
    source = download(title, [release.url], release.tgz_md5, release.filename) if root is None else existing_root(root)
    return read_files(title, source, [*folders, *archives, *(name.removesuffix(".gz") for name in archives)], names)


def _images(planes: Records) -> Images:
    return np.ascontiguousarray(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))


def _split(records: Records) -> tuple[Images, Labels]:
    return _images(records[:, 1:]), records[:, 0].astype(np.int64)


def _verified_records(file: File, checksum: str) -> Records:
    if not file.place.endswith(".bin"):
        file = file._replace(content=_unpickled(file, _as_binary))
    file.verify("sha1", checksum, "CIFAR-10")
    return np.frombuffer(file.content, np.uint8).reshape(-1, _RECORD_BYTES)


def _as_binary(batch: Any) -> bytes:
    return np.column_stack([np.asarray(batch["labels"], np.uint8), batch["data"]]).tobytes()


class _ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain data, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in {("numpy", "ndarray"), ("numpy", "dtype")}:
            return getattr(np, name)
        if name == "_reconstruct" and module in {"numpy.core.multiarray", "numpy._core.multiarray"}:
            return np.empty(0).__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickled(file: File, convert: Callable[[Any], Any] = dict) -> Any:
    try:
        return convert(_ArraysOnly(io.BytesIO(file.content), encoding="latin1").load())
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{file.place} is damaged: {error}") from error
