import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mirrorlab.deep.classifier import Classifier
from mirrorlab.deep.convolution import SmallMapConv2d
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.resnet import resnet18


def pairs(*values):
    return st.tuples(st.sampled_from(values), st.sampled_from(values))


@given(sides=pairs(1, 2, 3, 4), kernel=pairs(1, 3, 7), stride=pairs(1, 2, 3), count=st.integers(1, 3))
def test_a_small_map_gets_pytorchs_own_output_and_gradients(sides, kernel, stride, count):
    torch.manual_seed(0)
    padding = kernel[0] // 2, kernel[1] // 2
    layer = SmallMapConv2d(3, 5, kernel, stride, padding, bias=False).double()
    x = torch.randn(count, 3, *sides, dtype=torch.float64, requires_grad=True)
    ours, theirs = layer(x), nn.functional.conv2d(x, layer.weight, None, stride, padding)
    assert "Convolution" not in ours.grad_fn.name()
    direction = torch.randn_like(theirs)
    torch.testing.assert_close(*((y, *torch.autograd.grad(y, (x, layer.weight), direction)) for y in (ours, theirs)))


@pytest.mark.parametrize("side", [4, 8])
def test_winograds_convolution_is_accurate_in_float32(side):
    torch.manual_seed(0)
    layer, x = SmallMapConv2d(64, 32, 3, padding=1, bias=False), torch.rand(32, 64, side, side, requires_grad=True)
    ours, exact = layer(x), nn.functional.conv2d(x.double(), layer.weight.double(), padding=1)
    assert ours.grad_fn.name() == "CloneBackward0"  # and neither of the other two ways
    direction = torch.randn_like(ours)
    results = ((y, *torch.autograd.grad(y, (x, layer.weight), direction.to(y))) for y in (ours, exact))
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= 3e-6 * expected.norm()


def test_the_network_on_a_cpu_keeps_its_function_and_the_names_of_its_weights(digits):
    plain = resnet18(0, 1, 32).double()
    model = Classifier(copy.deepcopy(plain), digits, Hardware()).double()
    assert isinstance(model.network.layer4[1].conv2, SmallMapConv2d)
    images = torch.tensor(digits.train_images[:32])
    model(images).square().sum().backward()
    plain((images.permute(0, 3, 1, 2) - model.mean) / model.deviation).square().sum().backward()
    gradients = ({name: p.grad for name, p in network.named_parameters()} for network in (model.network, plain))
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(model.network.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    "unusual", [{"bias": True}, {"groups": 2}, {"dilation": 2}, {"padding": 0}, {"padding_mode": "circular"}]
)
def test_other_convolutions_are_left_alone(digits, unusual):
    layer = nn.Conv2d(64, 64, 3, **{"padding": 1, "bias": False} | unusual)
    assert type(Classifier(layer, digits, Hardware()).network) is nn.Conv2d


def test_a_strided_convolution_on_one_pixel_gets_a_clean_gradient_in_bfloat16(digits):
    strided = torch.nn.Conv2d(64, 64, 3, 2, 1)
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 64, 8), strided, torch.nn.Flatten())
    images = torch.tensor(digits.train_images[:96])
    expected = Classifier(network, digits, Hardware())(images).detach()
    model = Classifier(network, digits, Hardware(precision="bfloat16"))
    with Hardware().tuned():  # which reuses freed memory
        for _ in range(4):
            found = model(images)
            del [torch.full((1 << power,), torch.nan) for power in range(12, 23)][:]
            found.square().mean().backward()
    torch.testing.assert_close(found, expected, atol=0.03, rtol=0.03)
    assert strided.weight.grad.isfinite().all()
    assert strided.weight.grad.count_nonzero() == strided.weight.grad[..., 1, 1].count_nonzero() > 0
