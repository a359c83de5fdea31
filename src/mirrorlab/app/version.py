"""Which code made a result."""

import subprocess
from contextlib import suppress
from functools import cache

from mirrorlab.app.paths import CHECKOUT, PACKAGE
from mirrorlab.own_code import short_hash


@cache
def code_version() -> str:
    """The checkout's commit, with "-dirty" if its code or settings differ from it. Outside git, a source hash."""
    if CHECKOUT and (CHECKOUT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            changes = _git("status", "--porcelain", "--", "src", "conf", "params.yaml")
            return _git("rev-parse", "--short=12", "HEAD") + "-dirty" * bool(changes)
    source = b"".join(file.read_bytes() for file in sorted(PACKAGE.glob("**/*.py")))
    return f"source-{short_hash(source)[:12]}"


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=CHECKOUT, stderr=subprocess.DEVNULL, text=True).strip()
