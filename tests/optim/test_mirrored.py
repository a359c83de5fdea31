import copy
import doctest
from functools import partial

import numpy as np
import pytest
import torch
from references import feed, power, through_a_file
from torch import optim

from mirrorlab import SMD, ElasticNet, Grouped, Mirrored, PNorm
from mirrorlab.optim import mirrored

OPTIMIZERS = [
    (optim.AdamW, {"lr": 0.01, "weight_decay": 0.1}),
    (optim.AdamW, {"fused": True}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.9, "dampening": 0.2}),
    (optim.RMSprop, {"momentum": 0.5}),
    (optim.Adagrad, {"initial_accumulator_value": 0.1}),
    (optim.Rprop, {}),
    (optim.NAdam, {}),
    (optim.Muon, {"lr": 0.02}),
]
every_optimizer = pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
GRADIENTS = torch.randn(8, 4, 6, generator=torch.Generator().manual_seed(1))


def start(dtype=torch.float32):
    return torch.randn(4, 6, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()


def test_the_docstring():
    results = doctest.testmod(mirrored)
    assert results.attempted
    assert not results.failed


@every_optimizer
def test_under_the_euclidean_potential_it_is_the_optimizer_bit_for_bit(kind, settings):
    ends = []
    for optimizer in (kind([start()], **settings), Mirrored([start()], PNorm(2), kind, **settings)):
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10, cycle_momentum=kind is optim.AdamW)
        for gradient in GRADIENTS:
            w = feed(optimizer, [gradient.clone()])
            scheduler.step()
        ends.append(w)
    assert torch.equal(*ends)


@every_optimizer
def test_the_optimizer_takes_its_own_steps_on_the_dual(kind, settings):
    z = feed(kind([PNorm(3).mirror(start().detach())], **settings), GRADIENTS.clone())
    w = feed(Mirrored([start()], PNorm(3), kind, **settings), GRADIENTS.clone())
    np.testing.assert_allclose(w, power(z.numpy(), 0.5), rtol=1e-6)


def test_adabreg_matches_a_plain_loop():
    w = start(torch.float64).detach().numpy()
    z, mean, square = w + 0.5 * np.sign(w), 0, 0
    for step, gradient in enumerate(GRADIENTS.double().numpy(), 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        z = z - 0.2 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    found = feed(Mirrored([start(torch.float64)], ElasticNet(0.5), optim.Adam, lr=0.2), GRADIENTS)
    np.testing.assert_allclose(found, np.sign(z) * np.maximum(np.abs(z) - 0.5, 0), rtol=1e-10)
    assert (found == 0).any()


@pytest.mark.parametrize("options", [{}, {"scaled": True}, {"reach": 0.1}])
def test_around_sgd_it_is_smd(options):
    settings = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01, **options}
    ours = feed(Mirrored([start(torch.float64)], PNorm(3), optim.SGD, **settings), GRADIENTS)
    torch.testing.assert_close(ours, feed(SMD([start(torch.float64)], potential=PNorm(3), **settings), GRADIENTS))


@every_optimizer
@pytest.mark.parametrize("potential", [PNorm(2), PNorm(12), Grouped(ElasticNet(1))], ids=str)
def test_a_resume_and_a_copy_go_on_bit_for_bit(kind, settings, potential):
    build = partial(Mirrored, potential=potential, optimizer=kind, **settings)
    first = build([start()])
    resumed = build([feed(first, GRADIENTS[:4].clone()).clone()])
    resumed.load_state_dict(through_a_file(first.state_dict()))
    copied = copy.deepcopy(first)
    expected = feed(first, GRADIENTS[4:].clone())
    assert torch.equal(feed(resumed, GRADIENTS[4:].clone()), expected)
    assert torch.equal(feed(copied, GRADIENTS[4:].clone()), expected)


def test_an_edit_to_the_weights_stands():
    optimizer = Mirrored([start()], PNorm(3), optim.Adam, lr=1e-3)
    feed(optimizer, GRADIENTS[:2])[0] = 5
    torch.testing.assert_close(feed(optimizer, GRADIENTS[2:3])[0], torch.full((6,), 5.0), rtol=0, atol=1e-3)


def test_groups_have_their_own_settings_and_a_parameter_without_a_gradient_rests():
    plain, frozen, added = start(), start(), start()
    optimizer = Mirrored([{"params": [plain, frozen], "potential": PNorm(2), "lr": 0.1}], PNorm(3), optim.AdamW)
    optimizer.add_param_group({"params": [added], "weight_decay": 0})
    plain.grad, added.grad = GRADIENTS[:2]
    optimizer.step()
    assert torch.equal(plain, feed(optim.AdamW([start()], lr=0.1), GRADIENTS[:1]))
    assert torch.equal(added, feed(Mirrored([start()], PNorm(3), optim.Adam), GRADIENTS[1:2]))
    assert torch.equal(frozen, start())


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match=r"must be a class such as torch.optim.AdamW, got a Adam"):
        Mirrored([start()], PNorm(3), optim.Adam([start()]))
    with pytest.raises(ValueError, match="beta"):
        Mirrored([start()], PNorm(3), optim.Adam, betas=(2.0, 0.9))
