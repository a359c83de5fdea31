"""Checkpoints and final weights on disk. They are read with PyTorch's restricted loader."""

import itertools
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from mirrorlab.errors import InputError
from mirrorlab.files import FORMAT, Record, replacing, without_format


def save(path: Path, state: Record) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        torch.save({"format": FORMAT, **state}, file)


def load(path: Path) -> Record:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is missing or damaged: delete it to train that run afresh") from error
    return without_format(state, path)


@contextmanager
def claim(folder: Path, key: str) -> Iterator[Path]:
    """The checkpoint file for `key`. An identical run that is still going keeps its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for copy in itertools.count():
        path = folder / f"{key}-{copy}.pt"
        try:
            held = FileLock(path.with_suffix(".lock")).acquire(blocking=False)
        except Timeout:
            continue
        with held:
            yield path
        return


def discard(path: Path) -> None:
    """Remove a claimed checkpoint whose run is over."""
    path.unlink(missing_ok=True)
    with suppress(OSError):  # Windows can't remove a lock that is held
        path.with_suffix(".lock").unlink()
