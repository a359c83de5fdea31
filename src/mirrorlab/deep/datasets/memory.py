"""Room for images in the host's memory."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from mirrorlab.errors import InputError

_USABLE_SHARE = 0.8  # the rest is for the network and its activations


def require_room(count: int, side: int, channels: int) -> None:
    """Refuse images that would not fit, and name a size at which they would."""
    needed, room = count * side * side * channels, _USABLE_SHARE * available_bytes()
    if needed > room:
        raise InputError(
            f"{count:,} images of {side}×{side} pixels need {needed / 1e9:.3g} GB of memory, and there is room for "
            f"{room / 1e9:.3g} GB. They fit at data.size={math.isqrt(int(room / count / channels))} or below"
        )


def available_bytes() -> int:
    return min(psutil.virtual_memory().available, *_limits(), 1 << 62)


def _limits(membership: Path = Path("/proc/self/cgroup"), groups: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """What a container or a Slurm job leaves to this process. psutil sees only the whole machine."""
    limits = []
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if file := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
                own = Path(name.lstrip("/"))
                for group in (own, *own.parents):
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        limits.append(int((groups / controller / group / file).read_text()))
    return [max(0, limit - psutil.Process().memory_info().rss) for limit in limits]
