"""The training loop: epochs, scoring, the stopping rule, and the state that a resume needs."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from mirrorlab.deep import processes
from mirrorlab.deep.batches import Batch, Batches
from mirrorlab.deep.classifier import Classifier
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.job import DEFAULT_MODEL
from mirrorlab.deep.models import is_builtin, load_state, output_shapes
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.result import Epoch
from mirrorlab.deep.step import Step
from mirrorlab.deep.weights import Blueprint
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.own_code import user_code_errors
from mirrorlab.potentials import Potential

# Guessing among ten classes has a loss of 2.3. BatchNorm can keep an exploded network's loss finite.
DIVERGED_LOSS = 1e4
# A run on a GPU can save or stop only when it synchronizes. This leaves CIFAR-10's epoch of 391 steps whole.
MOST_QUEUED_STEPS = 400


def train(trainings: Sequence["Training"], after_synchronizing: Callable[[], None] = lambda: None) -> None:
    """Run to the end. Runs that share a GPU take turns to queue a step, so that their kernels overlap."""
    with trainings[0].hardware.tuned(), torch.random.fork_rng(devices=[]):
        while active := [training for training in trainings if training.progress.status is None]:
            queueing = active
            while queueing:
                queueing = [training for training in queueing if training.advance()]
            for training in active:
                training.progress.together = max(training.progress.together, len(active))
                training.synchronize()
            after_synchronizing()


class Progress(BaseModel):
    steps: int = 0
    seconds: float = 0.0  # without compile_seconds
    compile_seconds: float = 0.0
    together: int = 1  # the most runs that have shared the device, before a resume too
    curve: list[Epoch] = []
    status: str | None = None  # None until the run ends
    reason: str = ""


class Training:
    """One network's run. `advance` queues steps on the device, and `synchronize` waits for them and reads the loss.

    A GPU queues up to an epoch at a time, because waiting leaves it idle. A CPU synchronizes after every step.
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
        network = self.blueprint.build(seed)
        if recipe.small_size:
            with user_code_errors(f"model {model} can't take images of train.small_size={recipe.small_size}"):
                output_shapes(network, images.channels, recipe.small_size)
        self.model = Classifier(network, images, hardware, is_builtin(model))
        self.batches = Batches(images, recipe, seed, hardware.device)
        self.step = Step(self.model, potential, recipe, optimizer, recipe.ramp_steps(len(self.batches)))
        self.most_steps = recipe.total_steps(len(self.batches), extra=True)
        self.progress = Progress()
        self._epoch: Iterator[tuple[Batch, Tensor]] | None = None  # the rest of its batches, each with its rate
        self._queueing_since: float | None = None
        self._stream = torch.cuda.Stream(hardware.device) if hardware.is_cuda else None

    def advance(self) -> bool:
        """Queue one step, and say whether another may follow before `synchronize`."""
        if self._queueing_since is None:
            self._queueing_since = time.perf_counter()
            self._seed_dropout()
            if self._stream is not None:
                self._stream.wait_stream(torch.cuda.current_stream())
        number, position = divmod(self.progress.steps, len(self.batches))
        with self._own_stream():
            if position == 0 or self._epoch is None:
                rates = torch.from_numpy(self.recipe.rates(number, len(self.batches))).to(self.step.rate.device)
                self._epoch = zip(self.batches.epoch(number, position), rates[position:], strict=True)
            batch, rate = next(self._epoch)
            self.step(*batch, rate)
        self.progress.steps += 1
        last = position + 1 == len(self.batches) or self.progress.steps == self.most_steps
        return self.hardware.is_cuda and not last and (position + 1) % MOST_QUEUED_STEPS != 0

    def synchronize(self) -> None:
        """Wait for the queued steps, record a finished epoch, and decide whether to stop."""
        assert self._queueing_since is not None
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
        progress.seconds += time.perf_counter() - self._queueing_since - self.step.compile_seconds
        progress.compile_seconds += self.step.compile_seconds
        self._queueing_since, self.step.compile_seconds = None, 0.0

    def _end_epoch(self, loss: float, running_accuracy: float) -> None:
        """Score the network as far as is needed, apply the stopping rule, and add a row to the curve."""
        recipe, steps = self.recipe, self.progress.steps
        whole, epoch = steps % len(self.batches) == 0, math.ceil(steps / len(self.batches))
        may_stop, must_stop = whole and recipe.may_stop(epoch), steps == self.most_steps
        score_is_due = recipe.evaluate_every and epoch % recipe.evaluate_every == 0
        processes.broadcast_tensors(self.model.network.buffers())  # each has BatchNorm statistics of its own share
        if recipe.batchnorm_images and (may_stop or must_stop or score_is_due):
            self.model.recompute_batchnorm(self.batches.plain_sample(recipe.batchnorm_images))

        clean = self._accuracy(*self.batches.train_set) if may_stop and recipe.fit_on == "clean" else None
        fitted = may_stop and recipe.is_fit(running_accuracy if clean is None else clean)
        if fitted or must_stop:
            # The loss is taken before each update, so it can't have seen the last one.
            if not self._is_finite():
                self._stop(DIVERGED, f"the network was not finite after step {steps}")
                return
            if clean is None:
                clean = self._accuracy(*self.batches.train_set)
            verb = "passed" if fitted else "had not passed"
            reason = f"{recipe.fit_on} training accuracy {verb} {recipe.target_accuracy:g}% at step {steps}"
            if not may_stop:
                reason = f"train.max_steps ended it at step {steps}"
            self._stop(FITTED if fitted else STOPPED_SHORT, reason)
        held_out = self._accuracy(*self.batches.held_set) if fitted or must_stop or score_is_due else None
        scores = {"clean_accuracy": clean, f"{self.images.held_out}_accuracy": held_out}
        self.progress.curve.append(Epoch(epoch=epoch, loss=loss, running_accuracy=running_accuracy, **scores))

    def _accuracy(self, images: Tensor, labels: Tensor) -> float:
        """The processes score a part each, and so reach the same decision to stop."""
        own = (whole.tensor_split(processes.count())[processes.rank()] for whole in (images, labels))
        return 100 * processes.total(self.model.correct(*own)) / len(labels)

    def _is_finite(self) -> bool:
        return all(value.isfinite().all() for value in self.model.state_dict().values() if isinstance(value, Tensor))

    def _stop(self, status: str, reason: str) -> None:
        self.progress.status, self.progress.reason = status, reason

    def _seed_dropout(self) -> None:
        """What a model draws depends on the seed and the step alone, so a resume needs no random state."""
        [seed] = np.random.SeedSequence([self.seed, self.progress.steps, processes.rank()]).generate_state(1)
        device = torch.device(self.hardware.device)
        generator = torch.cuda.default_generators[device.index] if self.hardware.is_cuda else torch.default_generator
        generator.manual_seed(int(seed))

    def _own_stream(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._stream is None else torch.cuda.stream(self._stream)

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.model.network.state_dict(),
            "optimizer": None if self.progress.status else self.step.optimizer.state_dict(),  # most of the size
            "totals": self.step.totals,
            "progress": self.progress.model_dump(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call this before the first step: a captured graph would go on using the old tensors."""
        load_state(self.model.network, state["network"])
        if state["optimizer"]:
            self.step.optimizer.load_state_dict(state["optimizer"])
        self.step.totals.copy_(state["totals"])
        self.progress = Progress.model_validate(state["progress"])
