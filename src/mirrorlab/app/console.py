"""Output during training. A log file on a full disk, or a closed pipe, must not end a run."""

import sys
from contextlib import suppress
from typing import Any, TextIO, cast

from tqdm import tqdm


class _Lossy:
    """One of the streams of `sys`, without its errors."""

    def __init__(self, name: str) -> None:
        self._name = name

    def write(self, text: str) -> None:
        with suppress(OSError):
            stream = getattr(sys, self._name)
            stream.write(text)
            stream.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(sys, self._name), name)


_OUT, _ERR = (cast(TextIO, _Lossy(name)) for name in ("stdout", "stderr"))


def say(message: str, stream: TextIO = _OUT) -> None:
    with tqdm.external_write_mode(_ERR):  # clears the bars, and draws them again
        stream.write(f"{message}\n")


def warn(message: str) -> None:
    say(f"warning: {message}", _ERR)


def progress_bar(name: str, done: int, total: int) -> "tqdm[Any]":
    return tqdm(
        desc=name,
        total=total,
        initial=done,
        unit="step",
        leave=False,
        file=_ERR,
        dynamic_ncols=True,
        mininterval=0.2 if _ERR.isatty() else 20,
    )
