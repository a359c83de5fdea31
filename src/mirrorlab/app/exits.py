"""How a command ends when it can't finish: one message and a non-zero status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mirrorlab.errors import InputError


class RunFailed(Exception):
    """A run or a check did not give a usable result."""


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, RunFailed, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped.", file=sys.stderr)
        sys.exit(130)
