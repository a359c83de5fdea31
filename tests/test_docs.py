"""The manual's examples. Python runs as written. Commands run too, cut down where they would take minutes."""

import itertools
import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module

import pandas as pd
import pytest
from commands import enter, mirrorlab
from conftest import ROOT, shell
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from mirrorlab.app.config import compose
from mirrorlab.app.stages.configure import resolve

PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
# Other tests run these, or they are another program's.
ELSEWHERE = re.compile(
    r"dvc (repro|metrics show|plots show)$|mlflow (ui|server)|mirrorlab study spread"
    r"|python -m src.publish|pip |source "
)


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "python")])
def test_the_python_of_a_page_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks(name, "python")), encoding="utf-8")
    assert runpy.run_path("page.py", run_name="__main__")


def cells(overrides):
    """Each run of a sweep."""
    choices = [
        [f"{o.get_key_element()}={value}" for value in o.sweep_string_iterator()]
        if o.is_sweep_override()
        else [o.input_line]
        for o in OverridesParser.create().parse_overrides(overrides)
    ]
    every = list(itertools.product(*choices))
    return every[:: max(len(every) - 1, 1)]  # the first and the last


def cut_down(settings):
    """One step of a narrow network in this process, on digits unless the images are in a folder."""
    own_images = "data=folder" in settings
    dropped = ("hydra", "train.validation", "train.width", "train.max_steps", *([] if own_images else ["data"]))
    kept = [setting for setting in settings if not setting.startswith(dropped)]
    kept += [] if own_images else ["data=digits", "train.cutout=0"]
    kept += [] if any(setting.startswith("model=") for setting in kept) else ["train.width=4"]
    return [*kept, "train.max_steps=1", "device=cpu", "prune_percents=[]"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "sh")])
def test_the_commands_of_a_page_run(name, tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    exec("\n".join(blocks("data.md", "python")), {})  # makes photos/ and nets.py
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    for line in "\n".join(blocks(name, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        text = " ".join(words)
        settings = [word for word in words[1:] if "=" in word]
        if not words or ELSEWHERE.match(text):
            continue
        if words[0] == "make":
            shell("make", "--dry-run", *words[1:], cwd=ROOT)
        elif re.search(r"src\.train|mirrorlab train", text):
            for cell in cells(settings):
                compose(cell)
            mirrorlab("train", *cut_down(cell))
        elif text.startswith("mirrorlab reproduce"):
            assert resolve(settings, "")
        elif text.startswith("dvc exp run"):
            for file, _, key in (setting.partition("=")[0].rpartition(":") for setting in settings):
                assert OmegaConf.select(OmegaConf.load(ROOT / (file or "params.yaml")), key, default=...) is not ..., (
                    line
                )
        else:
            assert words[0] == "mirrorlab", f"no check knows how to try: {line}"
            mirrorlab(*words[1:])


def test_links_lead_somewhere():
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                anchor
            )


@pytest.mark.slow
def test_a_researcher_adds_the_potential_and_the_study_that_the_manual_shows(tmp_path):
    for folder in ("src", "conf"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "params.yaml", tmp_path)
    files = ["my_potentials.py", "src/mirrorlab/studies/spread/__init__.py", "src/mirrorlab/studies/spread/section.py"]
    files += ["conf/potential/cosh.yaml", "conf/studies/spread.yaml"]
    for file, text in zip(files, blocks("extending.md", "python") + blocks("extending.md", "yaml"), strict=True):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text, encoding="utf-8")
    command = "import sys; sys.path.insert(0, 'src'); from mirrorlab.app.cli import main; main()"
    with_short_name = blocks("extending.md", "sh")[0].replace("[l1,", "[l1,cosh,")
    output = shell(sys.executable, "-c", command, *shlex.split(with_short_name)[1:], cwd=tmp_path)
    assert "1 of 1 claims hold" in output
    [folder] = (tmp_path / "runs").iterdir()
    assert pd.read_csv(folder / "tables/spread.csv")["Potential"].tolist() == ["l1", "cosh", "my_potentials.Cosh"]
    assert r"\toprule" in (folder / "tables/spread.tex").read_text()
    assert (folder / "figures/spread.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_sparse_example_is_sparse_and_accurate(capsys):
    runpy.run_path(str(ROOT / "examples/sparse_network.py"))
    dense, sparse = re.findall(r"\(([\d.]+)%\), test ([\d.]+)%", capsys.readouterr().out)
    assert float(dense[0]) == 0
    assert float(sparse[0]) > 80
    assert float(sparse[1]) > 95


@pytest.mark.parametrize("module", ["mirrorlab", "mirrorlab.linear"])
def test_the_index_lists_every_public_name(module):
    listed = re.findall(r"`(\w+)`", PAGES["api.md"].read_text(encoding="utf-8"))
    assert set(import_module(module).__all__) <= set(listed)
