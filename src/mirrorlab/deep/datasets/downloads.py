"""Official files of data sets, fetched once by torchvision and checked against its checksums."""

import hashlib
import http.client
import socket
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from torchvision.datasets.utils import download_url

from mirrorlab.errors import InputError
from mirrorlab.files import replacing

STALLED_SECONDS = 30.0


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


def verify(content: bytes, algorithm: str, checksum: str, where: str, title: str) -> None:
    if hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() != checksum:
        raise InputError(f"{where} is damaged: its checksum is not that of the official {title}")
