"""Who imports what. DVC's caching is only right if each stage lists the code that it runs."""

import ast
import re
import sys

import pytest
import yaml
from conftest import ROOT, shell

from mirrorlab.app.stages.watch import study_code

SOURCE = ROOT / "src"
FILES = sorted((SOURCE / "mirrorlab").rglob("*.py"))
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
STUDIES = sorted(file.stem for file in ROOT.glob("conf/studies/*.yaml"))
# A layer imports only from those before it. The small modules that are not listed come before all of them.
LAYERS = ["potentials", "linear optim", "deep report", "tabular", "studies", "app"]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
# These move and label results without deciding any value, so an edit to them retrains nothing.
PLUMBING = re.compile(
    r"mirrorlab(\.(errors|files|migrations|outcome|own_code|potential_config|studies|deep\.job|app"
    r"|app\.(config|console|paths|potentials|process|signals|stages|tracking.*|version)))?"
)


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
        ("import mirrorlab.app.stages.watch", {"torch", "numpy", "hydra", "pydantic"}),
        ("import mirrorlab.app.commands.publish", {"dvc", "mlflow"}),
    ],
)
def test_an_import_loads_no_more_than_it_needs(code, unwanted):
    assert (
        shell(sys.executable, "-c", f"import sys; {code}; print({unwanted} & set(sys.modules))", cwd=SOURCE)
        == "set()\n"
    )


def reached_from(start):
    """The source files that `start` imports, directly or not, with their packages' __init__.py."""
    reached, waiting = set(), [start]
    while waiting:
        reached.add(file := waiting.pop())
        paths = [name.replace(".", "/") for name in imports(file) if not PLUMBING.fullmatch(name)]
        waiting += {SOURCE / f"{path}{end}" for path in paths for end in (".py", "/__init__.py")} & set(FILES) - reached
    packages = {folder for file in reached for folder in file.parents if folder.is_relative_to(SOURCE)}
    names = {".".join(folder.relative_to(SOURCE).parts): folder / "__init__.py" for folder in packages - {SOURCE}}
    return reached | {file for name, file in names.items() if not PLUMBING.fullmatch(name)}


def dependencies(stage):
    """What dvc.yaml lists, and what reaches the stage through the hashes that `watch` and `configure` write."""
    hashed = study_code(*STUDIES) if stage in ("configure", "studies") else []
    return [*hashed, *(ROOT / dependency for dependency in STAGES[stage].get("do", STAGES[stage])["deps"])]


# `watch` runs every time, and `studies` depends on the hashes that the next test checks.
@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage not in ("watch", "studies")])
def test_a_stage_lists_the_code_that_it_imports(stage):
    listed, module = dependencies(stage), STAGES[stage].get("do", STAGES[stage])["cmd"].split()[3]
    reached = reached_from(SOURCE / f"mirrorlab/app/stages/{module}.py")
    assert not [str(file) for file in reached if not any(file.is_relative_to(path) for path in listed)]


@pytest.mark.parametrize("study", STUDIES)
def test_a_studys_hash_covers_the_code_that_it_imports(study):
    assert reached_from(SOURCE / f"mirrorlab/studies/{study}/__init__.py") <= set(study_code(study))


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage not in ("watch", "report")])
def test_an_edit_to_a_plot_reruns_only_the_report(stage):
    listed = dependencies(stage)
    plots = [file for file in FILES if {"matplotlib", "mirrorlab.report.drawing"} & imports(file)]
    assert plots
    assert not [str(file) for file in plots if any(file.is_relative_to(path) for path in listed)]
