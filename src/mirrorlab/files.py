"""Stored files. Each is written atomically and carries the version of its format."""

import glob
import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from mirrorlab.errors import InputError, validated

FORMAT = 1
Arrays = Mapping[str, NDArray[Any]]


@contextmanager
def replacing(path: Path, keep_as: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds.

    The file that it replaces moves to `keep_as`, if that is given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield scratch
        _flush(scratch, os.O_RDWR)  # or a power cut could leave the new name on an empty file
        if keep_as and path.exists():
            path.replace(keep_as)
        scratch.replace(path)
        with suppress(OSError):  # Windows and some network drives can't flush a folder
            _flush(path.parent, os.O_RDONLY)
    finally:
        with suppress(OSError):
            scratch.unlink()


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_scratch(path: Path) -> None:
    """Remove what killed writers of `path` left behind. No other process may be writing it."""
    for scratch in path.parent.glob(f".{'[0-9a-f]' * 8}-{glob.escape(path.name)}"):
        with suppress(OSError):
            scratch.unlink()


def write_bytes(path: Path, content: bytes | memoryview, keep_as: Path | None = None) -> None:
    with replacing(path, keep_as) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_model(path: Path, value: object, *, version: int = FORMAT, indent: int | None = 1) -> None:
    """Store a pydantic model or a dataclass as JSON, with `version` under "format". JSON has no NaN: use None."""
    fields = TypeAdapter(type(value)).dump_python(value, mode="json", by_alias=True)
    write_text(path, json.dumps({"format": version, **fields}, indent=indent, allow_nan=False) + "\n")


def read_model[T](
    path: Path, kind: type[T], *, version: int = FORMAT, upgrade: Callable[[Any, int], Any] | None = None
) -> T:
    """Read and validate what `write_model` stored. `upgrade(fields, format)` brings an older format up to `version`."""
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {path}: {error}") from error
    found = pop_format(fields, path, version, oldest=1 if upgrade else version)
    try:
        return validated(kind, upgrade(fields, found) if upgrade and found != version else fields)
    except InputError as error:
        raise InputError(f"can't read {path}: {error}") from error


def pop_format(stored: object, path: Path, newest: int = FORMAT, oldest: int = FORMAT) -> int:
    """Take the version out of what was read from `path`, and refuse one that this code does not know."""
    found: Any = stored.pop("format", None) if isinstance(stored, dict) else None
    if found not in range(oldest, newest + 1):
        raise InputError(f"{path} has format {found}, and this mirrorlab reads format {newest}")
    return int(found)


def write_arrays(path: Path, arrays: Arrays) -> None:
    stored: dict[str, Any] = {"format": FORMAT, **arrays}
    with replacing(path) as scratch:
        np.savez(scratch, **stored)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"can't read {path}: {error}") from error
    pop_format(arrays, path)
    return arrays


def flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested mappings, under keys such as "train.lr"."""
    for key, value in nested.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def digest(*arrays: NDArray[Any]) -> str:
    """A short hash of the arrays' shapes and contents."""
    running = hashlib.sha256()
    for array in arrays:
        running.update(repr(array.shape).encode())
        running.update(np.ascontiguousarray(array).data)
    return running.hexdigest()[:16]
