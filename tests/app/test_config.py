import dataclasses
import sys

import pytest
import torch
from conftest import ROOT
from omegaconf import OmegaConf

from mirrorlab.app.config import compose
from mirrorlab.deep.datasets import DataSettings
from mirrorlab.deep.recipe import Recipe
from mirrorlab.errors import InputError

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
    assert settings.departures() == []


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
    assert job["departures"] == [choice]
    assert job["images"] == (images or ("digits" if study == "quick" else "CIFAR-10"))


def test_the_command_line_chooses_data_over_params(tmp_path, monkeypatch):
    params = OmegaConf.merge(OmegaConf.load(ROOT / "params.yaml"), {"data": {"name": "mnist"}})
    OmegaConf.save(params, tmp_path / "params.yaml")
    monkeypatch.setattr("mirrorlab.app.config.HOME", tmp_path)
    assert [compose(words).study.images for words in ([], ["data=cifar100"])] == ["MNIST", "CIFAR-100"]


@pytest.mark.parametrize(("gpu", "study"), [(False, "quick"), (True, "paper")])
def test_auto_follows_the_hardware(monkeypatch, gpu, study):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    assert compose(["study=auto", "device=cpu"]).study.name == study


@pytest.mark.parametrize(("group", "kind"), [("train", Recipe), ("data", DataSettings)])
def test_params_lists_every_key_so_that_dvc_can_set_it(group, kind):
    assert set(OmegaConf.load(ROOT / "params.yaml")[group]) == {field.name for field in dataclasses.fields(kind)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  lr: null", "  lr: abc", "lr: Value 'abc'"),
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


def test_a_job_changes_with_the_files_of_a_users_model_and_potential(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = []
    for edit in ("", "# edited"):
        (tmp_path / "mine.py").write_text(f"from mirrorlab import PNorm\nclass Own(PNorm): ...\nclass Net: ...\n{edit}")
        jobs.append(compose(["model=mine.Net", "+potential._target_=mine.Own"]).network_job([0]))
        del sys.modules["mine"]
    assert [key for key in jobs[0] if jobs[0][key] != jobs[1][key]] == ["potential", "model_digest"]
