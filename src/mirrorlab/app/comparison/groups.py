"""Training runs found under any folders, in groups that differ only by seed."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mirrorlab import migrations
from mirrorlab.deep.result import RESULT_FILE, STARTED_FILE, Result
from mirrorlab.errors import InputError
from mirrorlab.files import flattened
from mirrorlab.outcome import FITTED
from mirrorlab.studies.networks.results import Runs

UNFINISHED, UNREADABLE, REPEATED = "unfinished", "unreadable", "repeated seed"
# The data's own name and hash stand for where it was read from, and the rest follows from other settings.
_NOT_SETTINGS = ("seed", "departures", "images", "data.name", "data.root")
_FIRST = ("potential", "optimizer", "model", "data", "held_out", "study")
_LAST = ("capture", "model_digest", "data_hash")  # in a name only if nothing else tells groups apart
_MOST_IN_NAME = 4


@dataclass(frozen=True)
class FailedRun:
    path: Path
    status: str
    detail: str


@dataclass
class RunGroup:
    settings: dict[str, object]  # under keys such as "train.lr"
    files: dict[Path, Result]  # one for each seed
    name: str = ""

    @property
    def runs(self) -> Runs:
        return Runs(self.files.values())


@dataclass
class FoundRuns:
    groups: list[RunGroup] = field(default_factory=list)
    problems: list[FailedRun] = field(default_factory=list)

    @property
    def differing(self) -> list[str]:
        """The settings that are not the same in every group."""
        keys = {key for group in self.groups for key in group.settings}
        ranks = {key: (key in _LAST, (*_FIRST, *_LAST, key).index(key), key) for key in keys}
        return sorted((key for key in keys if _distinct(self.groups, [key]) > 1), key=ranks.__getitem__)


def collect(paths: Sequence[Path]) -> FoundRuns:
    """Copies of a result count once. Of several results for one seed, the newest counts and the rest are listed."""
    found, unique = FoundRuns(), dict[str, tuple[Path, Result]]()
    for file in sorted(_files(paths, found.problems), key=lambda file: (len(file.parts), file)):
        try:
            run = Result.read(file)
            unique.setdefault(run.model_dump_json(), (file, run))
        except InputError as error:
            found.problems.append(FailedRun(file, UNREADABLE, str(error).replace(str(file), "it")))

    alike: dict[str, dict[int, tuple[Path, Result]]] = {}
    for file, run in sorted(unique.values(), key=lambda pair: pair[0].stat().st_mtime, reverse=True):
        seeds = alike.setdefault(json.dumps(_settings(run), sort_keys=True), {})
        counted, _ = seeds.setdefault(run.seed, (file, run))
        if counted != file:
            detail = f"seed {run.seed}, {run.status}, is counted from the newer {counted.parent}"
            found.problems.append(FailedRun(file.parent, REPEATED, detail))
    found.groups = [
        RunGroup(json.loads(key), dict(seeds[seed] for seed in sorted(seeds))) for key, seeds in alike.items()
    ]
    differing = found.differing
    found.groups.sort(key=lambda group: [_order(group.settings.get(key)) for key in differing])
    _name(found.groups, differing)
    found.problems[:0] = [
        FailedRun(file.parent, run.status, f"{group.name}, seed {run.seed}: {run.reason}")
        for group in found.groups
        for file, run in group.files.items()
        if run.status != FITTED
    ]
    return found


def shown(value: object) -> str:
    """As it is written on the command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _files(paths: Sequence[Path], problems: list[FailedRun]) -> Iterator[Path]:
    """Result files, through links but never twice. Runs that began and left none go to `problems`."""
    seen = set[str]()

    def unlisted(error: OSError) -> None:
        problems.append(FailedRun(Path(error.filename), UNREADABLE, str(error.strerror)))

    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_file():
            yield path
            continue
        for folder, inner, names in os.walk(path, onerror=unlisted, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                inner.clear()
                continue
            seen.add(real)
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            if RESULT_FILE in names:
                yield Path(folder, RESULT_FILE)
            elif {STARTED_FILE, migrations.OLD_WEIGHTS_FILE, "weights.safetensors"} & set(names):
                problems.append(FailedRun(Path(folder), UNFINISHED, "no result yet: it is running, or was stopped"))


def _settings(run: Result) -> dict[str, object]:
    # A label rounds, so the potential's exact values are settings too.
    config = run.config.model_dump(mode="json", exclude={"potential": {"name"}})
    flat = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in flattened(config)
    }
    flat |= run.model_dump(include={"data", "data_hash", "held_out", "precision"})
    flat["potential"] = run.config.potential.label()
    return {key: value for key, value in flat.items() if key not in _NOT_SETTINGS}


def _distinct(groups: Sequence[RunGroup], keys: Sequence[str]) -> int:
    return len({tuple(json.dumps(group.settings.get(key, {})) for key in keys) for group in groups})


def _order(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, shown(value))


def _name(groups: Sequence[RunGroup], differing: list[str]) -> None:
    """By all that differs if that is little, and otherwise by the main choices and enough to tell the groups apart."""
    keys = [key for key in differing if key not in _LAST and not key.startswith("potential.")]
    if len(keys) > _MOST_IN_NAME:
        keys = [key for key in keys if key in _FIRST]
    for key in differing:
        if _distinct(groups, [*keys, key]) > _distinct(groups, keys):
            keys.append(key)
    for group in groups:
        settings, own = group.settings, keys or ["potential"]
        if settings["optimizer"] != "smd":  # which has no use for the potential
            own = list(dict.fromkeys("optimizer" if key == "potential" else key for key in own))
        words = [
            shown(settings[key]) if key == "potential" else f"{key}={shown(settings[key])[:40]}"
            for key in own
            if key in settings
        ]
        group.name = " ".join(words) or "the rest"
    copies = Counter(group.name for group in groups)
    for number, group in enumerate(groups, 1):
        if copies[group.name] > 1:  # long values that begin alike
            group.name += f" #{number}"
