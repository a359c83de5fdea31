"""Stored measurements as text."""

from collections.abc import Iterable

from mirrorlab.files import Record

MISSING = "–"


def number(value: float | None, spec: str = ".1e") -> str:
    return MISSING if value is None else format(value, spec)


def with_interval(estimate: Record, spec: str = ".2f") -> str:
    """The mean ± half of its interval."""
    mean, bounds = estimate["mean"], estimate["interval"]
    return number(mean, spec) + (f" ± {bounds[1] - mean:{spec.lstrip('+')}}" if bounds else "")


def listed(items: Iterable[str]) -> str:
    *most, last = list(items) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last
