"""Checkpoints on disk. They are checked for damage, and read with PyTorch's restricted loader."""

import io
import itertools
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from mirrorlab import migrations
from mirrorlab.errors import InputError
from mirrorlab.files import FORMAT, pop_format, read_model, remove_scratch, replacing, write_bytes, write_model
from mirrorlab.own_code import short_hash

State = dict[str, Any]
Identity = dict[str, Any]  # see `RunConfig.identity`

# A run's files differ by these endings. They are removed in this order, so that the metadata outlasts the checkpoints.
_NEWEST, _PREVIOUS, _METADATA = ".pt", ".before.pt", ".json"
_ENDINGS = (".before.unusable", ".unusable", _PREVIOUS, _NEWEST, _METADATA)
DIGESTS = {
    "images": "other images",
    "model_digest": "other code of your model",
    "potential.source_hash": "other code of your potential",
}


def save(path: Path, state: State, keep_as: Path | None = None) -> None:
    # Through memory, because torch.save turns a full disk's OSError into an obscure RuntimeError.
    content = io.BytesIO()
    torch.save({"format": FORMAT, **state}, content)
    write_bytes(path, content.getbuffer(), keep_as)


def load(path: Path) -> State:
    try:
        # torch.save writes a checksum for each part, which torch.load never looks at.
        with zipfile.ZipFile(path) as archive:
            # torch.load would leave a part unread if a flipped bit marked it as a folder.
            if archive.testzip() or any(part.external_attr for part in archive.infolist()):
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # damage can show as almost any error
        raise InputError(f"{path} is missing or damaged") from error
    pop_format(state, path)
    return state


class RunMetadata(BaseModel):
    """What a run that was killed needs to go on in its folder and its MLflow run, even if it has no checkpoint yet."""

    folder: str = ""  # the name of the run's folder
    run: str = Field(default_factory=lambda: uuid.uuid4().hex)  # finds the run in MLflow
    label: str = ""  # see `RunConfig.label`
    identity: Identity = {}
    home: str = ""  # where the project's checkpoints lay


class Checkpoints:
    """One run's two newest checkpoints, and its metadata. What its own folder can't take goes to a spare folder."""

    def __init__(self, file: Path, identity: Identity, spare: Path, warn: Callable[[str], None]) -> None:
        self.identity, self.warn, self._spare = identity, warn, spare
        self.files = [file, self._spare_for(file.parent) / file.name]
        self._trouble = ""
        for place, ending in itertools.product(self.files, _ENDINGS):
            remove_scratch(place.with_suffix(ending))
        self.metadata = _read_metadata(*self.files)
        if self.metadata.home and not Path(self.metadata.home).exists():  # the project was moved, and not copied
            _transfer(self._spare_for(Path(self.metadata.home)) / file.name, self.files[1], Path.replace)

    def _spare_for(self, folder: Path) -> Path:
        """Each project has its own, so that none resumes from another's checkpoints or deletes them."""
        return self._spare / _hashed(str(folder.resolve()))

    def take_over(self, key: str) -> None:
        """Give this run's name to the checkpoints that an earlier release stored under `key`."""
        old = self.files[0].with_stem(f"{key}-0")
        if self._states():
            return
        # Copied, because those releases had one spare folder for all projects.
        _transfer(migrations.spare_checkpoints() / old.name, self.files[1], _copy)
        _transfer(old, self.files[0], Path.replace)
        with suppress(OSError):
            old.with_suffix(".lock").unlink()
        self.metadata = _read_metadata(*self.files)

    def load(self) -> State | None:
        """The newest state that is whole and is this run's."""
        found = self._states()
        for path in found:
            try:
                state = load(path)
                if state.pop("identity", self.identity) != self.identity:
                    raise InputError(f"{path} belongs to another run")
            except InputError as error:
                self.warn(f"{error}: {'starting afresh' if path == found[-1] else 'using the checkpoint before it'}")
                with suppress(OSError):  # set aside, so that it never takes the place of a good one
                    path.replace(path.with_suffix(".unusable"))
            else:
                return state
        return None

    def _states(self) -> list[Path]:
        """This run's checkpoints in both folders, newest first."""
        paths = [file.with_suffix(ending) for file in self.files for ending in (_NEWEST, _PREVIOUS)]
        return sorted(filter(os.path.exists, paths), key=os.path.getmtime, reverse=True)

    def why_not_resumed(self, label: str, earlier: Mapping[str, RunMetadata] | None = None) -> str | None:
        """How the checkpoint that comes nearest to being this run's differs, if there is one with this `label`.

        `earlier` has, by the name of a run's folder, what the metadata of earlier releases lacks.
        """
        folders, nearest = [file.parent for file in self.files], []
        names = {path.name.partition(".")[0] + _NEWEST for folder in folders for path in folder.glob("[!.]*.pt")}
        for name in sorted(names - {self.files[0].name}):
            metadata = _read_metadata(*(folder / name for folder in folders))
            if not metadata.identity and earlier:
                metadata = earlier.get(metadata.folder, metadata)
            if not metadata.identity:
                nearest.append((True, ["other settings, images or code of your own, under an earlier mirrorlab"], name))
            elif metadata.label == label and metadata.identity != self.identity:
                nearest.append((False, _differences(metadata.identity, self.identity), name))
        if not nearest:
            return None
        _, differences, name = min(nearest, key=lambda each: (each[0], len(each[1])))
        return f"the checkpoint {folders[0] / name} is for {', '.join(differences)}"

    def save(self, state: State) -> bool:
        """Say whether it worked. A run goes on without checkpoints rather than lose its work."""
        used, errors = None, []
        for place in self.files:
            try:
                save(place, {**state, "identity": self.identity}, keep_as=place.with_suffix(_PREVIOUS))
            except OSError as error:
                errors.append(f"{place.parent} ({error.strerror})")
            else:
                used = place
                break
        remedy = f"using {used.parent}" if used else "going on without, and trying again"
        trouble = f"can't write a checkpoint in {' or '.join(errors)}: {remedy}" if errors else ""
        if trouble != self._trouble:
            self.warn(trouble or "checkpoints are written again")
        self._trouble = trouble
        return used is not None

    def write_metadata(self, folder: str, label: str) -> None:
        home = str(self.files[0].parent.resolve())
        self.metadata = RunMetadata(
            folder=folder, run=self.metadata.run, label=label, identity=self.identity, home=home
        )
        for place in self.files:
            with suppress(OSError):
                write_model(place.with_suffix(_METADATA), self.metadata)
                return

    def discard(self) -> None:
        """Remove the files of a run that is over."""
        for ending, place in itertools.product((*_ENDINGS, ".lock"), self.files):
            with suppress(OSError):  # Windows can't remove a lock that is held
                place.with_suffix(ending).unlink()


@contextmanager
def lock_checkpoints(
    folder: Path, identity: Identity, spare: Path, warn: Callable[[str], None]
) -> Iterator[Checkpoints]:
    """The checkpoints of the run with this identity. An identical run that is still going keeps its own."""
    key = _hashed(identity)
    with first_free(folder, key) as copy:
        yield Checkpoints(folder / f"{key}-{copy}{_NEWEST}", identity, spare, warn)


@contextmanager
def first_free(folder: Path, name: str) -> Iterator[int]:
    """The lowest number that no living process holds under `name`."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        try:
            held = FileLock(folder / f"{name}-{number}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            yield number
        return


def _hashed(value: object) -> str:
    return short_hash(json.dumps(value, sort_keys=True).encode())


def _read_metadata(*places: Path) -> RunMetadata:
    for place in places:
        with suppress(InputError):
            return read_model(place.with_suffix(_METADATA), RunMetadata)
    return RunMetadata()


def _transfer(source: Path, target: Path, how: Callable[[Path, Path], object]) -> None:
    """Move or copy a run's files. The metadata goes first, so that a kill leaves no checkpoint without it."""
    for ending in (_METADATA, _NEWEST, _PREVIOUS):
        if source.with_suffix(ending).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            how(source.with_suffix(ending), target.with_suffix(ending))


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copy2(source, scratch)  # with its date, which says whether it is the newest


def _differences(theirs: Identity, ours: Identity) -> list[str]:
    def describe(key: str) -> str:
        before, now = (
            json.dumps(each.get(key, "the default")).strip('"').removesuffix(".0") for each in (theirs, ours)
        )
        return f"{key}={before} (now {now})" if key in theirs else f"the default {key} (now {now})"

    return [DIGESTS.get(key) or describe(key) for key in sorted(theirs | ours) if theirs.get(key) != ours.get(key)]
