"""How a potential is named to a reader."""

from collections.abc import Mapping
from typing import Any

_SYMBOLS = {"beta": "β", "l1": "λ"}


def numbers(potential: Mapping[str, Any]) -> dict[str, float]:
    """The numeric settings of a potential, as results store it."""
    shown = {key: value for key, value in potential.items() if key != "published_accuracy"}
    return {key: value for key, value in shown.items() if type(value) in (int, float)}


def label(potential: Mapping[str, Any], *remarks: str) -> str:
    """Such as "l1 (q = 1.1)"."""
    details = [*(f"{_SYMBOLS.get(key, key)} = {value:g}" for key, value in numbers(potential).items()), *remarks]
    return f"{potential['name']} ({', '.join(details)})" if details else potential["name"]
