"""An epoch of the published protocol, beside a textbook loop and beside the peer.

The peer is torch.compile(mode="reduce-overhead") with fused SGD. On a GPU, the last row is four runs that share the
device, with their time divided by four.

A GPU runs whole epochs of 50,000 images. A CPU runs short ones, so compare the time for a step.
"""

import argparse
import contextlib
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks import textbook
from benchmarks.timing import POTENTIALS, race, seconds, show
from mirrorlab import PNorm
from mirrorlab.deep.datasets.cifar import load_cifar10
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.deep.hardware import Hardware
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.training import Training, train

BATCH = 128
PEER = "torch.compile (reduce-overhead) and fused SGD"
Timing = dict[str, float]


def _images(options: argparse.Namespace) -> ImageSet:
    """Noise takes as long to train on as CIFAR-10, so the data are optional."""
    if options.data_root:
        real = load_cifar10(options.data_root)
        return replace(
            real, train_images=real.train_images[: options.images], train_labels=real.train_labels[: options.images]
        )
    random = np.random.default_rng(0)
    pixels, labels = (
        random.integers(256, size=(options.images, 32, 32, 3), dtype=np.uint8),
        random.integers(10, size=options.images),
    )
    return ImageSet("noise", pixels, labels, pixels[:1], labels[:1], np.full(3, 127.0), np.full(3, 64.0))


def _mirrorlab(images: ImageSet, recipe: Recipe, hardware: Hardware, *qs: float) -> Callable[[], None]:
    """One epoch of each q, together, through the loop that the command line uses."""
    runs = [Training(PNorm(q), replace(recipe, lr=0.02 / q), images, 0, hardware) for q in qs]

    def pause() -> None:
        if all(run.progress.steps % len(run.batches) == 0 for run in runs):
            raise StopIteration

    def epoch() -> None:
        with contextlib.suppress(StopIteration):
            train(runs, pause)
        assert all(run.progress.status is None for run in runs), "a run ended while it was being timed"

    return epoch


def _peak_memory(epoch: Callable[[], None]) -> tuple[float, float]:
    """GB reserved so far, which includes the trial workspaces of cuDNN's tuning, and in one more epoch."""
    first = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    epoch()
    return first / 1e9, torch.cuda.max_memory_reserved() / 1e9


def measure(kind: str, options: argparse.Namespace) -> dict[str, Timing]:
    images, hardware = _images(options), Hardware.choose(compile=True if kind == "compiled" else None)
    width = 4 if options.rehearse else 64
    recipe = Recipe(
        0.002, 1000, BATCH, width, "published", crop_padding=2, flip=True, evaluate_every=0, target_accuracy=100
    )
    ours = partial(_mirrorlab, images, recipe, hardware)
    torch.backends.cudnn.benchmark = True
    makers = {
        "textbook": {"Textbook loop, linf": partial(textbook.textbook_epoch, images, recipe, 10, hardware)},
        "peer": {PEER: partial(textbook.compiled_sgd_epoch, images, recipe, hardware)},
        "default": {f"mirrorlab, {name}": partial(ours, POTENTIALS[name]) for name in ("linf", "l1", "l2", "l3")},
        "compiled": {"mirrorlab, linf, compile=true": partial(ours, 10)},
        "together": {"mirrorlab, four at once, for each": partial(ours, *POTENTIALS.values())},
    }[kind]

    epochs, first, peaks = {}, {}, (0.0, 0.0)
    for name, make in makers.items():
        epochs[name] = make()
        first[name] = seconds(epochs[name])
        if hardware.is_cuda and len(epochs) == 1:  # before a second run adds to it
            peaks = _peak_memory(epochs[name])
    times, runs = race(epochs, rounds=1 if options.rehearse else 5), len(POTENTIALS) if kind == "together" else 1
    memory = {"first peak": peaks[0], "peak": peaks[1]}
    return {name: {"epoch": time / runs, "start": max(first[name] - time, 0), **memory} for name, time in times.items()}


def main() -> None:
    cuda = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root", help="CIFAR-10's folder (default: random images)")
    parser.add_argument("--images", type=int, default=50_000 if cuda else 5 * BATCH, help="in an epoch")
    parser.add_argument("--rehearse", action="store_true", help="a tiny network, only to check that this runs")
    options = parser.parse_args()

    found: dict[str, Timing] = {}
    for kind in ("textbook", "peer", "default", "together" if cuda else "compiled"):
        # A process each, so that no contender gains from another's allocator settings or tuning.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found |= process.submit(measure, kind, options).result()

    plain, peer, *_ = (timing["epoch"] for timing in found.values())
    header = [
        "Loop",
        "Epoch (s)",
        "Step (ms)",
        "Against textbook",
        "Against peer",
        "Over l2",
        "Compile and warm-up (s)",
    ]
    rows = [
        [
            name,
            f"{timing['epoch']:.3f}",
            f"{1000 * timing['epoch'] * BATCH / options.images:.4g}",
            f"{plain / timing['epoch']:.2f}×",
            f"{peer / timing['epoch']:.2f}×",
            f"{timing['epoch'] / found['mirrorlab, l2']['epoch'] - 1:+.1%}",
            f"{timing['start']:.1f}",
            *[f"{timing['peak']:.2f} ({timing['first peak']:.2f})"] * cuda,
        ]
        for name, timing in found.items()
    ]
    title = f"{options.images:,} images at batch {BATCH}, {Hardware.choose().precision}"
    show(title, header + ["Peak GB (while warming up)"] * cuda, rows)
    best = min((name for name in found if name.startswith("mirrorlab")), key=lambda name: found[name]["epoch"])
    print(f"\nThe fastest is {best}: {peer / found[best]['epoch']:.2f}× the peer's speed, against a target of 2×.")


if __name__ == "__main__":
    main()
