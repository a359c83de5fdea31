"""A quicker start for commands that load large libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Torch's objects live until the end, yet the collector would spend a third of the import time scanning them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
