import sys
from collections import OrderedDict

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock, conv1x1, conv3x3

from mirrorlab.deep.models import build_model, is_builtin, source_digest
from mirrorlab.errors import InputError

NETS = """
import torch
from torch import nn

torch.rand(3)

class Told(nn.Sequential):
    def __init__(self, num_classes, in_channels, image_size, hidden=5):
        super().__init__(nn.Flatten(), nn.Linear(in_channels * image_size**2, hidden), nn.Linear(hidden, num_classes))

class Colour(nn.Sequential):
    def __init__(self, classes):
        super().__init__(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.LazyLinear(classes, bias=False))

class TwoHeads(Told):
    def forward(self, x):
        return (super().forward(x), x) if self.training else {"logits": super().forward(x)}

class Ten(Told):
    def __init__(self):
        super().__init__(10, 1, 8)

class Fixed(nn.Linear):
    def __init__(self):
        super().__init__(784, 7)
    def forward(self, x):
        return super().forward(x.flatten(1))

class Needy(nn.Module):
    def __init__(self, depth):
        pass

def number():
    return 3
"""


@pytest.fixture
def nets(tmp_path, monkeypatch):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/nets.py").write_text(NETS)
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "own/nets.py"
    for name in ("own", "own.nets"):
        sys.modules.pop(name, None)


def build(name, **changes):
    return build_model(name, **{"seed": 0, "channels": 1, "classes": 7, "size": 8, "width": 4} | changes)


def same(a, b):
    return list(a.state_dict()) == list(b.state_dict()) and all(
        map(torch.equal, a.state_dict().values(), b.state_dict().values())
    )


def test_our_resnet_is_torchvisions_blocks_with_the_same_draws():
    torch.manual_seed(3)
    layers = OrderedDict(conv1=conv3x3(1, 4), bn1=nn.BatchNorm2d(4), relu=nn.ReLU())
    layers["layer1"] = nn.Sequential(BasicBlock(4, 4), BasicBlock(4, 4))
    for number, wide in ((2, 8), (3, 16), (4, 32)):
        shortcut = nn.Sequential(conv1x1(wide // 2, wide, 2), nn.BatchNorm2d(wide))
        layers[f"layer{number}"] = nn.Sequential(BasicBlock(wide // 2, wide, 2, shortcut), BasicBlock(wide, wide))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(32, 7))
    reference, ours, images = nn.Sequential(layers), build("resnet18", seed=3), torch.randn(4, 1, 8, 8)
    assert same(ours, reference)
    for model in (reference, ours):
        model(images).square().sum().backward()
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(ours.parameters(), reference.parameters(), strict=True))


@pytest.mark.parametrize("name", ["torchvision.resnet18", "mobilenet_v3_small", "googlenet"])
def test_a_torchvision_model_takes_grey_and_is_otherwise_untouched(name):
    state = torch.get_rng_state()
    model, images = build(name, size=32, seed=5), torch.ones(3, 1, 32, 32)
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    options = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    plain = torchvision.models.get_model(name.removeprefix("torchvision."), num_classes=7, **options)
    assert same(model, plain)
    assert torch.equal(model.eval()(images), plain.eval()(images.repeat(1, 3, 1, 1)))
    assert model.train()(images).shape == (3, 7)


@pytest.mark.parametrize("name", ["Told", "Colour", "TwoHeads"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("start", ["default", "published"])
def test_a_users_class_is_found_in_the_current_folder(nets, name, channels, start):
    path = list(sys.path)
    first, again, other = (build(f"own.nets.{name}", channels=channels, start=start, seed=seed) for seed in (0, 0, 1))
    assert (same(first, again), same(first, other), sys.path) == (True, False, path)
    for training in (True, False):
        assert first.train(training)(torch.ones(5, channels, 8, 8)).shape == (5, 7)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet5O", "unknown model .* such as resnet50"),
        ("fasterrcnn_resnet50_fpn", "unknown model"),
        ("squeezenet1_1", r"can't take 8×8 grey images: .*too small. Try data.size=224"),
        ("vit_b_16", "can't be built for 8×8 images: .*patch size"),
        ("own/nets.py", "module.Class"),
        ("nowhere.Net", "can't import .*No module named 'nowhere'"),
        ("own.nets.Absent", "can't import .*Absent"),
        ("own.nets.Ten", r"shape \(2, 7\) .* gives \(2, 10\)"),
        ("own.nets.Fixed", r"can't take 8×8 grey images: .*\(nets.py, line 27\)"),
        ("own.nets.Needy", "can't be built .*depth"),
        ("own.nets.number", "not a torch.nn.Module"),
        ("torch.nn.Flatten", "no weights"),
    ],
)
def test_a_model_that_cannot_work_gets_one_line(nets, name, message):
    with pytest.raises(InputError, match=message) as caught:
        build(name)
    assert "\n" not in str(caught.value)


def test_a_script_that_exits_as_it_is_imported_is_named(nets):
    nets.write_text("raise SystemExit(2)")
    with pytest.raises(InputError, match=r"can't import .*nets.py, line 1"):
        build("own.nets.Told")


def test_only_names_that_import_nothing_are_built_in():
    assert all(map(is_builtin, ["resnet18", "resnet50", "torchvision.resnet18"]))
    assert not any(map(is_builtin, ["nets.Net", "torchvision.ops.MLP", "torchvision.", ""]))


def test_an_edit_to_a_users_file_changes_its_digest(nets):
    before = source_digest("own.nets.Told")
    nets.write_text(NETS.replace("hidden=5", "hidden=6"))
    assert source_digest("own.nets.Told") == before  # this process still runs the code that it imported
    del sys.modules["own.nets"]
    assert len({before, source_digest("own.nets.Told"), source_digest("resnet50")}) == 3
