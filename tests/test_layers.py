"""Who imports what. DVC's caching is only right if each stage lists the code that it runs."""

import ast
import sys

import pytest
import yaml
from conftest import ROOT, shell

SOURCE = ROOT / "src"
FILES = sorted((SOURCE / "mirrorlab").rglob("*.py"))
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
STUDIES = sorted(file.stem for file in ROOT.glob("conf/studies/*.yaml"))
# A layer imports only from those before it. The small modules that are not listed come before all of them.
LAYERS = ["potentials", "linear optim", "deep report", "tabular", "studies", "app"]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
# These move and label results without deciding any value, so an edit to them retrains nothing.
PLUMBING = {"errors", "files", "labels", "outcome", "own_code"} | {
    f"app.{name}"
    for name in (
        "console",
        "exits",
        "paths",
        "config",
        "config.potentials",
        "signals",
        "tracking",
        "tracking.store",
        "version",
    )
}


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
            assert top != "matplotlib" or layer in ("report", "tabular", "studies"), file
            assert top not in ("cvxpy", "jax", "jaxopt", "lightning", "transformers"), file
            if top == "mirrorlab" and second in RANKS and layer not in (second, "__init__"):
                assert RANKS[second] < RANKS.get(layer, -1), file


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from mirrorlab import *; from mirrorlab.linear import *", {"hydra", "mlflow", "matplotlib"}),
        ("import mirrorlab.app.cli", {"torch", "numpy", "hydra", "mlflow"}),
    ],
)
def test_an_import_loads_no_more_than_it_needs(code, unwanted):
    assert (
        shell(sys.executable, "-c", f"import sys; {code}; print({unwanted} & set(sys.modules))", cwd=SOURCE)
        == "set()\n"
    )


# `configure` only checks values with the library, and its outputs are the values themselves.
@pytest.mark.parametrize(
    ("stage", "study"), [(s, "") for s in STAGES if s != "configure"] + [("study", s) for s in STUDIES]
)
def test_a_stage_lists_the_code_that_it_imports(stage, study):
    reached, waiting = (
        set(),
        [SOURCE / f"mirrorlab/{f'studies/{study}/__init__' if study else f'app/stages/{stage}'}.py"],
    )
    while waiting:
        reached.add(file := waiting.pop())
        paths = [name.replace(".", "/") for name in imports(file) if name.removeprefix("mirrorlab.") not in PLUMBING]
        packages = {
            SOURCE / path / "__init__.py"
            for path in paths
            if path.count("/") and path.split("/")[1] in ("potentials", "optim")
        }
        waiting += ({SOURCE / f"{path}.py" for path in paths} | packages) & set(FILES) - reached
    listed = [
        ROOT / dependency.replace("${key}", study) for dependency in STAGES[stage].get("do", STAGES[stage])["deps"]
    ]
    assert not [file for file in reached if not any(file.is_relative_to(path) for path in listed)]
