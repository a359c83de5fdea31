"""Stored measurements as text."""

import re
from collections.abc import Iterable, Sequence

MISSING = "–"


def number(value: float | None, spec: str = ".1e") -> str:
    # With the z option, what rounds to zero is never printed as "-0.000".
    return MISSING if value is None else format(value, re.sub(r"^\+?(?=\.\d+[f%])", r"\g<0>z", spec))


def span(bounds: Sequence[float] | None, spec: str = ".2f") -> str:
    return MISSING if bounds is None else " to ".join(number(end, spec) for end in bounds)


def listed(items: Iterable[str]) -> str:
    *most, last = list(items) or ["none"]
    return f"{', '.join(most)} and {last}" if most else last
