"""Brings what earlier releases stored up to date. Nothing else in the package knows their formats."""

from typing import Any

Stored = dict[str, Any]


def run_config(stored: object) -> object:
    """0.1.0 had no `data` settings. It trained on digits or on CIFAR-10."""
    if not isinstance(stored, dict):
        return stored
    return {"data": {"name": "cifar10" if stored.get("images") == "CIFAR-10" else "digits"}, **stored}
