"""One fine-tuning run, with the defaults of Hugging Face's Trainer: a linear decay, and gradients clipped at 1."""

from collections.abc import Callable, Iterable

import peft
import torch
from torch import Tensor, nn

from benchmarks.fine_tuning.tasks import Task

STEPS = 200
MakeOptimizer = Callable[[Iterable[tuple[str, nn.Parameter]]], torch.optim.Optimizer]


def starting_model(task: Task, lora: bool, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = task.load_model()
    if not lora:
        return model
    heads = [task.head] if task.head else None
    return peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=task.lora_layers, modules_to_save=heads))


def fine_tune(model: nn.Module, task: Task, make_optimizer: MakeOptimizer, seed: int) -> None:
    optimizer = make_optimizer(model.named_parameters())
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, STEPS)
    training, _ = task.split()
    order = training[torch.randperm(len(training), generator=torch.Generator().manual_seed(seed))]
    model.train()
    for chosen in order.split(task.batch_size)[:STEPS]:
        optimizer.zero_grad()
        _loss(model, task, chosen).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        decay.step()


@torch.no_grad()
def validation_loss(model: nn.Module, task: Task) -> float:
    model.eval()
    return torch.stack([_loss(model, task, chosen) for chosen in task.split()[1].split(8)]).mean().item()


def _loss(model: nn.Module, task: Task, chosen: Tensor) -> Tensor:
    return model(**task.batch(chosen)).loss
