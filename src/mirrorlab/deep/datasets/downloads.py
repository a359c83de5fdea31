"""Official files of data sets, fetched once by torchvision and checked against its checksums."""

import hashlib
import http.client
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from torchvision.datasets.utils import download_url

from mirrorlab.errors import InputError
from mirrorlab.files import replacing


def download(title: str, urls: Sequence[str], md5: str, name: str) -> Path:
    """The file `name` in the user's cache, from the first of `urls` that gives it whole."""
    cache = Path.home() / ".cache" / "mirrorlab"
    file, failure = cache / name, ""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "download.lock"):
        for url in urls:
            if not file.exists():
                try:
                    with replacing(file) as scratch:
                        download_url(url, file.parent, scratch.name, md5)
                except (OSError, RuntimeError, http.client.HTTPException) as error:
                    failure = failure or str(error)
    if not file.exists():
        raise InputError(f"can't download {urls[0]} ({failure}). Set data.root to a folder that holds {title}")
    return file


def verify(content: bytes, algorithm: str, checksum: str, where: str, title: str) -> None:
    if hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() != checksum:
        raise InputError(f"{where} is damaged: its checksum is not that of the official {title}")
