"""Brings what earlier releases stored up to date. Readers call these at the places where formats differ."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mirrorlab.errors import InputError
from mirrorlab.own_code import code_files, short_hash

Stored = dict[str, Any]


# Results and weights of 0.1.0, which trained only ResNet-18, on digits or on CIFAR-10.

OLD_WEIGHTS_FILE = "weights.pt"
_DIGITS = {"size": 8, "classes": list("0123456789"), "mean": [4.8893854384133615], "deviation": [6.020753691503628]}
_CIFAR10 = {
    "size": 32,
    "classes": ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    "mean": [255 * share for share in (0.4914, 0.4822, 0.4465)],
    "deviation": [255 * share for share in (0.247, 0.243, 0.261)],
}


def run_config(stored: object) -> object:
    """0.1.0 had no `data` settings."""
    if not isinstance(stored, dict):
        return stored
    return {"data": {"name": "cifar10" if stored.get("images") == "CIFAR-10" else "digits"}, **stored}


def weights_file(file: Path) -> Path:
    """`file`, or the weights.pt that 0.1.0 wrote in its place."""
    old = file.with_name(OLD_WEIGHTS_FILE)
    return old if old.exists() and not file.exists() else file


def weights_header(file: Path, tensors: Stored) -> Stored:
    """0.1.0 stored bare tensors, and their config in the result beside them."""
    result = file.with_name("result.json")
    config = json.loads(result.read_bytes())["config"] if result.exists() else {}
    width, channels = tensors["conv1.weight"].shape[:2]
    network = {"model": "resnet18", "width": width, "start": config.get("train", {}).get("start", "default")}
    return {"blueprint": network | (_DIGITS if channels == 1 else _CIFAR10), "config": config}


# Checkpoints of 0.1.0 and 0.2.0, which were named by a hash of the whole config, the images and their own source.

_SOURCE_0_1_0, _SOURCE_0_2_0 = "60a8d5b68c37", "39f8ce0f2a87"
_CONFIG_0_1_0 = ("study", "images", "potential", "train", "seed", "device", "precision", "compile", "capture")
_ADDED_IN_0_2_0 = {"model": "resnet18", "model_digest": "", "optimizer": "smd", "processes": 1}
_RECIPE = (
    *("lr", "epochs", "batch_size", "width", "start", "scaled", "momentum", "nesterov", "weight_decay", "schedule"),
    *("extra_epochs", "max_steps", "target_accuracy", "fit_on", "crop_padding", "flip", "cutout", "validation"),
    "evaluate_every",
)
_PRUNE_PERCENTS = [20.0, 40.0, 60.0, 70.0, 80.0, 90.0, 95.0, 98.0]


def checkpoint_keys(config: Stored, identity: Stored, folder: Path, unfinished: Iterable[Stored]) -> Iterator[str]:
    """The keys in `folder` under which those releases paused the run that has this config and identity.

    They also hashed settings that have no effect on training. Those of each `unfinished` config are tried too.
    """
    known = {*_CONFIG_0_1_0, *_ADDED_IN_0_2_0, *(f"train.{name}" for name in _RECIPE)}
    if any(key not in known and not key.startswith("potential.") for key in identity):
        return  # it uses a setting that they did not have
    config, edited = with_digests_of_0_2_0(config)
    old = {key: config[key] for key in (*_CONFIG_0_1_0, *_ADDED_IN_0_2_0)}
    releases = [(old, _SOURCE_0_2_0)]
    if _ADDED_IN_0_2_0.items() <= old.items():
        device = "cuda:0" if old["device"] == "cuda" else "cpu"
        releases.append(({key: old[key] for key in _CONFIG_0_1_0} | {"device": device}, _SOURCE_0_1_0))
    for (settings, source), other in itertools.product(releases, [*_likely_configs(config), *unfinished]):
        without_effect = {key: other[key] for key in ("departures", "prune_percents", "compile", "capture")}
        train = {name: (other if name == "evaluate_every" else config)["train"][name] for name in _RECIPE}
        hashed = [settings | without_effect | {"train": train}, identity["images"], source]
        key = short_hash(json.dumps(hashed, sort_keys=True).encode())
        dates = [file.stat().st_mtime for file in folder.glob(f"{key}-0.*")]
        if dates and edited <= min(dates):
            yield key


def _likely_configs(config: Stored) -> Iterator[Stored]:
    """Their studies flipped every image set, so `flip=true` may have been no departure, and `flip=false` one."""
    rest = [change for change in config["departures"] if not change.startswith("flip=")]
    unflipped = [[*rest[:place], "flip=false", *rest[place:]] for place in range(len(rest) + 1)]
    for departures in (config["departures"], rest, *unflipped):
        for percents in (config["prune_percents"], _PRUNE_PERCENTS):
            yield config | {"departures": departures, "prune_percents": percents}


def with_digests_of_0_2_0(config: Stored) -> tuple[Stored, float]:
    """The config with 0.2.0's hashes of a user's classes, and when the helpers that they import were last edited.

    It hashed only the bytes of the file that defines a class, so only that date can show an edit to a helper.
    """
    dates = [0.0]

    def digest(name: str) -> str:
        (_, source), *helpers = code_files(name, "the class").items()
        dates.extend(file.stat().st_mtime for file, _ in helpers)
        return short_hash(source)

    if config["model_digest"]:
        config = config | {"model_digest": digest(config["model"])}
    if "source_hash" in (potential := config["potential"]):
        config = config | {"potential": potential | {"source_hash": digest(potential["_target_"])}}
    return config, max(dates)


def spare_checkpoints() -> Path:
    """Where 0.2.0 kept the spare checkpoints of all projects, on every platform."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mirrorlab" / "checkpoints"


def tracked_run(checkpoint: Stored) -> str | None:
    """0.1.0 kept the id of the MLflow run inside the checkpoint."""
    return checkpoint.get("run")


def linear_model(stored: Stored, version: int) -> Stored:
    """Format 1 of model.json did not record how its table wrote numbers."""
    return stored | {"notation": None} if version == 1 else stored


def optimizer_state(stored: Stored) -> Stored:
    """SMD's format 1 had no `reach`, and kept a copy of the weights as `written`.

    Format 2 always kept an `origin` under `reach`. SMD drops it at the next step, unless it still needs it.
    """
    groups = []
    for group in stored["param_groups"]:
        if (version := group.get("format", 3)) not in (1, 2, 3):
            raise InputError(f"this mirrorlab reads optimizer state of formats 1 to 3, got {version}")
        groups.append({**group, "reach": None} if version == 1 else group)
    state = {key: {k: v for k, v in own.items() if k != "written"} for key, own in stored["state"].items()}
    return {**stored, "state": state, "param_groups": groups}
