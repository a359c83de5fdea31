"""A user's own model or potential: importing it by name, and telling an edited one apart."""

import hashlib
import importlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from mirrorlab.errors import InputError


def imported(name: str, what: str) -> Any:
    """What module.Name stands for. This runs the module, so never give it a name from a result or a checkpoint."""
    module, _, attribute = name.rpartition(".")
    with current_folder_importable(), blamed(f"can't import {what} {name} from {Path.cwd()}"):
        return getattr(importlib.import_module(module), attribute)


def file_digest(name: str, what: str) -> str:
    """A short hash of the file that defines module.Name."""
    found = imported(name, what)
    return _digest(inspect.getmodule(found) or sys.modules[name.rpartition(".")[0]])


@cache
def _digest(module: ModuleType) -> str:
    """Once for each import, because a sweep goes on with the code that it began with, whatever is edited meanwhile."""
    file = getattr(module, "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16] if file else ""


@contextmanager
def current_folder_importable() -> Iterator[None]:
    """An installed command does not have the current folder on its path, as `python -m` does."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextmanager
def blamed(failure: str, advice: str = "") -> Iterator[None]:
    """Shorten whatever a user's code raises to one line, with the place in their own files."""
    try:
        yield
    except (Exception, SystemExit) as error:  # a script may read the command line as it is imported
        frames = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_relative_to(Path.cwd())
            and "site-packages" not in frame.filename
            and not Path(frame.filename).is_relative_to(Path(__file__).parent)
        ]
        reason = (str(error).splitlines() or [""])[0].rstrip(".")
        raise InputError(f"{failure}: {type(error).__name__}: {reason}{''.join(frames[-1:])}{advice}") from error
