"""How a command's process starts and ends."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mirrorlab.errors import InputError, RunFailed


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector, which would spend a third of torch's import time scanning objects that stay."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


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
