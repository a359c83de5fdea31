import sys

import pytest
from conftest import shell


@pytest.mark.parametrize(
    ("module", "own", "expected"),
    [
        ("mirrorlab.app.cli", {}, "1000"),
        ("mirrorlab.app.cli", {"GOMP_SPINCOUNT": "5"}, "5"),
        ("mirrorlab.app.cli", {"OMP_WAIT_POLICY": "active"}, "None"),
        ("mirrorlab", {}, "None"),
    ],
)
def test_only_the_commands_shorten_spinning_and_never_against_the_user(monkeypatch, module, own, expected):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    code = f"import os, sys, {module}; print(os.environ.get('GOMP_SPINCOUNT'), 'torch' in sys.modules)"
    assert shell(sys.executable, "-c", code, cwd=".").split() == [expected, "False"]
