"""Final weights, what mirrorlab 0.1.0 stored, and the choices of optimizer, data and model."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import NETS, SMALL, enter, mirrorlab, results, tracked
from conftest import TINY
from PIL import Image
from safetensors.torch import save_file

from mirrorlab import PNorm
from mirrorlab.deep import load_model
from mirrorlab.deep.resnet import resnet18
from mirrorlab.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


def accuracy(model, images):
    guesses = model(torch.tensor(images.held_images).permute(0, 3, 1, 2)).argmax(1)
    return 100 * np.mean(guesses.numpy() == images.held_labels)


def test_a_loaded_model_scores_what_its_run_reported(digits):
    mirrorlab("train", *TINY, "train.epochs=3", "precision=float32")
    [folder], [result] = Path("runs").iterdir(), results()
    for source in (folder, str(folder / "weights.safetensors")):
        model = load_model(source)
        assert accuracy(model, digits) == pytest.approx(result["metrics"]["test_accuracy"])
    assert (model.config, model.classes, model.training) == (result["config"], list("0123456789"), False)
    with pytest.raises(InputError, match=r"torch.uint8 of shape \(count, 1, 8, 8\), got torch.float32"):
        model(torch.rand(2, 1, 8, 8))


def test_a_users_class_is_imported_only_when_the_caller_names_it(digits):
    mirrorlab("train", *SMALL, "precision=float32")
    [folder], [result], kind = Path("runs").iterdir(), results(), sys.modules.pop("small_nets").Small
    with pytest.raises(InputError, match=r"pass model='small_nets\.Small'"):
        load_model(folder)
    assert "small_nets" not in sys.modules
    for model in ("small_nets.Small", kind(10)):
        assert accuracy(load_model(folder, model), digits) == pytest.approx(result["metrics"]["test_accuracy"])
    with pytest.raises(InputError, match="don't fit this model"):
        load_model(folder, kind(3))


def test_an_instance_that_needs_colour_takes_grey_as_it_did_in_training(digits):
    source = "class Colour(nn.Sequential):\n    def __init__(self):\n        super().__init__({})\n"
    Path("small_nets.py").write_text(NETS + source.format("nn.Conv2d(3, 10, 8), nn.Flatten()"))
    mirrorlab("train", *SMALL, "model=small_nets.Colour", "precision=float32")
    model = load_model(next(Path("runs").iterdir()), sys.modules["small_nets"].Colour())
    assert accuracy(model, digits) == pytest.approx(results()[0]["metrics"]["test_accuracy"])


def test_files_that_are_not_weights_get_a_short_error():
    save_file({"w": torch.zeros(1)}, "foreign.safetensors")
    save_file({}, "newer.safetensors", {"mirrorlab": '{"format": 2}'})
    Path("cut.safetensors").write_bytes(Path("foreign.safetensors").read_bytes()[:20])
    torch.save({"format": 1, "network": PNorm(3)}, "code.pt")
    for name, message in {
        "foreign.safetensors": "does not hold",
        "cut.safetensors": "damaged",
        "newer.safetensors": "has format 2",
        "code.pt": "damaged",
        ".": "there is no weights.safetensors",
    }.items():
        with pytest.raises(InputError, match=message):
            load_model(name)


@pytest.mark.parametrize(("channels", "side", "first"), [(1, 8, "0"), (3, 32, "airplane")])
def test_released_weights_open(digits, channels, side, first):
    network = resnet18(5, channels, 4).eval()
    torch.save({"format": 1, "network": network.state_dict()}, "weights.pt")
    cifar = 255 * np.array([[0.4914, 0.4822, 0.4465], [0.247, 0.243, 0.261]])
    mean, deviation = torch.tensor(np.array([digits.mean, digits.deviation]) if channels == 1 else cifar).float()
    pixels = torch.randint(17, (2, side, side, channels), dtype=torch.uint8)
    model = load_model("weights.pt")
    expected = network(((pixels - mean) / deviation).permute(0, 3, 1, 2))
    torch.testing.assert_close(model(pixels.permute(0, 3, 1, 2)), expected)
    Path("result.json").write_text('{"format": 1, "config": {"seed": 5, "train": {"start": "default"}}}')
    assert (load_model(".").config["seed"], model.classes[0]) == (5, first)


STATEFUL = """
class Counting(Small):
    calls = 0
    def forward(self, x):
        self.calls += self.training
        return super().forward(x)
    def get_extra_state(self):
        return {"calls": self.calls, "shape": (8, 8)}
    def set_extra_state(self, state):
        self.calls = state["calls"]

class Versioned(Small):
    def get_extra_state(self):
        return "version 1"

class Unstorable(Counting):
    def get_extra_state(self):
        return {"calls": self.calls, "later": range(3) if self.calls else None}
"""


def test_extra_state_is_stored_with_the_weights_or_refused_before_training():
    Path("small_nets.py").write_text(NETS + STATEFUL)
    for name in ("Counting", "Versioned"):
        mirrorlab("train", *SMALL, f"model=small_nets.{name}", "train.max_steps=7", f"hydra.run.dir={name}")
    assert load_model(*Path("Counting").iterdir(), "small_nets.Counting").network.calls == 7
    assert load_model(*Path("Versioned").iterdir(), "small_nets.Versioned").size == 8
    with pytest.raises(SystemExit, match="can't be stored: get_extra_state may return only"):
        mirrorlab("train", *SMALL, "model=small_nets.Unstorable")


def test_adam_is_named_and_recorded():
    mirrorlab("train", *SMALL, "optimizer=adam")
    [folder], [result], [run] = Path("runs").iterdir(), results(), tracked()[1]
    assert folder.name.startswith("quick-adam-seed0")
    assert run.info.run_name.startswith("adam seed=0")
    assert result["config"]["optimizer"] == run.data.params["optimizer"] == "adam"
    assert "potential" not in run.data.tags
    assert run.data.metrics["zeros"] == result["zeros"]["share"] == 0


def test_a_folder_of_images_is_never_taken_for_the_published_protocol(capsys):
    for number in range(20):
        (folder := Path("CIFAR-10", ["dark", "light"][number % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (12, 12), (200 * (number % 2), number, 0)).save(folder / f"{number}.png")
    words = ["study=paper", "device=cpu", "data=folder", "data.root=CIFAR-10", "model=squeezenet1_1", "data.size=32"]
    mirrorlab("train", *words, "train.epochs=1")
    assert capsys.readouterr().out.startswith("study=paper: squeezenet1_1 on folder CIFAR-10, changed by")
    [result] = results()
    assert result["config"]["departures"] == ["model=squeezenet1_1", "data=folder", "data.size=32", "epochs=1"]
    assert result["data"] == result["config"]["images"] == "folder CIFAR-10"
    assert load_model(*Path("runs").iterdir()).classes == ["dark", "light"]
