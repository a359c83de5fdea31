"""How a command's process starts and ends, and how it gives work to a second core."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mirrorlab.errors import InputError, RunFailed


@contextmanager
def quick_imports(*unused: str) -> Iterator[None]:
    """Pause the garbage collector, which would spend a third of torch's import time scanning objects that stay.

    Meanwhile the `unused` packages seem not to be installed, so that a library does not load them just in case.
    """
    hidden: dict[str, Any] = {name: None for name in unused if name not in sys.modules}
    sys.modules.update(hidden)
    gc.disable()
    try:
        yield
    finally:
        if "triton" not in sys.modules:  # which would report its frozen objects as leaks at exit
            gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


@contextmanager
def in_background[T](work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Do `work` in another process, which ends with the block. Yields a function that waits for the result."""
    from multiprocessing import get_context

    context: Any = get_context("fork" if sys.platform == "linux" else "spawn")  # a fork need not import again
    ours, theirs = context.Pipe(duplex=False)
    (process := context.Process(target=_send_result, args=(work, ours, theirs))).start()
    theirs.close()
    try:
        yield ours.recv
    finally:
        process.kill()
        process.join()


def _send_result(work: Callable[[], object], parents_end: Any, own_end: Any) -> None:
    parents_end.close()  # or sending to a parent that was killed would wait for ever
    with suppress(KeyboardInterrupt, BrokenPipeError):
        own_end.send(work())


@contextmanager
def short_errors() -> Iterator[None]:
    """End with one message and a non-zero status, and no traceback, on a failure that the user can act on."""
    try:
        yield
    except (InputError, RunFailed, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        sys.exit(130)
