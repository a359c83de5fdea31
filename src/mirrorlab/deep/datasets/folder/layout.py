"""Which files under a folder are pictures, and the class and split of each. Nothing is decoded here."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.deep.datasets.pictures import is_picture
from mirrorlab.errors import InputError, first_few

_SPLITS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validation", "eval", "dev"},
    "test": {"test", "testing"},
}
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__", "icon\r", "mlruns"}
_IF_CLASSES = "If they are the classes, set data.held_out=share"

Classes = dict[str, list[str]]  # the paths of each class's pictures
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    train: Classes
    held: Classes  # empty if no folder is set aside
    held_out: str


def list_pictures(root: Path, held_out: str) -> Listing:
    """`held_out` is "test", "validation", "auto" for the first of these that has labels, or "share" for no splits."""
    folders = _subfolders(root)
    if len(folders) == 1 and _subfolders(folders[0]):  # as an archive unpacks, or a lone train/
        _report_loose(root)
        return list_pictures(folders[0], held_out)
    splits = {} if held_out == "share" else _splits(root, folders)
    train = _classes(splits.get("train", root))
    if len(train) < 2:
        raise InputError(
            f"{splits.get('train', root)} needs a folder of pictures for each of two or more classes, "
            f"and has {first_few(list(train)) or 'none'}"
        )
    if held_out == "share":
        return Listing(train, {}, "test")
    if not splits:
        _refuse_unnamed_splits(root, train)
    for name in ("test", "validation") if held_out == "auto" else (held_out,):
        if name in splits and (held := _held_classes(splits[name], train)):
            if unused := [str(path) for path in folders if path not in (splits["train"], splits[name])]:
                log.warning("Holding out %s, and not using %s", splits[name], first_few(unused))
            return Listing(train, held, name)
    if held_out != "auto":
        raise InputError(f"data.held_out={held_out}, but {root} has no {held_out} folder with class folders in it")
    rest = [folder for folder in folders if splits and folder not in splits.values()]
    if others := [folder.name for folder in rest if any(_pictures(folder, []))]:
        raise InputError(
            f"can't tell whether {splits['train'].name}, {first_few(others)} in {root} are splits or classes. "
            f"If they are splits, name the one to hold out test. {_IF_CLASSES}"
        )
    return Listing(train, {}, "test")


def _refuse_unnamed_splits(root: Path, classes: Classes) -> None:
    """Folders that hold subfolders of the same names may be splits, whatever they are called."""
    inner: Counter[str] = Counter()  # how many of the folders have a subfolder of each name, at any depth
    branches: set[str] = set()  # the names by which a folder's pictures are divided
    for name, paths in classes.items():
        folders = {Path(folder).relative_to(root) for folder in {path.rpartition(os.sep)[0] for path in paths}}
        inner.update(parts := {part.casefold() for folder in folders for part in folder.parts[1:]})
        if sum(bool(parts & words) for words in _SPLITS.values()) > 1:
            raise InputError(
                f"{root / name} holds splits, where a class would hold pictures. Set data.root to a folder that has "
                "train/ and test/ with the classes in each, or to mix them and split anew, data.held_out=share"
            )
        depth = len(Path(os.path.commonpath(folders)).parts)
        if len(names := {folder.parts[depth].casefold() for folder in folders if len(folder.parts) > depth}) > 1:
            branches |= names
    if shared := sorted(name for name in branches if inner[name] > 1):
        raise InputError(
            f"can't tell whether {first_few(list(classes))} in {root} are splits or classes, as they have the same "
            f"subfolders: {first_few(shared)}. If they are splits, name them train and test. {_IF_CLASSES}"
        )


def _named_as_splits(folders: list[Path], ending: str) -> dict[str, list[Path]]:
    """The folders with one of each split's words in their name, followed by the pattern `ending`."""
    return {
        split: [
            folder for folder in folders if re.search(f"(?<![a-z])({'|'.join(words)}){ending}", folder.name.lower())
        ]
        for split, words in _SPLITS.items()
    }


def _splits(root: Path, folders: list[Path]) -> dict[str, Path]:
    """Empty unless the folders are named as splits. A class may be called train too, but then it holds no classes."""
    named = _named_as_splits(folders, "")
    if sum(map(bool, named.values())) < 2:  # trainset beside testset is a split, but trains beside cars is not
        named = _named_as_splits(folders, "(?![a-z])")
    if not any(_subfolders(folder) for folder in named["train"]):
        only_splits = set(folders) <= {folder for found in named.values() for folder in found}
        if only_splits and sum(map(bool, named.values())) > 1:  # not test_passed/ and test_failed/
            names = first_few([folder.name for folder in folders])
            raise InputError(f"{root} holds {names}, but no train/ with class folders in it. {_IF_CLASSES}")
        return {}
    splits = {}
    for split, found in named.items():
        found = [folder for folder in found if folder.name.lower() in _SPLITS[split]] or found
        if len(found) > 1:
            raise InputError(f"{root} has more than one {split} folder: {first_few([f.name for f in found])}")
        if found:
            splits[split] = found[0]
    _report_loose(root)
    return splits


def _held_classes(folder: Path, train: Classes) -> Classes:
    held = _classes(folder, train)
    spellings = {name.casefold(): name for name in train if name not in held}
    held = {name if name in train else spellings.pop(name.casefold(), name): paths for name, paths in held.items()}
    unknown = [name for name in held if name not in train]
    if len(held) == len(unknown) <= 1:
        log.warning("Not using %s: its pictures are not in class folders", folder)
        return {}
    if unknown:
        raise InputError(
            f"{folder} has classes with no training pictures: {first_few(unknown)}. "
            "If it is itself a class and not a split, set data.held_out=share"
        )
    return held


def _classes(parent: Path, known: Collection[str] = ()) -> Classes:
    folders, strays = _subfolders(parent), list[str]()
    _report_loose(parent)
    if len(folders) == 1 and folders[0].name not in known and _subfolders(folders[0]):  # train/train/cat/
        return _classes(folders[0], known)
    found: Classes = {}
    for folder in folders:
        # macOS and Linux spell an accented name differently.
        found.setdefault(unicodedata.normalize("NFC", folder.name), []).extend(_pictures(folder, strays))
    if strays:
        log.warning("Not using files that are not pictures: %s", first_few(strays))
    if empty := [name for name, paths in found.items() if not paths]:
        log.warning("Not using folders in %s that have no pictures: %s", parent, first_few(empty))
    return {name: paths for name, paths in sorted(found.items()) if paths}


def _report_loose(folder: Path) -> None:
    if loose := [entry.path for entry in _visible(folder) if not entry.is_dir() and is_picture(entry.path)]:
        log.warning("Not using pictures that are in no class folder: %s", first_few(loose))


def _pictures(folder: Path, strays: list[str], above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Pictures at any depth. Links are followed, but not back to a folder that holds them."""
    above = (*above, folder.resolve())
    for entry in _visible(folder):
        if entry.is_dir():
            target = Path(entry.path).resolve()
            if not any(place.is_relative_to(target) for place in above):
                yield from _pictures(Path(entry.path), strays, above)
        elif is_picture(entry.path):
            yield entry.path
        else:
            strays.append(entry.path)


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _visible(folder) if entry.is_dir()]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _SYSTEM_FILES]
    except OSError as error:
        raise InputError(f"can't list {folder}: {error.strerror}") from error
    # With data.root=. our own reports lie among the classes, and their figures are not pictures to learn from.
    hidden = "figures" if any(entry.name == "report.html" for entry in shown) else None
    return sorted((entry for entry in shown if entry.name != hidden), key=lambda entry: entry.name)
