"""Who imports what. DVC's caching is only right if each stage lists the code that it runs."""

import ast
import sys

import pytest
import yaml
from conftest import ROOT, shell

SOURCE = ROOT / "src"
FILES = sorted((SOURCE / "mirrorlab").rglob("*.py"))
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
RANKS = {"app": 5, "studies": 4, "report": 4, "linear": 3, "deep": 3, "optim": 2, "update": 1, "potentials": 0}
# These move and label results without deciding any value, so an edit to them retrains nothing.
PLUMBING = {"errors", "files", "outcome", "app.exits", "app.paths", "app.tracking", "app.version"}


def imports(file):
    found = set()
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return found


def test_imports_point_one_way():
    for file in FILES:
        layer = file.relative_to(SOURCE).with_suffix("").parts[1]
        for top, second, *_ in (f"{name}.".split(".") for name in imports(file)):
            assert top not in ("hydra", "omegaconf", "mlflow") or layer == "app", file
            assert top != "matplotlib" or layer == "report", file
            if top == "mirrorlab" and second in RANKS and layer not in (second, "__init__"):
                assert RANKS[second] < RANKS.get(layer, -1), file


def test_the_library_loads_no_pipeline_tool():
    code = "import sys, mirrorlab; print({'hydra', 'mlflow', 'matplotlib'} & set(sys.modules))"
    assert shell(sys.executable, "-c", code, cwd=SOURCE) == "set()\n"


# `configure` only checks values with the library, and its outputs are the values themselves.
@pytest.mark.parametrize("stage", sorted(STAGES.keys() - {"configure"}))
def test_a_stage_lists_the_code_that_it_imports(stage):
    reached, waiting = set(), [SOURCE / f"mirrorlab/app/stages/{stage}.py"]
    while waiting:
        reached.add(file := waiting.pop())
        names = (name for name in imports(file) if name.removeprefix("mirrorlab.") not in PLUMBING)
        waiting += {SOURCE / f"{name.replace('.', '/')}.py" for name in names} & set(FILES) - reached
    listed = [ROOT / dependency for dependency in STAGES[stage]["deps"]]
    assert not [file for file in reached if not any(file.is_relative_to(path) for path in listed)]
