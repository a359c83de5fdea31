"""`key=value` words whose values are taken literally. Hydra's grammar would trip over paths and column names."""

import dataclasses
import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from mirrorlab.errors import InputError, require

Settings = TypeVar("Settings")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


def option(meaning: str, default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"meaning": meaning})


def parse(kind: type[Settings], words: Sequence[str]) -> Settings:
    """Fill a dataclass of `option`s. One whose default is () may be given many times."""
    fields = _fields(kind)
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals:
            raise InputError(f'expected key=value, got {word!r}. Put quotes around a value with spaces: "key=a b"')
        if key not in fields:
            near = difflib.get_close_matches(key, fields, n=1)
            raise InputError(f"unknown key {key!r}: " + (f"did you mean {near[0]}?" if near else "see --help"))
        require(bool(text), key, text, "given a value")
        if fields[key].default == ():
            values[key] = (*values.get(key, ()), _convert(key, text, str))
        elif key in values:
            raise InputError(f"{key} is given twice")
        else:
            values[key] = _convert(key, text, fields[key].type)
    for key, field in fields.items():
        if key not in values and field.default is dataclasses.MISSING:
            raise InputError(f"{key}= is missing: {field.metadata['meaning']}. See --help")
    return kind(**values)


def usage(kind: type) -> str:
    lines = [kind.__doc__ or "", ""]
    for key, field in _fields(kind).items():
        default = "..." if field.default in (dataclasses.MISSING, (), "") else str(field.default).lower()
        lines.append(f"  {f'{key}={default}':<22} {field.metadata['meaning']}")
    return "\n".join(lines)


def _fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind)}


def _convert(key: str, text: str, kind: object) -> object:
    if kind is bool:
        require(text.lower() in _TRUTH, key, text, "true or false")
        return _TRUTH[text.lower()]
    if kind is int:
        require(text.isdecimal() and len(text) < 10, key, text, "a whole number from 0 to 999999999")
        return int(text)
    return Path(os.path.expanduser(text)) if kind is Path else text  # noqa: PTH111 (Path's raises on "~draft.csv")
