"""FSDP2's sharded weights on real processes, against the same steps on a whole model."""

import os
import sys

import pytest
import torch
from torch import distributed, nn

from mirrorlab import SMD, ElasticNet, PNorm, Quadratic

WAYS = [
    {"potential": PNorm(10), "reach": 0.01},
    {"potential": ElasticNet(0.1), "reach": 0.01},
    {"potential": PNorm(3), "scaled": True},
    {},
]


def network(seed=0):
    """Its rows divide unevenly, and the last layer leaves some processes with nothing."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).double()
    model[0].weight.data[:3] *= 5  # a scale that was taken from one shard would show
    return model


def train(model, optimizer, part=slice(None)):
    rows = torch.randn(6, 6, generator=torch.Generator().manual_seed(1), dtype=torch.float64)[part]
    for _ in range(3):
        optimizer.zero_grad()
        (model(rows[:, :5])[:, 0] - rows[:, 5]).square().mean().backward()
        optimizer.step()


@pytest.mark.slow
def test_sharded_training_equals_whole_and_resumes_on_another_number_of_processes(tmp_path):
    from conftest import shell  # here, as the subprocess runs this file without it

    shell(sys.executable, __file__, str(tmp_path), cwd=tmp_path)


def one_process(rank, folder):
    """Three processes train and save, and two of them resume."""
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard

    for count in (3, 2) if rank < 2 else (3,):
        distributed.init_process_group("gloo", f"file://{folder}/store{count}", rank=rank, world_size=count)
        mesh = distributed.device_mesh.init_device_mesh("cpu", (count,))
        for number, way in enumerate(WAYS):
            options = StateDictOptions(flatten_optimizer_state_dict=number % 2 == 1)
            whole, model = network(), fully_shard(network(seed=count - 3), mesh=mesh)
            reference, optimizer = (SMD(each.parameters(), momentum=0.9, **way) for each in (whole, model))
            if count == 2:
                weights, state = get_state_dict(model, optimizer, options=options)
                checkpoint.load(saved := {"model": weights, "optim": state}, checkpoint_id=f"{folder}/{number}")
                set_state_dict(
                    model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optim"], options=options
                )
                train(whole, reference)
            train(whole, reference)
            train(model, optimizer, slice(rank, None, count))
            found = [p.full_tensor() for p in model.parameters()]
            torch.testing.assert_close(found, list(whole.parameters()), rtol=1e-9, atol=1e-12)
            if count == 3:
                weights, state = get_state_dict(model, optimizer, options=options)
                checkpoint.save({"model": weights, "optim": state}, checkpoint_id=f"{folder}/{number}")

        # Other weights that are loaded later get their own scale, on every process.
        whole, model = network(), fully_shard(network(seed=5), mesh=mesh)
        optimizer = SMD(model.parameters(), **WAYS[0])
        train(model, optimizer)
        model.load_state_dict(fully_shard(network(), mesh=mesh).state_dict())
        train(model, optimizer)
        train(whole, SMD(whole.parameters(), **WAYS[0]))
        torch.testing.assert_close([p.full_tensor() for p in model.parameters()], list(whole.parameters()))

        with pytest.raises(TypeError, match="not separable"):
            SMD(model.parameters(), potential=Quadratic(condition=3))
        distributed.barrier()
        distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.spawn(one_process, (sys.argv[1],), nprocs=3)
