"""A user's own model or potential: importing it by name, and telling an edited one apart."""

import ast
import hashlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from mirrorlab.errors import InputError

CLASS_PATH = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+")  # module.Class
_PACKAGE = Path(__file__).parent


def imported(name: str, what: str) -> Any:
    """What module.Name stands for. This runs the module, so never give it a name from a result or a checkpoint."""
    module, _, attribute = name.rpartition(".")
    with current_folder_importable(), user_code_errors(f"can't import {what} {name} from {Path.cwd()}"):
        return getattr(importlib.import_module(module), attribute)


def code_digest(name: str, what: str) -> str:
    """A hash of the `code_files` of module.Name. Comments, docstrings and formatting don't count."""
    return short_hash(*map(_bare_code, code_files(name, what).values()))


def short_hash(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@cache
def _bare_code(source: bytes) -> bytes:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled extension, or a broken file that is never run
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree).encode()


def code_files(name: str, what: str) -> dict[Path, bytes]:
    """The file that defines module.Name, then every file of the user's own that it imports, however indirectly."""
    found, named = imported(name, what), sys.modules[name.rpartition(".")[0]]
    return _read_with_helpers(inspect.getmodule(found) or named, named)


@cache
def _read_with_helpers(defining: ModuleType, named: ModuleType) -> dict[Path, bytes]:
    """Once for each import, because a sweep goes on with the code that it began with, whatever is edited meanwhile."""
    file = getattr(defining, "__file__", None)
    sources = {Path(file): Path(file).read_bytes()} if file else {}
    return sources | own_sources([defining.__name__, named.__name__])


def own_sources(names: Iterable[str]) -> dict[Path, bytes]:
    """The user's files that importing these dotted names would run, however indirectly. Nothing is run to find them."""
    waiting, sources = list(names), {}
    with current_folder_importable():
        for module in waiting:  # which grows as imports are found
            for path, package in _own_files(module):
                if path not in sources:
                    sources[path] = path.read_bytes()
                    waiting += _imports(sources[path], package)
    return sources


def _own_files(module: str) -> Iterator[tuple[Path, str]]:
    """The user's files along the dotted name `module`, each with its package."""
    parts, spec = module.split("."), None
    with suppress(ValueError):  # raised for __main__
        spec = importlib.util.find_spec(parts[0])
    for depth in range(1, len(parts) + 1):
        if spec is None or (spec.has_location and not _is_own(Path(str(spec.origin)))):
            return
        folders = list(spec.submodule_search_locations or [])
        if spec.has_location:
            yield Path(str(spec.origin)), ".".join(parts[: depth if folders else depth - 1])
        spec = PathFinder.find_spec(parts[depth], folders) if depth < len(parts) else None


def _imports(source: bytes, package: str) -> Iterator[str]:
    """The modules that a file may import, those inside its functions too."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module, names, level):
                    with suppress(ImportError):  # a relative import in a file that has no package
                        base = importlib.util.resolve_name("." * level + (module or ""), package)
                        yield from (f"{base}.{alias.name}" for alias in names)
                case ast.Call(ast.Name("import_module") | ast.Attribute(attr="import_module"), [ast.Constant(name)]):
                    yield str(name)


def _is_own(file: Path) -> bool:
    """Whether a file belongs to neither Python, an installed library nor mirrorlab."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return not (installed or file.is_relative_to(sysconfig.get_path("stdlib")) or file.is_relative_to(_PACKAGE))


@contextmanager
def current_folder_importable() -> Iterator[None]:
    """An installed command does not have the current folder on its path, as `python -m` does."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextmanager
def user_code_errors(failure: str, advice: str = "") -> Iterator[None]:
    """Shorten whatever a user's code raises to one line, with the place in their own files."""
    try:
        yield
    except (Exception, SystemExit) as error:  # a script may read the command line as it is imported
        frames = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_relative_to(Path.cwd()) and _is_own(Path(frame.filename))
        ]
        reason = (str(error).splitlines() or [""])[0].rstrip(".")
        raise InputError(f"{failure}: {type(error).__name__}: {reason}{''.join(frames[-1:])}{advice}") from error
