"""Which code made a result."""

import hashlib
import subprocess
from functools import cache

from mirrorlab.app.paths import CHECKOUT, PACKAGE


@cache
def commit() -> str | None:
    """The checkout's commit, with "-dirty" if its code or settings differ from it. None outside git."""
    if CHECKOUT is None or not (CHECKOUT / ".git").exists():
        return None
    try:
        head = _git("rev-parse", "--short=12", "HEAD")
        changes = _git("status", "--porcelain", "--", "src", "conf", "params.yaml")
    except (OSError, subprocess.CalledProcessError):
        return None
    return f"{head}-dirty" if changes else head


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=CHECKOUT, check=True, capture_output=True, text=True).stdout.strip()


@cache
def code_version() -> str:
    """The commit or, outside git, a hash of the source."""
    source = (file.read_bytes() for file in sorted(PACKAGE.glob("**/*.py")))
    return commit() or f"source-{hashlib.sha256(b''.join(source)).hexdigest()[:12]}"
