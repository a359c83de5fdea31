"""The cells of a table. A number keeps its value for the CSV file, and `str` formats it for the page and for LaTeX."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:  # it loads SciPy, which would double the time that `mirrorlab predict` takes to start
    from mirrorlab.stats import Estimate

MISSING = "–"


@dataclass(frozen=True)
class Number:
    """A measurement with its format, such as ".2f". None is a missing one.

    A `flag`, such as "stopped short", is a † on the page and has a column of its own in the CSV file.
    """

    value: float | None
    spec: str = ".3g"
    flag: str = ""

    def __str__(self) -> str:
        return "† " * bool(self.flag) + number(self.value, self.spec)


@dataclass(frozen=True)
class Mean:
    """A mean with its confidence interval, shown as "0.51 (0.47 to 0.55)". It is three columns in the CSV file."""

    value: float | None
    interval: Sequence[float] | None
    spec: str = ".3g"

    @classmethod
    def of(cls, estimate: "Estimate", spec: str = ".3g") -> Self:
        return cls(estimate.mean, estimate.interval, spec)

    def __str__(self) -> str:
        ends = f" ({span(self.interval, self.spec)})" if self.interval else ""
        return number(self.value, self.spec) + ends


Cell = str | int | Number | Mean


def number(value: float | None, spec: str = ".1e") -> str:
    if value is None or math.isnan(value):
        return MISSING
    # With the z option, what rounds to zero is never printed as "-0.000".
    return format(value, re.sub(r"^\+?(?=\.\d+[f%])", r"\g<0>z", spec))


def span(bounds: Sequence[float] | None, spec: str = ".2f") -> str:
    return MISSING if bounds is None else " to ".join(number(end, spec) for end in bounds)


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """Such as "l1, l2 and l3"."""
    *most, last = list(items) or ["none"]
    return f"{', '.join(most)} {conjunction} {last}" if most else last
