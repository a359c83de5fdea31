"""Train the CIFAR-10 networks on a GPU, run its checks and benchmarks, and record it all in published/."""

import argparse
import fnmatch
import itertools
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from mirrorlab.app.config import compose
from mirrorlab.app.paths import HOME, PACKAGE, checkpoints
from mirrorlab.app.process import short_errors
from mirrorlab.app.publishing.pieces import Piece, Publication
from mirrorlab.app.publishing.record import collect, record, recorded
from mirrorlab.app.runner import run_jobs
from mirrorlab.app.runner.resuming import discard_checkpoints
from mirrorlab.app.signals import Paused
from mirrorlab.app.version import code_version
from mirrorlab.deep.job import NetworkJob, Pacing
from mirrorlab.deep.result import RESULT_FILE
from mirrorlab.errors import InputError, RunFailed, require
from mirrorlab.files import write_text

_TIME_IS_UP = "Time is up. The same command goes on, and --list shows what is left."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m src.publish", description=__doc__)
    parser.add_argument("pieces", nargs="*", help="names or patterns such as 'fast-*' (default: all but 'tune-*')")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop with a checkpoint after this long")
    parser.add_argument("--list", action="store_true", help="show the pieces and which are done")
    parser.add_argument("--collect", action="store_true", help="only rebuild the table and the README from the runs")
    parser.add_argument(
        "--data-root", type=lambda path: str(Path(path).expanduser().resolve()), help="CIFAR-10's folder"
    )
    parser.add_argument("--commit", help="this code's commit, for a copy that has no git history")
    parser.add_argument("--rehearse", action="store_true", help="tiny runs on digits, written to runs/rehearsal")
    with short_errors():
        _publish(parser.parse_args())


def _publish(options: argparse.Namespace) -> None:
    require(options.minutes > 0, "--minutes", options.minutes, "above 0")
    deadline = time.monotonic() + 60 * options.minutes
    publication = Publication(options.data_root, options.commit or code_version(), options.rehearse)
    pieces = {piece.file.stem: piece for piece in publication.pieces()}
    if options.list:
        for name, piece in pieces.items():
            print(f"{name:20} {'done' if piece.file.exists() else 'to do'}")
        return
    if options.collect:
        collect(publication)
        return
    if unknown := [pattern for pattern in options.pieces if not fnmatch.filter(pieces, pattern)]:
        raise InputError(f"no piece matches {unknown[0]!r}: see --list")
    if not options.rehearse:
        compose(["device=cuda"])
        if not re.fullmatch("[0-9a-f]{7,40}", commit := publication.commit):
            raise InputError(f"published runs must name a commit, got {commit}: commit first, or pass --commit")

    recorded(publication)
    patterns = options.pieces or ["paper-*", "fast-*", "checks-*", "speed-*"]
    chosen = [piece for name, piece in pieces.items() if any(fnmatch.fnmatch(name, each) for each in patterns)]
    try:
        work_through(publication, chosen, deadline)
    finally:
        collect(publication)


def work_through(publication: Publication, pieces: Iterable[Piece], deadline: float) -> None:
    """Do the pieces that are left, in order, until `time.monotonic()` passes `deadline`."""
    failures, left = [], [piece for piece in pieces if not piece.file.exists()]
    for _, neighbours in itertools.groupby(left, lambda piece: piece.group or piece.file):
        if time.monotonic() >= deadline:
            raise Paused(_TIME_IS_UP)
        group = list(neighbours)
        print("==", *(piece.file.stem for piece in group), flush=True)
        file, words, _ = group[0]
        if not isinstance(words, list):
            _train(publication, {file: job for file, job, _ in group if isinstance(job, NetworkJob)}, deadline)
        elif not _execute(publication, file, words, deadline):
            failures.append(file.stem)
            if "pytest" in words:  # nothing measured after a failed check could be trusted
                break
    if failures:
        raise RunFailed(f"{' and '.join(failures)} failed")


def _execute(publication: Publication, file: Path, words: list[str], deadline: float) -> bool:
    """Keep the output of `python -m WORDS` in `file`, if it succeeds."""
    this_code = os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, "-m", *words], {**os.environ, "PYTHONPATH": this_code}
    seconds = deadline - time.monotonic() if math.isfinite(deadline) else None
    try:
        done = subprocess.run(command, cwd=HOME, env=environment, stdout=subprocess.PIPE, timeout=seconds)
    except subprocess.TimeoutExpired as stop:
        print((stop.output or b"").decode(errors="replace"))
        raise Paused(_TIME_IS_UP) from None
    print(output := done.stdout.decode(errors="replace"))
    if done.returncode == 0:
        write_text(file, f"commit {publication.commit}\n{output}")
    return done.returncode == 0


def _train(publication: Publication, jobs: dict[Path, NetworkJob], deadline: float) -> None:
    """Train these at once, and record those that finish even if the others are stopped."""
    folders = {job.method: publication.scratch / file.stem for file, job in jobs.items()}
    for folder in folders.values():
        (folder / RESULT_FILE).unlink(missing_ok=True)
    pacing = Pacing(together=len(jobs), checkpoint_seconds=publication.base.checkpoint_seconds)
    images, store = publication.images, checkpoints("publish")
    try:
        # The checkpoints are kept until a run is recorded, because measuring its distances takes a while.
        run_jobs([*jobs.values()], pacing, images, lambda run: folders[run.method], store, None, deadline, keep=True)
    finally:
        for file, job in jobs.items():
            if (folders[job.method] / RESULT_FILE).exists():
                record(publication, folders[job.method], file)
                discard_checkpoints(job, images, store)
