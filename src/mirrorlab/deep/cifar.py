"""CIFAR-10 (Krizhevsky, Nair and Hinton, 2009): find or download it, and verify every byte that is used."""

import hashlib
import http.client
import io
import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from torchvision.datasets import CIFAR10
from torchvision.datasets.utils import download_url

from mirrorlab.deep.images import ImageSet
from mirrorlab.errors import InputError
from mirrorlab.files import replacing

# SHA-1 of each file of the official binary release. The Python release is checked in the same layout.
CHECKSUMS = {
    "data_batch_1": "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
    "data_batch_2": "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
    "data_batch_3": "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
    "data_batch_4": "aab85764eb3584312d3c7f65fd2fd016e36a258e",
    "data_batch_5": "26e2849e66a845b7f1e4614ae70f4889ae604628",
    "test_batch": "67eb016db431130d61cd03c7ad570b013799c88c",
}
_FOLDERS = ("cifar-10-batches-bin", "cifar-10-batches-py", ".")
_ARCHIVES = tuple(f"cifar-10-{form}.tar{end}" for form in ("binary", "python") for end in (".gz", ""))
_RECORD_BYTES = 1 + 3 * 32 * 32
_MOST_BATCH_BYTES = 64 << 20  # an official batch has 31 MB
# The published protocol's normalization.
_MEAN, _DEVIATION = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)

Records = NDArray[np.uint8]


def load_cifar10(root: str | None) -> ImageSet:
    """Read either official form, packed or unpacked, from `root`. With no root, download it once."""
    source = _download(Path.home() / ".cache" / "mirrorlab") if root is None else _find(Path(root).expanduser())
    try:
        batches = _read_folder(source) if source.is_dir() else _read_archive(source)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{source} is damaged or unreadable: {reason}") from error
    if missing := [name for name in CHECKSUMS if name not in batches]:
        raise InputError(f"{source} lacks CIFAR-10's {', '.join(missing)}")

    *train, test = (batches[name] for name in CHECKSUMS)
    statistics = 255 * np.array(_MEAN), 255 * np.array(_DEVIATION)
    return ImageSet("CIFAR-10", *_split(np.concatenate(train)), *_split(test), *statistics)


def _split(records: Records) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(images), records[:, 0].astype(np.int64)


def _batch_name(filename: str) -> str | None:
    name = filename.removesuffix(".bin")
    return name if name in CHECKSUMS else None


def _find(root: Path) -> Path:
    if not root.exists():
        raise InputError(f"data.root does not exist: {root}")
    if root.is_file():
        return root
    for folder in (root / name for name in _FOLDERS):
        if any(_batch_name(file.name) for file in folder.glob("*batch*")):
            return folder
    for archive in (root / name for name in _ARCHIVES):
        if archive.is_file():
            return archive
    raise InputError(
        f"no CIFAR-10 in {root}: expected {_FOLDERS[0]}/, {_FOLDERS[1]}/, {_ARCHIVES[0]} or {_ARCHIVES[2]}"
    )


def _download(folder: Path) -> Path:
    archive = folder / CIFAR10.filename
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "download.lock"):
        if not archive.exists():
            try:
                with replacing(archive) as scratch:
                    download_url(CIFAR10.url, folder, scratch.name, CIFAR10.tgz_md5)
            except (OSError, RuntimeError, http.client.HTTPException) as error:
                raise InputError(
                    f"can't download {CIFAR10.url} ({error}). Set data.root to a folder that holds CIFAR-10"
                ) from error
    return archive


def _read_folder(folder: Path) -> dict[str, Records]:
    batches = {}
    for file in sorted(folder.iterdir()):
        if name := _batch_name(file.name):
            with file.open("rb") as stream:
                batches[name] = _verified(stream.read(_MOST_BATCH_BYTES), name, str(file))
    return batches


def _read_archive(archive: Path) -> dict[str, Records]:
    batches = {}
    with tarfile.open(archive) as members:
        for member in members:
            name = _batch_name(PurePosixPath(member.name).name)
            if name and member.isfile() and (stream := members.extractfile(member)):
                batches[name] = _verified(stream.read(_MOST_BATCH_BYTES), name, f"{archive}: {member.name}")
    return batches


def _verified(content: bytes, name: str, where: str) -> Records:
    if not where.endswith(".bin"):
        content = _pickle_as_binary(content, where)
    if hashlib.sha1(content, usedforsecurity=False).hexdigest() != CHECKSUMS[name]:
        raise InputError(f"{where} is damaged: its checksum is not that of the official CIFAR-10")
    return np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)


class _ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain data, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in {("numpy", "ndarray"), ("numpy", "dtype")}:
            return getattr(np, name)
        if name == "_reconstruct" and module in {"numpy.core.multiarray", "numpy._core.multiarray"}:
            return np.empty(0).__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _pickle_as_binary(content: bytes, where: str) -> bytes:
    try:
        batch = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        return np.column_stack([np.asarray(batch["labels"], np.uint8), batch["data"]]).tobytes()
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{where} is damaged: {error}") from error
