"""Output during training. A log file on a full disk, or a closed pipe, must not end a run."""

import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm


class _LossyStderr:
    """`sys.stderr`, without its errors."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            print(text, end="", file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


_ERR: Any = _LossyStderr()


def say(message: str) -> None:
    with tqdm.external_write_mode(_ERR), suppress(OSError):  # clears the bars, and draws them again
        print(message, flush=True)


def warn(message: str) -> None:
    tqdm.write(f"warning: {message}", _ERR)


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
