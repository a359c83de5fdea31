"""Brings what earlier releases stored up to date. Nothing else in the package knows their formats."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mirrorlab.errors import InputError
from mirrorlab.own_code import code_files

Stored = dict[str, Any]


# Results and weights of 0.1.0, which trained only ResNet-18, on digits or on CIFAR-10.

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
    old = file.with_name("weights.pt")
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


def checkpoint_keys(config: Stored, identity: Stored, folder: Path) -> Iterator[str]:
    """The keys in `folder` under which those releases paused the run that has this config and identity."""
    known = {*_CONFIG_0_1_0, *_ADDED_IN_0_2_0, *(f"train.{name}" for name in _RECIPE)}
    if any(key not in known and not key.startswith("potential.") for key in identity):
        return  # it uses a setting that they did not have
    old = {key: config[key] for key in (*_CONFIG_0_1_0, *_ADDED_IN_0_2_0)}
    old["train"] = {name: config["train"][name] for name in _RECIPE}
    helpers: list[Path] = []
    if config["model_digest"]:
        old["model_digest"] = _defining_file_digest(config["model"], helpers)
    if "source_hash" in (potential := config["potential"]):
        old["potential"] = potential | {"source_hash": _defining_file_digest(potential["_target_"], helpers)}

    releases = [(old, _SOURCE_0_2_0)]
    if _ADDED_IN_0_2_0.items() <= old.items():
        device = "cuda:0" if old["device"] == "cuda" else "cpu"
        releases.append(({key: old[key] for key in _CONFIG_0_1_0} | {"device": device}, _SOURCE_0_1_0))
    # Their studies flipped every image set, so what now counts as a change to `flip` may have been none.
    changes = config["departures"], [change for change in config["departures"] if not change.startswith("flip=")]
    shares = config["prune_percents"], _PRUNE_PERCENTS
    for (settings, source), departures, percents in itertools.product(releases, changes, shares):
        hashed = [settings | {"departures": departures, "prune_percents": percents}, identity["images"], source]
        key = hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:16]
        dates = [file.stat().st_mtime for file in folder.glob(f"{key}-0.*")]
        # 0.2.0 did not hash the helpers of a user's code, so only their dates can show an edit.
        if dates and all(helper.stat().st_mtime <= min(dates) for helper in helpers):
            yield key


def _defining_file_digest(name: str, helpers: list[Path]) -> str:
    """What 0.2.0 hashed of a user's class. The files that it left out are added to `helpers`."""
    (_, source), *others = code_files(name, "the class").items()
    helpers += [file for file, _ in others]
    return hashlib.sha256(source).hexdigest()[:16]


def tracked_run(checkpoint: Stored) -> str | None:
    """0.1.0 kept the id of the MLflow run inside the checkpoint."""
    return checkpoint.get("run")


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
