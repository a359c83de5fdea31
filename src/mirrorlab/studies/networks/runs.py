"""Training runs found under any folders, in groups that differ only by seed."""

import json
import math
import os
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mirrorlab.deep.datasets import DataSettings
from mirrorlab.errors import InputError
from mirrorlab.files import Record, flattened, read_json
from mirrorlab.labels import label
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.stats import interval

UNFINISHED, UNREADABLE, REPEATED = "unfinished", "unreadable", "repeated seed"
_RESULT, _STARTED = "result.json", "started.json"
# What a config means if it lacks these keys, as those of 0.1.0 do.
_IMPLIED = {"model": "resnet18", "model_digest": "", "optimizer": "smd", "processes": 1}
_IMPLIED |= {f"data.{key}": value for key, value in vars(DataSettings()).items()}
# The data's own name and hash stand for where it was read from, and the rest follows from other settings.
_NOT_SETTINGS = ("seed", "departures", "images", "data.name", "data.root")
_FIRST = ("potential", "optimizer", "model", "data", "held_out", "study")
_LAST = ("capture", "model_digest", "data_hash")  # in a name only if nothing else tells groups apart
_MOST_IN_NAME = 4
_METRICS = ("epochs", "seconds", "final_loss", "clean_train_accuracy")


@dataclass(frozen=True)
class Run:
    file: Path
    result: Record
    settings: dict[str, object]

    @property
    def seed(self) -> int:
        return self.result["seed"]

    @property
    def status(self) -> str:
        return self.result["status"]

    @property
    def accuracy(self) -> float:
        return self.result["metrics"][f"{self.result['held_out']}_accuracy"]


@dataclass(frozen=True)
class Problem:
    path: Path
    status: str
    detail: str


@dataclass
class Group:
    runs: list[Run]  # one for each seed
    name: str = ""

    @property
    def settings(self) -> dict[str, object]:
        return self.runs[0].settings

    @property
    def finite(self) -> list[Run]:
        return [run for run in self.runs if run.status != DIVERGED]

    @property
    def outcome(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in Counter(run.status for run in self.runs).items())

    @property
    def accuracy(self) -> float | None:
        return statistics.fmean(run.accuracy for run in self.finite) if self.finite else None

    @property
    def bounds(self) -> list[float] | None:
        """Accuracy moves in steps of one image, so seeds that tie don't mean that there is no noise."""
        one_image = 100 / self.runs[0].result["held_out_size"]
        ends = interval([run.accuracy for run in self.finite], least_deviation=one_image)
        return ends and [max(ends[0], 0), min(ends[1], 100)]

    def values(self, metric: str) -> list[float]:
        return [run.result["metrics"][metric] for run in self.finite]

    def plain(self) -> Record:
        values = {metric: self.values(metric) for metric in _METRICS if self.finite}
        return {
            "name": self.name,
            "settings": self.settings,
            "runs": [{"seed": run.seed, "status": run.status, "file": str(run.file)} for run in self.runs],
            "mean": {"accuracy": self.accuracy} | {key: statistics.fmean(each) for key, each in values.items()},
            "interval": {"accuracy": self.bounds} | {key: interval(each) for key, each in values.items()},
        }


@dataclass
class Collection:
    groups: list[Group] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def differing(self) -> list[str]:
        """The settings that are not the same in every group."""
        keys = {key for group in self.groups for key in group.settings}
        ranks = {key: (key in _LAST, (*_FIRST, *_LAST, key).index(key), key) for key in keys}
        return sorted((key for key in keys if _distinct(self.groups, [key]) > 1), key=ranks.__getitem__)


def collect(paths: Sequence[Path]) -> Collection:
    """Copies of a result count once. Of several results for one seed, the newest counts and the rest are listed."""
    found, unique = Collection(), dict[str, Run]()
    for file in sorted(_files(paths, found.problems), key=lambda file: (len(file.parts), file)):
        try:
            run = _read(file)
            unique.setdefault(json.dumps(run.result, sort_keys=True), run)
        except InputError as error:
            found.problems.append(Problem(file, UNREADABLE, str(error).replace(str(file), "it")))

    alike: dict[str, dict[int, Run]] = {}
    for run in sorted(unique.values(), key=lambda run: run.file.stat().st_mtime, reverse=True):
        seeds = alike.setdefault(json.dumps(run.settings, sort_keys=True), {})
        if (counted := seeds.setdefault(run.seed, run)) is not run:
            detail = f"seed {run.seed}, {run.status}, is counted from the newer {counted.file.parent}"
            found.problems.append(Problem(run.file.parent, REPEATED, detail))
    found.groups = [Group([seeds[seed] for seed in sorted(seeds)]) for seeds in alike.values()]
    differing = found.differing
    found.groups.sort(key=lambda group: [_order(group.settings.get(key)) for key in differing])
    _name(found.groups, differing)
    found.problems[:0] = [
        Problem(run.file.parent, run.status, f"{group.name}, seed {run.seed}: {run.result['reason']}")
        for group in found.groups
        for run in group.runs
        if run.status != FITTED
    ]
    return found


def shown(value: object) -> str:
    """As it is written on the command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _files(paths: Sequence[Path], problems: list[Problem]) -> Iterator[Path]:
    """Result files, through links but never twice. Runs that began and left none go to `problems`."""
    seen = set[str]()

    def unlisted(error: OSError) -> None:
        problems.append(Problem(Path(error.filename), UNREADABLE, str(error.strerror)))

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
            if _RESULT in names:
                yield Path(folder, _RESULT)
            elif {_STARTED, "weights.pt", "weights.safetensors"} & set(names):
                problems.append(Problem(Path(folder), UNFINISHED, "no result yet: it is running, or was stopped"))


def _read(file: Path) -> Run:
    result = read_json(file)
    try:
        run = Run(file, result, _settings(result))
        numbers = [run.seed, 1 / result["held_out_size"]]
        if run.status != DIVERGED:
            numbers += [run.accuracy, *(result["metrics"][metric] for metric in _METRICS)]
            numbers += [row[key] for row in result["curve"] for key in ("epoch", "loss")]
        json.dumps(run.settings, allow_nan=False)
        if all(map(math.isfinite, numbers)) and isinstance(run.status, str) and "reason" in result:
            return run
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError):
        pass
    raise InputError("it is not the whole result of a training run")


def _settings(result: Record) -> dict[str, object]:
    config = dict(result["config"])
    potential = config.pop("potential")
    # A label rounds, so the exact values are settings too.
    config["potential"] = {key: value for key, value in potential.items() if key != "name"}
    flat = _IMPLIED | {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in flattened(config)
    }
    flat |= {key: result[key] for key in ("data", "data_hash", "held_out", "precision")}
    # A sweep spreads its seeds over a machine's GPUs.
    flat |= {"potential": label(potential), "device": config["device"].partition(":")[0]}
    return {key: value for key, value in flat.items() if key not in _NOT_SETTINGS}


def _distinct(groups: Sequence[Group], keys: Sequence[str]) -> int:
    return len({tuple(json.dumps(group.settings.get(key, {})) for key in keys) for group in groups})


def _order(value: object) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, shown(value))


def _name(groups: Sequence[Group], differing: list[str]) -> None:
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
