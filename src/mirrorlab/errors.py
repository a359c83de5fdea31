"""Failures that a user can act on. The command line shows them as one message, without a traceback."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


class InputError(ValueError):
    """A setting or a file can't be used."""


class RunFailed(Exception):
    """A run or a check did not give a usable result."""


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Refuse a setting, quoting its value."""
    if not holds:
        raise InputError(f"{name} must be {expected}, got {value!r}")


def first_few(names: Sequence[str], most: int = 3) -> str:
    """Such as "a, b, c and 12 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def validated[T](kind: type[T], values: object, key: str = "") -> T:
    """Plain values as a pydantic model or a dataclass, or else an InputError that names the first bad one.

    `key` says where the values lie in the config, such as "train".
    """
    from pydantic import TypeAdapter, ValidationError  # not needed by `import mirrorlab` or `mirrorlab --help`

    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        raise InputError(_one_line(error.errors()[0], key)) from error


def _one_line(problem: "ErrorDetails", key: str) -> str:
    if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
        return str(cause)
    name = ".".join(str(part) for part in (key, *problem["loc"]) if part != "") or "the value"
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key {name!r}"
    if problem["type"] == "missing":
        return f"{name} is missing"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should ", "must ")
    return f"{name}{' ' if message.startswith('must ') else ': '}{message}, got {problem['input']!r:.80}"
