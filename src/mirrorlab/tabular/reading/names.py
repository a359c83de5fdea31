"""How the names of columns are compared, and how they are quoted in messages."""

import unicodedata
from collections.abc import Sequence


def folded(name: str) -> str:
    """The same for names that differ only in letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listing(names: Sequence[str], most: int = 6) -> str:
    named = [quoted(name) for name in names if name]
    return ", ".join(named[:most]) + (f" and {len(named) - most:,} more" if len(named) > most else "")
