"""One training step for every device: plain, compiled, or compiled and replayed as a CUDA graph."""

import gc
import time
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mirrorlab.deep import processes
from mirrorlab.deep.classifier import Classifier
from mirrorlab.deep.optimizers import build_optimizer
from mirrorlab.deep.recipe import Recipe
from mirrorlab.potentials import Potential

# Compiling, autotuning and the creation of optimizer state must all be over before a capture.
WARM_UP_STEPS = 3


def _loss(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean loss, and the batch's summed loss and number of right answers."""
    logits = model(images)
    loss = cross_entropy(logits, labels)
    return loss, torch.stack([loss.detach() * len(labels), (logits.argmax(1) == labels).sum(dtype=loss.dtype)])


@cache
def _compiled_loss() -> Callable[[nn.Module, Tensor, Tensor], tuple[Tensor, Tensor]]:
    return torch.compile(_loss, dynamic=False)


class Step:
    """Forward pass, backward pass and update. The host reads nothing back: see `totals`."""

    def __init__(
        self, model: Classifier, potential: Potential, recipe: Recipe, optimizer: str = "smd", ramp_steps: int = 0
    ) -> None:
        self.model, self.hardware, self.batch_size = model, model.hardware, recipe.batch_size
        self.totals = torch.zeros(2, dtype=torch.float64, device=model.mean.device)  # summed loss, right answers
        # torch's own optimizers read their rate on the host, so they can't be captured.
        self.rate = self.totals.new_zeros((), device=None if optimizer == "smd" else "cpu")
        self.optimizer = build_optimizer(optimizer, model, potential, recipe, self.hardware, self.rate, ramp_steps)
        self.captures = self.hardware.capture and not potential.decomposes  # a decomposition makes the host wait
        self.compile_seconds = 0.0
        self._shape = torch.Size()  # of the batches that the step is compiled and captured for
        self._warm_ups_left = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, images: Tensor, labels: Tensor, rate: Tensor) -> None:
        self.rate.copy_(rate)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate if isinstance(group["lr"], Tensor) else float(rate)
        if len(labels) != self.batch_size:
            # An epoch's odd last batch is not worth a second compile.
            self._run(images, labels, compiled=False)
            return
        if images.shape != self._shape:  # the first batch, or the first at full size after `train.small_epochs`
            self._shape, self._graph = images.shape, None
            self._warm_ups_left = WARM_UP_STEPS if self.hardware.compile or self.captures else 0
        if self._graph is not None:
            self._images.copy_(images)
            self._labels.copy_(labels)
            self._graph.replay()
        elif self._warm_ups_left:
            self._warm_up(images, labels)
        else:
            self._run(images, labels, self.hardware.compile)

    def _run(self, images: Tensor, labels: Tensor, compiled: bool) -> None:
        loss_of = _compiled_loss() if compiled else _loss
        if self.hardware.processes == 1:
            loss, scores = loss_of(self.model, images, labels)
            loss.backward()
        else:
            own_images, own_labels, weight = processes.share(images, labels)
            loss, scores = loss_of(self.model, own_images, own_labels)
            (weight * loss).backward()
            scores = scores * (weight * len(labels) / len(own_labels))
            processes.add_up([scores, *(p.grad for p in self.model.parameters() if p.grad is not None)])
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.totals += scores

    def _warm_up(self, images: Tensor, labels: Tensor) -> None:
        """Take a real step, timed apart, and capture the graph after the last such step."""
        began = time.perf_counter()
        # Copies, because a graph reads fixed addresses and the compiler specializes on whether it has a view.
        self._images, self._labels = images.clone(), labels.clone()
        with torch._dynamo.config.patch(recompile_limit=256):  # a sweep may hold many shapes
            self._run(self._images, self._labels, self.hardware.compile)
        self._warm_ups_left -= 1
        if self.captures and not self._warm_ups_left:
            gc.collect()  # an earlier run's graph, if freed during the capture, would invalidate it
            graph = torch.cuda.CUDAGraph()
            # On the run's own stream, so that graphs which replay side by side share no cuBLAS workspace.
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self._run(self._images, self._labels, self.hardware.compile)
            self._graph = graph
        self.compile_seconds += time.perf_counter() - began
