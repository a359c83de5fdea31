"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton, 2009): find or download, and verify every byte that is used."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torchvision.datasets import CIFAR10, CIFAR100

from mirrorlab.deep.datasets.downloads import download, verify
from mirrorlab.deep.datasets.images import Images, ImageSet, Labels, channel_statistics, existing_root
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
_MOST_FILE_BYTES = 256 << 20  # the largest official file has 155 MB
# The published protocol's normalization.
_MEAN, _DEVIATION = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)

Records = NDArray[np.uint8]
Parser = Callable[[bytes, str, str], Any]  # from a file's bytes, its name, and its place for messages


def load_cifar10(root: str | None) -> ImageSet:
    """Read either official form, packed or unpacked, from `root`. With no root, download it once."""
    binary = "cifar-10-batches-bin", "cifar-10-binary.tar.gz"
    *train, test = _read("CIFAR-10", CIFAR10, root, list(CHECKSUMS), _verified_records, binary)
    statistics = 255 * np.array(_MEAN), 255 * np.array(_DEVIATION)
    return ImageSet("CIFAR-10", *_split(np.concatenate(train)), *_split(test), *statistics)


def load_cifar100(root: str | None) -> ImageSet:
    """The same for the Python form of CIFAR-100, with its 100 fine labels."""
    sums = dict([*CIFAR100.train_list, *CIFAR100.test_list, ("meta", CIFAR100.meta["md5"])])

    def verified(content: bytes, name: str, where: str) -> Any:
        verify(content, "md5", sums[name], where, "CIFAR-100")
        return _unpickled(content, where)

    train, test, meta = _read("CIFAR-100", CIFAR100, root, list(sums), verified)
    train, test = ((_images(part["data"]), np.array(part["fine_labels"], np.int64)) for part in (train, test))
    return ImageSet("CIFAR-100", *train, *test, *channel_statistics(train[0]), "test", tuple(meta["fine_label_names"]))


def _read(
    title: str, release: Any, root: str | None, names: list[str], parse: Parser, binary: tuple[str, ...] = ()
) -> list[Any]:
    """The named files, parsed. `release` is torchvision's class, and `binary` the other form's folder and archive."""
    files = {name + suffix: name for name in names for suffix in (["", ".bin"] if binary else [""])}
    if root is None:
        source = download(title, [release.url], release.tgz_md5, release.filename)
    elif (source := existing_root(root)).is_dir():
        source = _find(title, source, files, [*binary[:1], release.base_folder], [*binary[1:], release.filename])
    try:
        parsed = {files[file]: parse(content, files[file], where) for content, file, where in _contents(source, files)}
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{source} is damaged or unreadable: {str(error).splitlines()[0].rstrip(':')}") from error
    if missing := [name for name in names if name not in parsed]:
        raise InputError(f"{source} lacks {title}'s {', '.join(missing)}")
    return [parsed[name] for name in names]


def _find(title: str, root: Path, files: Collection[str], folders: list[str], archives: list[str]) -> Path:
    for folder in (*(root / name for name in folders), root):
        if any((folder / file).is_file() for file in files):
            return folder
    for archive in (root / name for packed in archives for name in (packed, packed.removesuffix(".gz"))):
        if archive.is_file():
            return archive
    raise InputError(f"no {title} in {root}: expected {'/, '.join(folders)}/ or {' or '.join(archives)}")


def _contents(source: Path, files: Collection[str]) -> Iterator[tuple[bytes, str, str]]:
    """The bytes, name and place of each of the files that a folder or an archive has."""
    if source.is_dir():
        for path in (source / file for file in files if (source / file).exists()):
            with path.open("rb") as opened:
                yield opened.read(_MOST_FILE_BYTES), path.name, str(path)
        return
    with tarfile.open(source) as members:
        for member in members:
            file = PurePosixPath(member.name).name
            if file in files and member.isfile() and (stream := members.extractfile(member)):
                yield stream.read(_MOST_FILE_BYTES), file, f"{source}: {member.name}"


def _images(planes: Records) -> Images:
    return np.ascontiguousarray(planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))


def _split(records: Records) -> tuple[Images, Labels]:
    return _images(records[:, 1:]), records[:, 0].astype(np.int64)


def _verified_records(content: bytes, name: str, where: str) -> Records:
    if not where.endswith(".bin"):
        content = _unpickled(content, where, _as_binary)
    verify(content, "sha1", CHECKSUMS[name], where, "CIFAR-10")
    return np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)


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


def _unpickled(content: bytes, where: str, convert: Callable[[Any], Any] = dict) -> Any:
    try:
        return convert(_ArraysOnly(io.BytesIO(content), encoding="latin1").load())
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{where} is damaged: {error}") from error
