import dataclasses
import re
import shutil
import sys

import hydra
import pytest
import torch
from conftest import ROOT
from dvc.utils.hydra import apply_overrides
from omegaconf import OmegaConf

from mirrorlab.app.config import compose, register
from mirrorlab.app.paths import PipelinePaths
from mirrorlab.app.potentials import compose_potential
from mirrorlab.app.stages import configure
from mirrorlab.deep.datasets import DataSettings
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import InputError
from mirrorlab.files import read_model

POTENTIALS = {"l1": 1.1, "l2": 2, "l3": 3, "linf": 10}


@pytest.mark.parametrize("study", ["quick", "paper", "fast"])
@pytest.mark.parametrize("name", POTENTIALS)
def test_every_config_composes(study, name):
    settings = compose([f"study={study}", f"potential={name}"])
    assert (settings.study.name, settings.potential.name, settings.potential.build().q) == (
        study,
        name,
        POTENTIALS[name],
    )
    assert list(settings.potential.linear_rates) == settings.synthetic.samples
    assert settings.train.weight_decay == 0
    assert settings.changes() == []


@pytest.mark.parametrize(("name", "rate"), [("l1", 0.01), ("l2", 0.02), ("l3", 0.02), ("linf", 0.02)])
def test_paper_is_the_published_protocol(name, rate):
    published = Recipe(rate / POTENTIALS[name], 4500, start="published", crop_padding=2, flip=True, evaluate_every=10)
    assert compose(["study=paper", f"potential={name}"]).train == published


@pytest.mark.parametrize("study", ["quick", "paper", "fast"])
@pytest.mark.parametrize(
    ("choice", "images"), [("optimizer=adam", None), ("optimizer=adagrad", None), ("data=mnist", "MNIST")]
)
def test_any_study_takes_another_optimizer_or_data_and_says_so(study, choice, images):
    job = compose([f"study={study}", choice]).network_job([0])
    assert job.changes == [choice]
    assert job.images == (images or ("digits" if study == "quick" else "CIFAR-10"))


def test_the_command_line_chooses_data_over_params(tmp_path, monkeypatch):
    params = OmegaConf.merge(OmegaConf.load(ROOT / "params.yaml"), {"data": {"name": "mnist"}})
    OmegaConf.save(params, tmp_path / "params.yaml")
    monkeypatch.setattr("mirrorlab.app.config.HOME", tmp_path)
    assert [compose(words).data.title for words in ([], ["data=cifar100"])] == ["MNIST", "CIFAR-100"]


@pytest.mark.parametrize(("gpu", "study"), [(False, "quick"), (True, "paper")])
def test_auto_follows_the_hardware(monkeypatch, gpu, study):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    assert compose(["study=auto", "device=cpu"]).study.name == study


def test_auto_is_settled_where_a_job_runs_and_not_where_it_is_submitted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    register([])  # on the login node: submitit carries Hydra's store to the job, which composes again
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with hydra.initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        assert hydra.compose("config").study.name == "paper"


@pytest.mark.parametrize("study", ["paper", "fast"])
@pytest.mark.parametrize(
    ("words", "flip"),
    [("data=cifar100", True), ("data=mnist", False), ("data.name=digits", False), ("data=mnist train.flip=true", True)],
)
def test_digits_are_mirrored_only_on_request(study, words, flip):
    assert compose([f"study={study}", *words.split()]).train.flip is flip


def test_a_potential_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fileless.py").write_text("from mirrorlab import PNorm\nclass Own(PNorm): ...")
    for settings in (
        compose(["potential=fileless.Own", "+potential.q=3"]).potential,
        compose(["potential=fileless.Own", "potential.q=3"]).potential,
        compose_potential("fileless.Own", ["potential.q=3"]),
    ):
        assert (type(settings.build()).__name__, settings.build().q) == ("Own", 3)
        assert settings.config().source_hash
    with pytest.raises(InputError, match=r"Own can't take potential\.p=3"):
        compose_potential("fileless.Own", ["potential.p=3"])


def test_each_potential_can_have_its_own_rate():
    rates = "train.lr={l1:0.2,l2:0.1}"
    assert [compose([rates, f"potential={name}"]).train.lr for name in ("l1", "l2")] == [0.2, 0.1]
    with pytest.raises(InputError, match="have one for l3"):
        compose([rates, "potential=l3"])


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """A copy of the configuration, for DVC to edit."""
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    shutil.copy(ROOT / "params.yaml", tmp_path)
    for name in ("config", "stages.configure"):
        monkeypatch.setattr(f"mirrorlab.app.{name}.HOME", tmp_path)
    for name in ("config", "config.settings"):
        monkeypatch.setattr(f"mirrorlab.app.{name}.CONF", tmp_path / "conf")
    return tmp_path


@pytest.mark.parametrize("file", sorted(ROOT.glob("conf/*/*.yaml")), ids=lambda file: file.stem)
def test_no_file_has_an_interpolation_which_dvc_would_overwrite(file):
    assert "${" not in file.read_text(encoding="utf-8")


def test_dvc_edits_the_published_recipe_and_each_potential_keeps_its_rate(copied):
    apply_overrides(copied / "conf/study/paper.yaml", ["train.epochs=10"])
    recipes = [compose(["study=paper", f"potential={name}"]).train for name in ("l2", "linf")]
    assert [(recipe.epochs, recipe.lr) for recipe in recipes] == [(10, 0.01), (10, 0.002)]


def test_dvc_chooses_data_by_name_and_can_still_set_its_keys(copied):
    apply_overrides(copied / "params.yaml", ["data=mnist", "studies=[]", "optimizers=[]", "potentials=[l2]"])
    configure.run(paths := PipelinePaths(copied))
    assert read_model(paths.config("prepare"), DataSettings).name == "mnist"
    apply_overrides(copied / "params.yaml", ["data.root=/data"])
    assert compose([]).data == DataSettings("mnist", "/data")


def test_a_study_joins_the_pipeline_by_its_file_alone():
    assert list(compose([]).studies) == sorted(file.stem for file in ROOT.glob("conf/studies/*.yaml"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("study=paper", "18 networks from scratch: at most 23 hours.*4,500 epochs that takes has not been measured"),
        ("study=fast train.epochs=100 optimizers=[]", "12 networks from scratch: about 14 minutes"),
    ],
)
def test_the_expected_time_says_what_is_unknown(words, expected):
    assert re.search(expected, configure.expected_time(compose(words.split())))


@pytest.mark.parametrize(("group", "kind"), [("train", Recipe), ("data", DataSettings)])
def test_params_lists_every_key_so_that_dvc_can_set_it(group, kind):
    assert set(OmegaConf.load(ROOT / "params.yaml")[group]) == {field.name for field in dataclasses.fields(kind)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  lr: null", "  lr: abc", "train.lr must be a valid number"),
        ("  lr: null", "  learning_rate: 0.1", "unknown key .*learning_rate"),
        ("study: auto", "study: best", "unknown study 'best'"),
        ("seed: 0", "potential: linf", "potentials: "),
        ("seed: 0", "seed: [0", "params.yaml.*line"),
    ],
)
def test_a_mistake_in_params_is_named(tmp_path, monkeypatch, old, new, message):
    (tmp_path / "params.yaml").write_text((ROOT / "params.yaml").read_text().replace(old, new))
    monkeypatch.setattr("mirrorlab.app.config.HOME", tmp_path)
    with pytest.raises(InputError, match=message):
        compose([])


def test_scaled_takes_what_smd_takes():
    assert [compose([f"train.scaled={word}"]).train.scaled for word in ("false", "always")] == [False, "always"]
    with pytest.raises(InputError, match=r"train\.scaled"):
        compose(["train.scaled=often"])


def test_a_study_of_your_own_may_compute_its_rate_from_the_potential(tmp_path, monkeypatch):
    conf = shutil.copytree(ROOT / "conf", tmp_path / "conf")
    rate = "lr: ${divide:${oc.select:potential.deep_rate,0.02},${oc.select:potential.q,1}}"
    paper = (conf / "study/paper.yaml").read_text()
    (conf / "study/mine.yaml").write_text(paper.replace("name: paper", "name: mine").replace("lr: null", rate))
    for module in ("config", "config.settings"):
        monkeypatch.setattr(f"mirrorlab.app.{module}.CONF", conf)
    settings = compose(["study=mine", "potential=l1"])
    assert (settings.train.lr, settings.changes()) == (0.01 / 1.1, [])


def test_a_job_changes_with_the_files_of_a_users_model_and_potential(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = []
    for edit in ("", "EDITED = True"):
        (tmp_path / "mine.py").write_text(f"from mirrorlab import PNorm\nclass Own(PNorm): ...\nclass Net: ...\n{edit}")
        jobs.append(compose(["model=mine.Net", "+potential._target_=mine.Own"]).network_job([0]).model_dump())
        del sys.modules["mine"]
    assert [key for key in jobs[0] if jobs[0][key] != jobs[1][key]] == ["model_digest", "potential"]
