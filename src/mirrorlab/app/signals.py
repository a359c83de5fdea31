"""Requests to stop: Ctrl-C, SIGTERM, and submitit's warning that a job must be requeued."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# When Slurm preempts a job, submitit's own signal may come just after the SIGTERM.
_REQUEUE_WAIT_SECONDS = 3.0

_received: list[int] = []
_deferring = False


class Paused(KeyboardInterrupt):
    """Training was stopped on request, after a checkpoint."""


def stop_requested() -> bool:
    return bool(_received)


@contextmanager
def deferred(on_request: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Only note the signals, so that training can stop once its state is whole. A second Ctrl-C stops at once.

    A second SIGTERM does not, because schedulers repeat it, and follow it with SIGKILL when they can't wait.
    """
    global _deferring
    if _deferring or threading.current_thread() is not threading.main_thread():
        yield
        return

    def request(number: int, _: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise KeyboardInterrupt
        _received.append(number)
        on_request()

    requeue = _requeue_signal()
    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM, requeue) if number}
    _deferring = True
    try:
        yield
    except Paused:
        if requeue:
            end = time.monotonic() + _REQUEUE_WAIT_SECONDS
            while requeue not in _received and time.monotonic() < end:
                time.sleep(0.05)
            if requeue in _received and callable(handler := before[requeue]):
                handler(requeue, None)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _deferring = False
        _received.clear()


def _requeue_signal() -> int | None:
    """Under submitit, the signal whose handler requeues the job and exits."""
    if "SUBMITIT_EXECUTOR" not in os.environ:
        return None
    return getattr(signal, f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL', 'USR2')}")
