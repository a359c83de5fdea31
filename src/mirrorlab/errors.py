"""Failures that a user can act on. The command line shows them as one message, without a traceback."""


class InputError(ValueError):
    """A setting or a file can't be used."""


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Refuse a setting, quoting its value."""
    if not holds:
        raise InputError(f"{name} must be {expected}, got {value!r}")
