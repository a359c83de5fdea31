import sys
from pathlib import Path

import pytest

from mirrorlab.own_code import code_digest, code_files

FILES = {
    "mine/__init__.py": "",
    "mine/nets.py": "import json, torch, mirrorlab\nfrom .parts.blocks import Block\nclass Net(Block):\n"
    "    def later(self):\n        import lazy, absent\n",
    "mine/parts/blocks.py": "import importlib\nfrom .. import sizes\n"
    "importlib.import_module('named')\nclass Block: ...",
    "mine/sizes.py": "import mine.nets",
    "mine/unused.py": "",
    "lazy.py": "raise SystemExit('finding a helper must not run it')",
    "named.py": "",
    "front.py": "from mine.nets import Net",
}


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "named", "front")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)
    yield
    forget()


def test_the_files_are_the_users_own_that_a_class_imports():
    found = [file.relative_to(Path.cwd()).as_posix() for file in code_files("front.Net", "model")]
    assert found[0] == "mine/nets.py"
    assert set(found) == FILES.keys() - {"mine/unused.py"}
    assert len(code_files("torch.nn.Linear", "model")) == 1


@pytest.mark.parametrize("edited", FILES)
def test_an_edit_to_any_of_them_changes_the_digest(edited):
    before = code_digest("front.Net", "model")
    Path(edited).write_text(FILES[edited] + "\nWIDTH = 2")
    forget()  # as in a new process
    assert (code_digest("front.Net", "model") == before) == (edited == "mine/unused.py")


def test_comments_docstrings_and_formatting_change_no_digest():
    before = code_digest("front.Net", "model")
    Path("mine/sizes.py").write_text('"""Sizes."""\n\nimport  mine.nets  # for later\n')
    Path("mine/nets.py").write_text(FILES["mine/nets.py"].replace("(self):\n", "(self):\n        'Later.'\n"))
    forget()
    assert code_digest("front.Net", "model") == before
