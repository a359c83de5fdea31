"""One training step for every device: plain, compiled, or compiled and replayed as a CUDA graph."""

import gc
import time
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.optim import Adagrad, Adam, Optimizer

from mirrorlab.deep import processes
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.optim import SMD
from mirrorlab.potentials import Potential

# Compiling, autotuning and the creation of optimizer state must all be over before a capture.
WARM_UP_STEPS = 3


def _strides_over_padding(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.Conv2d) or layer.padding_mode != "zeros" or min(layer.stride) == 1:
        return False
    odd = all(size > 1 and size % 2 for size in layer.kernel_size)
    return odd and layer.padding == tuple(size // 2 for size in layer.kernel_size)


def _at_least_two_pixels(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """On a one-pixel map, the CPU's strided bfloat16 convolution leaves part of its weight gradient uninitialized.

    The added zeros lie where the layer's own padding does, so its output is the same.
    """
    return (pad(inputs[0], (0, 1, 0, 1)),) if inputs and inputs[0].shape[-2:] == (1, 1) else inputs


class Classifier(nn.Module):
    """Turns a network on normalized images into one on bytes of shape (count, height, width, channel)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: nn.Module, images: ImageSet, hardware: Hardware, familiar: bool = True) -> None:
        """A network that is not `familiar` may rely on the usual layout."""
        super().__init__()
        self.network, self.hardware = network, hardware
        self.register_buffer("mean", torch.tensor(images.mean, dtype=torch.float32))
        self.register_buffer("deviation", torch.tensor(images.deviation, dtype=torch.float32))
        # Tensor cores gain from channels-last in half precision only. A CPU gains in both.
        last = familiar and (hardware.precision == "bfloat16" or not hardware.is_cuda)
        self.layout = torch.channels_last if last else torch.contiguous_format
        self.to(hardware.device, memory_format=self.layout)  # type: ignore[call-overload]
        if hardware.precision == "bfloat16" and not hardware.is_cuda:
            for layer in filter(_strides_over_padding, network.modules()):
                layer.register_forward_pre_hook(_at_least_two_pixels)

    def forward(self, images: Tensor) -> Tensor:
        inputs = ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
        with self.hardware.autocast():
            return self.network(inputs.contiguous(memory_format=self.layout)).to(inputs.dtype)

    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        """Per cent correct in evaluation mode."""
        return 100 * self.correct(images, labels) / len(labels)

    @torch.no_grad()
    def correct(self, images: Tensor, labels: Tensor) -> int:
        if not len(labels):
            return 0
        self.eval()
        size = (1000 if self.hardware.is_cuda else 200) * 32**2 // max(32, images.shape[1]) ** 2
        guesses = torch.cat([self(part.to(labels.device)).argmax(1) for part in images.split(max(size, 1))])
        self.train()
        return int((guesses == labels).sum())


def _loss(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean loss, and the batch's summed loss and number of right answers."""
    logits = model(images)
    loss = cross_entropy(logits, labels)
    return loss, torch.stack([loss.detach() * len(labels), (logits.argmax(1) == labels).sum(dtype=loss.dtype)])


@cache
def _compiled_loss() -> Callable[[nn.Module, Tensor, Tensor], tuple[Tensor, Tensor]]:
    return torch.compile(_loss, dynamic=False)


class Step:
    """Forward pass, backward pass and mirror update. The host reads nothing back: see `totals`."""

    def __init__(self, model: Classifier, potential: Potential, recipe: Recipe, optimizer: str = "smd") -> None:
        self.model, self.hardware, self.batch_size = model, model.hardware, recipe.batch_size
        self.totals = torch.zeros(2, dtype=torch.float64, device=model.mean.device)  # summed loss, right answers
        # torch's own optimizers read their rate on the host, so they can't be captured.
        self.rate = self.totals.new_zeros((), device=None if optimizer == "smd" else "cpu")
        self.optimizer = self._mirror(potential, recipe) if optimizer == "smd" else self._adaptive(optimizer, recipe)
        self.compile_seconds = 0.0
        self._warm_ups_left = WARM_UP_STEPS if self.hardware.compile or self.hardware.capture else 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def _mirror(self, potential: Potential, recipe: Recipe) -> Optimizer:
        for p in self.model.parameters():
            potential.check(p)  # now, so that a refused run leaves no folder behind
        return SMD(
            self.model.parameters(),
            lr=self.rate,
            potential=potential,
            momentum=recipe.momentum,
            nesterov=recipe.nesterov and recipe.momentum > 0,
            weight_decay=recipe.weight_decay,
            fused=self.hardware.compile,
            scaled=recipe.scaled,
            watch_weights=False,
        )

    def _adaptive(self, name: str, recipe: Recipe) -> Optimizer:
        assert not self.hardware.capture
        weights, decay = self.model.parameters(), recipe.weight_decay
        if name == "adam":
            return Adam(weights, recipe.lr, (recipe.momentum, 0.999), weight_decay=decay, fused=True)
        return Adagrad(weights, recipe.lr, weight_decay=decay, fused=None if self.hardware.is_cuda else True)

    def __call__(self, images: Tensor, labels: Tensor, rate: Tensor) -> None:
        self.rate.copy_(rate)
        self.optimizer.param_groups[0]["lr"] = self.rate if isinstance(self.optimizer, SMD) else float(rate)
        if len(labels) != self.batch_size:
            # An epoch's odd last batch is not worth a second compile.
            self._run(images, labels, compiled=False)
        elif self._graph is not None:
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
        if self.hardware.capture and not self._warm_ups_left:
            gc.collect()  # an earlier run's graph, if freed during the capture, would invalidate it
            graph = torch.cuda.CUDAGraph()
            # On the run's own stream, so that graphs which replay side by side share no cuBLAS workspace.
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self._run(self._images, self._labels, self.hardware.compile)
            self._graph = graph
        self.compile_seconds += time.perf_counter() - began
