"""Checkpoints on disk. They are checked for damage, and read with PyTorch's restricted loader."""

import io
import itertools
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from mirrorlab.errors import InputError
from mirrorlab.files import FORMAT, Record, read_json, remove_scratch, without_format, write_bytes, write_json


def save(path: Path, state: Record, keep_as: Path | None = None) -> None:
    # Through memory, because torch.save turns a full disk's OSError into an obscure RuntimeError.
    content = io.BytesIO()
    torch.save({"format": FORMAT, **state}, content)
    write_bytes(path, content.getbuffer(), keep_as)


def load(path: Path) -> Record:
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
    return without_format(state, path)


class Checkpoints:
    """One run's two newest checkpoints, and its notes. What its own folder can't take goes to a spare one."""

    def __init__(self, file: Path, key: str, spare: Path | None, say: Callable[[str], None]) -> None:
        self.key, self.say = key, say
        self.files = [file, spare / file.name] if spare else [file]
        self.notes: Record = {}
        self._trouble = ""
        for place in reversed(self.files):
            for path in _family(place):
                remove_scratch(path)
            with suppress(InputError):
                self.notes |= read_json(place.with_suffix(".json"))

    def adopt(self, file: Path) -> None:
        """Make this run's own a checkpoint of mirrorlab 0.1.0, which had another name and held the notes too."""
        if file.exists() and not self.files[0].exists():
            with suppress(InputError):  # `load` says what is wrong with it
                self.note(run=load(file)["run"])
            file.replace(self.files[0])

    def load(self) -> Record | None:
        """The newest state that is whole and is this run's."""
        pairs = [(place, _before(place)) for place in self.files]
        if len(pairs) > 1 and _written(pairs[1]) > _written(pairs[0]):
            pairs.reverse()
        found = [path for pair in pairs for path in pair if path.exists()]
        for path in found:
            try:
                state = load(path)
                if state.pop("key", self.key) != self.key:
                    raise InputError(f"{path} belongs to another run")
            except InputError as error:
                self.say(f"{error}: {'starting afresh' if path == found[-1] else 'using the checkpoint before it'}")
                with suppress(OSError):  # set aside, so that it never takes the place of a good one
                    path.replace(path.with_suffix(".unusable"))
            else:
                return state
        return None

    def save(self, state: Record) -> bool:
        """Say whether it worked. A run goes on without checkpoints rather than lose its work."""
        used, errors = None, []
        for place in self.files:
            try:
                save(place, {**state, "key": self.key}, keep_as=_before(place))
            except OSError as error:
                errors.append(f"{place.parent} ({error.strerror})")
            else:
                used = place
                break
        remedy = f"using {used.parent}" if used else "going on without, and trying again"
        trouble = f"can't write a checkpoint in {' or '.join(errors)}: {remedy}" if errors else ""
        if trouble != self._trouble:
            self.say(trouble or "checkpoints are written again")
        self._trouble = trouble
        return used is not None

    def note(self, **notes: str) -> None:
        """Leave word for the attempt that follows a kill."""
        self.notes |= notes
        for place in self.files:
            with suppress(OSError):
                write_json(place.with_suffix(".json"), self.notes)
                return

    def discard(self) -> None:
        """Remove the files of a run that is over."""
        for path in [*(path for place in self.files for path in _family(place)), self.files[0].with_suffix(".lock")]:
            with suppress(OSError):  # Windows can't remove a lock that is held
                path.unlink()


def _before(file: Path) -> Path:
    return file.with_suffix(".before.pt")


def _family(file: Path) -> list[Path]:
    """In an order that a kill can cut short anywhere: the notes must outlive the states."""
    states = [_before(file), file]
    return [*(path.with_suffix(".unusable") for path in states), *states, file.with_suffix(".json")]


def _written(files: tuple[Path, Path]) -> int:
    return max((file.stat().st_mtime_ns for file in files if file.exists()), default=0)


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


@contextmanager
def claim(
    folder: Path, key: str, spare: Path | None = None, say: Callable[[str], None] = print
) -> Iterator[Checkpoints]:
    """The checkpoints for `key`. An identical run that is still going keeps its own."""
    with first_free(folder, key) as copy:
        yield Checkpoints(folder / f"{key}-{copy}.pt", key, spare, say)
