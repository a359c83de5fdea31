"""`key=value` words whose values are taken literally. Hydra's grammar would trip over paths and column names."""

import difflib
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from mirrorlab.errors import InputError, require, validated

Settings = TypeVar("Settings", bound=BaseModel)


def parse(kind: type[Settings], words: Sequence[str]) -> Settings:
    """The settings that the words give. A key whose default is () may be given many times."""
    fields = kind.model_fields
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
            values[key] = (*values.get(key, ()), text)
        elif key in values:
            raise InputError(f"{key} is given twice")
        else:
            values[key] = text
    for key, field in fields.items():
        if key not in values and field.is_required():
            raise InputError(f"{key}= is missing: {field.description}. See --help")
    return validated(kind, values)


def usage(kind: type[BaseModel]) -> str:
    lines = [kind.__doc__ or "", ""]
    for key, field in sorted(kind.model_fields.items(), key=lambda item: not item[1].is_required()):
        default = "..." if field.is_required() or field.default in (None, (), "") else str(field.default).lower()
        lines.append(f"  {f'{key}={default}':<22} {field.description}")
    return "\n".join(lines)
