"""SMD inside other people's training loops, each against the same steps in a plain loop."""

import copy
import os
import sys

import pytest
import torch
from torch import distributed, nn

from mirrorlab import SMD, PNorm, SparseSMD

pytestmark = pytest.mark.slow
OPTIMIZERS = [
    (SMD, {"lr": 0.02, "potential": PNorm(3), "momentum": 0.9, "scaled": True}),
    (SparseSMD, {"lr": 0.02, "momentum": 0.9, "sparsity": 0.75, "ramp_steps": 4}),
    (SparseSMD, {"lr": 0.02, "optimizer": torch.optim.AdamW, "weight_decay": 0, "sparsity": 0.75, "ramp_steps": 4}),
]
every_optimizer = pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, inputs, labels):
        return {"loss": (self.layers(inputs).squeeze(1) - labels).square().mean()}


def samples():
    table = torch.randn(8, 6, generator=torch.Generator().manual_seed(1))
    return [{"inputs": row[:5], "labels": row[5]} for row in table]


def train(model, rows, steps, kind, settings):
    optimizer = kind(model.parameters(), **settings)
    for _ in range(steps):
        optimizer.zero_grad()
        model(**torch.utils.data.default_collate(rows))["loss"].backward()
        optimizer.step()
    return list(model.parameters())


def test_two_processes_keep_equal_weights(tmp_path):
    from conftest import shell  # here, as the subprocess runs this file without it

    shell(sys.executable, __file__, str(tmp_path), cwd=tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, [train(Regression(), samples(), 6, *each) for each in OPTIMIZERS])


def one_of_two(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    wrapped = nn.parallel.DistributedDataParallel
    torch.save(
        [train(wrapped(Regression()), samples()[rank::2], 6, *each) for each in OPTIMIZERS], f"{folder}/{rank}.pt"
    )
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore")  # its advice on workers and devices
@every_optimizer
def test_lightning_trains_and_resumes(tmp_path, kind, settings):
    import lightning
    from lightning.pytorch.callbacks import BaseFinetuning

    class SavesTheLiveGroups(BaseFinetuning):
        freeze_before_training = finetune_function = lambda *_: None

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Regression()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return kind(self.parameters(), **settings)

    loader, file = torch.utils.data.DataLoader(samples(), 8), tmp_path / "halfway.ckpt"
    for epochs, checkpoint in ((3, None), (6, file)):
        module = Module()
        plain = {"accelerator": "cpu", "barebones": True, "default_root_dir": tmp_path}
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=[SavesTheLiveGroups()], **plain)
        trainer.fit(module, loader, ckpt_path=checkpoint, weights_only=True)
        trainer.save_checkpoint(file)
    torch.testing.assert_close(
        list(module.parameters()), train(Regression(), samples(), 6, kind, settings), rtol=0, atol=0
    )


@pytest.mark.filterwarnings("ignore")
@every_optimizer
def test_hugging_face_trains_and_resumes(tmp_path, kind, settings):
    from transformers import Trainer, TrainingArguments

    plain = {"lr_scheduler_type": "constant", "max_grad_norm": 0, "report_to": "none", "use_cpu": True}
    arguments = TrainingArguments(str(tmp_path), max_steps=6, save_steps=3, per_device_train_batch_size=8, **plain)
    for checkpoint in (None, str(tmp_path / "checkpoint-3")):
        model = Regression()
        trainer = Trainer(
            model, copy.copy(arguments), train_dataset=samples(), optimizer_cls_and_kwargs=(kind, dict(settings))
        )
        trainer.train(resume_from_checkpoint=checkpoint)
        torch.testing.assert_close(list(model.parameters()), train(Regression(), samples(), 6, kind, settings))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.spawn(one_of_two, (sys.argv[1],), nprocs=2)
