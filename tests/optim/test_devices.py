"""Each optimizer takes the same steps in float32, on any device, as in float64 on the CPU."""

from functools import partial

import pytest
import torch
from torch import nn

from mirrorlab import RMD, SMD, ElasticNet, Grouped, Mirrored, PNorm, SparseSMD, Spectral

SHAPES = [(32, 8, 3, 3), (32,), (64, 72), (10, 64), (10,)]
OPTIMIZERS = {
    "reach": partial(SMD, potential=PNorm(3), momentum=0.9, reach=0.01),
    "spectral": partial(SMD, lr=0.01, potential=Spectral(PNorm(1.5))),
    "grouped": partial(SMD, lr=0.01, potential=Grouped(ElasticNet(0.1)), momentum=0.9),
    "mirrored": lambda params: Mirrored(params, ElasticNet(0.1), torch.optim.AdamW, lr=0.01),
    "sparse": partial(SparseSMD, lr=0.01, momentum=0.9, sparsity=0.9, ramp_steps=4),
    "sparse channels": partial(SparseSMD, lr=0.01, sparsity=0.5, ramp_steps=4, channels=True),
    "sparse AdamW": partial(SparseSMD, lr=0.01, optimizer=torch.optim.AdamW, sparsity=0.9, ramp_steps=4),
}


def change_after_steps(make, device, dtype):
    random = torch.Generator().manual_seed(0)
    starts = [(0.1 * torch.randn(shape, generator=random)).to(device, dtype) for shape in SHAPES]
    params = [nn.Parameter(start.clone()) for start in starts]
    optimizer = make(params)
    for _ in range(6):
        for p in params:
            p.grad = torch.randn(p.shape, generator=random).to(p)
        optimizer.step()
    return torch.cat([(p.detach() - start).flatten() for p, start in zip(params, starts, strict=True)]).cpu().double()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_float32_follows_float64(name, device):
    expected = change_after_steps(OPTIMIZERS[name], "cpu", torch.float64)
    found = change_after_steps(OPTIMIZERS[name], device, torch.float32)
    assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_rmd_in_float32_follows_float64(device):
    def weights(device, dtype):
        data = torch.randn(12, 31, generator=torch.Generator().manual_seed(0)).to(device, dtype)
        w = nn.Parameter(torch.full_like(data[0, 1:], 0.1))
        rmd = RMD(optimizer := SMD([w], 0.01, PNorm(3)), samples=12, loss_weight=0.5, signed=False)
        for indices in torch.arange(12).repeat(3).split(4):
            optimizer.zero_grad()
            rmd(nn.functional.softplus(data[indices, 1:] @ w), indices).backward()
            optimizer.step()
        return w.detach().cpu().double()

    torch.testing.assert_close(weights(device, torch.float32), weights("cpu", torch.float64), rtol=1e-3, atol=1e-5)
