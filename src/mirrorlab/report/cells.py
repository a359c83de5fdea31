"""Stored measurements as text."""

from collections.abc import Iterable, Sequence

MISSING = "–"


def number(value: float | None, spec: str = ".1e") -> str:
    return MISSING if value is None else format(value, spec)


def span(bounds: Sequence[float] | None, spec: str = ".2f") -> str:
    return MISSING if bounds is None else f"{bounds[0]:{spec}} to {bounds[1]:{spec}}"


def listed(items: Iterable[str]) -> str:
    *most, last = list(items) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last
