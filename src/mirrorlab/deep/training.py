"""The training loop: epochs, the stopping rule, and the state that a resume needs."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mirrorlab.deep import processes
from mirrorlab.deep.batches import Batches
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.models import DEFAULT_MODEL, is_builtin
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.step import Classifier, Step
from mirrorlab.deep.weights import Blueprint
from mirrorlab.files import Record
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.potentials import Potential

# Guessing costs 2.3. BatchNorm can keep an exploded network's loss finite, so infinity is too late a sign.
DIVERGED_LOSS = 1e4
# A GPU run can save or stop only between stretches. This leaves CIFAR-10's epoch of 391 steps whole.
LONGEST_STRETCH = 400


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0  # without compile_seconds
    compile_seconds: float = 0.0
    curve: list[Record] = field(default_factory=list)  # one row an epoch
    status: str | None = None
    reason: str = ""


class Training:
    """One network's run. It goes in stretches, between which the host looks at the device's totals.

    A stretch is up to an epoch on a GPU, where looking means waiting, and one step on a CPU, where it is free.
    """

    def __init__(
        self,
        potential: Potential,
        recipe: Recipe,
        images: ImageSet,
        seed: int,
        hardware: Hardware,
        optimizer: str = "smd",
        model: str = DEFAULT_MODEL,
    ) -> None:
        self.recipe, self.hardware, self.seed = recipe, hardware, seed
        self.images = images = images.with_validation(recipe.validation)
        self.blueprint = Blueprint.of(model, recipe, images)
        self.model = Classifier(self.blueprint.build(seed), images, hardware, is_builtin(model))
        self.step = Step(self.model, potential, recipe, optimizer)
        self.batches = Batches(images, recipe, seed, hardware.device)
        self.train_set, self.held_set = self.batches.train_set, self.batches.held_set
        self.progress = Progress()
        self._epoch: Sequence[tuple[Tensor, Tensor]] = []
        self._rates: Sequence[Tensor] = []
        self._stretch_began: float | None = None
        self._stream = torch.cuda.Stream(hardware.device) if hardware.is_cuda else None

    @property
    def most_steps(self) -> int:
        planned = (self.recipe.epochs + self.recipe.extra_epochs) * len(self.batches)
        return min(planned, self.recipe.max_steps or planned)

    def advance(self) -> bool:
        """Queue one step, and say whether the stretch goes on."""
        if self._stretch_began is None:
            self._stretch_began = time.perf_counter()
            self._seed_dropout()
            if self._stream is not None:
                self._stream.wait_stream(torch.cuda.current_stream())
        number, position = divmod(self.progress.steps, len(self.batches))
        with self._own_stream():
            if position == 0 or not self._epoch:
                self._epoch = []  # free the last epoch before the next is made
                rates = self.recipe.rates(number, len(self.batches))
                self._rates = torch.tensor(rates, device=self.step.rate.device).unbind()
                self._epoch = self.batches.epoch(number)
            self.step(*self._epoch[position], self._rates[position])
        self.progress.steps += 1
        last = position + 1 == len(self.batches) or self.progress.steps == self.most_steps
        return self.hardware.is_cuda and not last and (position + 1) % LONGEST_STRETCH != 0

    def _seed_dropout(self) -> None:
        """What a model draws in a stretch depends on the seed and the step alone, so a resume needs no random state."""
        [seed] = np.random.SeedSequence([self.seed, self.progress.steps, processes.rank()]).generate_state(1)
        device = torch.device(self.hardware.device)
        generator = torch.cuda.default_generators[device.index] if self.hardware.is_cuda else torch.default_generator
        generator.manual_seed(int(seed))

    def settle(self) -> None:
        """End a stretch: wait for the device, record a finished epoch, and decide whether to stop."""
        assert self._stretch_began is not None
        progress = self.progress
        seen = self.batches.slices[(progress.steps - 1) % len(self.batches)].stop
        with self._own_stream():
            loss, right = self.step.totals.tolist()
            if not loss / seen < DIVERGED_LOSS:
                self._stop(DIVERGED, f"the mean loss was {loss / seen:.3g} at step {progress.steps}")
            elif progress.steps % len(self.batches) == 0 or progress.steps == self.most_steps:
                self.step.totals.zero_()
                self._end_epoch(loss / seen, 100 * right / seen)
        if self._stream is not None:
            self._stream.synchronize()
        progress.seconds += time.perf_counter() - self._stretch_began - self.step.compile_seconds
        progress.compile_seconds += self.step.compile_seconds
        self._stretch_began, self.step.compile_seconds = None, 0.0

    def _end_epoch(self, loss: float, running_accuracy: float) -> None:
        recipe, steps = self.recipe, self.progress.steps
        whole, epoch = steps % len(self.batches) == 0, math.ceil(steps / len(self.batches))
        processes.copy_leaders(self.model.network.buffers())  # BatchNorm's statistics, of each process's own share
        row = {"epoch": epoch, "loss": loss, "running_accuracy": running_accuracy}
        may_stop, must_stop = whole and recipe.may_stop(epoch), steps == self.most_steps
        if may_stop and recipe.fit_on == "clean":
            row["clean_accuracy"] = self._accuracy(*self.train_set)
        fitted = may_stop and recipe.is_fit(row[f"{recipe.fit_on}_accuracy"])
        if fitted or must_stop:
            # The loss is taken before each update, so it can't have seen the last one.
            if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
                self._stop(DIVERGED, f"the network was not finite after step {steps}")
                return
            if "clean_accuracy" not in row:
                row["clean_accuracy"] = self._accuracy(*self.train_set)
            verb = "passed" if fitted else "had not passed"
            reason = f"{recipe.fit_on} training accuracy {verb} {recipe.target_accuracy:g}% at step {steps}"
            if not may_stop:
                reason = f"train.max_steps ended it at step {steps}"
            self._stop(FITTED if fitted else STOPPED_SHORT, reason)
        if fitted or must_stop or (recipe.evaluate_every and epoch % recipe.evaluate_every == 0):
            row[f"{self.images.held_out}_accuracy"] = self._accuracy(*self.held_set)
        self.progress.curve.append(row)

    def _accuracy(self, images: Tensor, labels: Tensor) -> float:
        """The processes score a part each, and so reach the same decision to stop."""
        own = (whole.tensor_split(processes.count())[processes.rank()] for whole in (images, labels))
        return 100 * processes.total(self.model.correct(*own)) / len(labels)

    def _stop(self, status: str, reason: str) -> None:
        self.progress.status, self.progress.reason = status, reason

    def _own_stream(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._stream is None else torch.cuda.stream(self._stream)

    def state_dict(self) -> Record:
        return {
            "network": self.model.network.state_dict(),
            "optimizer": None if self.progress.status else self.step.optimizer.state_dict(),  # most of the size
            "totals": self.step.totals,
            "progress": asdict(self.progress),
        }

    def load_state_dict(self, state: Record) -> None:
        """Call this before the first step: a captured graph would go on using the old tensors."""
        self.model.network.load_state_dict(state["network"])
        if state["optimizer"]:
            self.step.optimizer.load_state_dict(state["optimizer"])
        self.step.totals.copy_(state["totals"])
        self.progress = Progress(**state["progress"])


def train(trainings: Sequence[Training], after_stretch: Callable[[], None] = lambda: None) -> None:
    """Run to the end. Runs that share a GPU take turns to queue a step, so that their kernels overlap."""
    with trainings[0].hardware.tuned(), torch.random.fork_rng(devices=[]):
        while active := [training for training in trainings if training.progress.status is None]:
            queueing = active
            while queueing:
                queueing = [training for training in queueing if training.advance()]
            for training in active:
                training.settle()
            after_stretch()
