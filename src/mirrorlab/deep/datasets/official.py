"""The official files of published sets: found under `data.root` or downloaded once, and checked by their checksums."""

import hashlib
import http.client
import socket
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path
from torchvision.datasets.utils import download_url

from mirrorlab.errors import InputError
from mirrorlab.files import replacing

STALLED_SECONDS = 30.0
_MOST_FILE_BYTES = 256 << 20  # the largest official file has 155 MB


class File(NamedTuple):
    content: bytes
    place: str  # its path, for messages

    def verify(self, algorithm: str, checksum: str, title: str) -> None:
        if hashlib.new(algorithm, self.content, usedforsecurity=False).hexdigest() != checksum:
            raise InputError(f"{self.place} is damaged: its checksum is not that of the official {title}")


def read_files(title: str, root: Path, places: Sequence[str], names: Sequence[str]) -> list[File]:
    """The named files, from the first of the folders or archives at `places` that has any, or else from `root`."""
    for source in (*(root / place for place in places), root):
        try:
            found = dict(_files_in(source, names))
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise InputError(f"{source} is damaged or unreadable: {str(error).splitlines()[0].rstrip(':')}") from error
        if found:
            if missing := [name for name in names if name not in found]:
                raise InputError(f"{source} lacks {title}'s {', '.join(missing)}")
            return [found[name] for name in names]
    raise InputError(f"no {title} in {root}: expected files such as {names[0]}, there or in {' or '.join(places)}")


def _files_in(source: Path, names: Sequence[str]) -> Iterator[tuple[str, File]]:
    if source.is_dir():
        for path in sorted(source.iterdir()):
            if (name := plain_name(path.name)) in names and path.is_file():
                with path.open("rb") as opened:
                    yield name, File(opened.read(_MOST_FILE_BYTES), str(path))
    elif source.is_file():
        with tarfile.open(source) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                if (name := plain_name(member.name)) in names and (stream := archive.extractfile(member)):
                    yield name, File(stream.read(_MOST_FILE_BYTES), f"{source}: {member.name}")


def plain_name(path: str) -> str:
    """A file's name without what depends on its release, or on the program that unpacked it."""
    return PurePosixPath(path).name.removesuffix(".gz").removesuffix(".bin").replace(".idx", "-idx")


def download(title: str, urls: Sequence[str], md5: str, name: str) -> Path:
    """The file `name` in the user's cache, from the first of `urls` that gives it whole."""
    cache = user_cache_path("mirrorlab")
    file, failures = cache / name, []
    if file.exists():
        return file
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{md5}.lock"):  # the jobs of a sweep download it once
        for url in urls:
            try:
                if not file.exists():
                    _fetch(url, file, md5)
                return file
            except (OSError, RuntimeError, http.client.HTTPException) as error:
                failures.append(str(error))
    raise InputError(f"can't download {urls[0]} ({failures[0]}). Set data.root to a folder that holds {title}")


def _fetch(url: str, file: Path, md5: str) -> None:
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(STALLED_SECONDS)  # torchvision sets none, and would wait for ever
    try:
        with replacing(file) as scratch:
            download_url(url, file.parent, scratch.name, md5)
    finally:
        socket.setdefaulttimeout(usual_timeout)
