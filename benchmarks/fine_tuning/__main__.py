"""Make the runs that runs.csv does not have yet, and print the table of docs/fine-tuning.md."""

import argparse
import csv
import math
import statistics
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import torch
import transformers

from benchmarks.fine_tuning import tasks
from benchmarks.fine_tuning.training import fine_tune, starting_model, validation_loss
from benchmarks.timing import show
from mirrorlab import SMD, PNorm

RUNS = Path(__file__).with_name("runs.csv")
LORA_RATES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)


@dataclass(frozen=True)
class Comparison:
    name: str
    task: tasks.Task
    weights: str  # "full" or "LoRA"

    def loss(self, seed: int, optimizer: str, rate: float | None = None) -> float:
        """The validation loss after a run, or before it if `optimizer` is "none". Each is measured once."""
        weights = "full" if optimizer == "none" else self.weights  # adapters start at zero
        key = [self.name, weights, str(seed), optimizer, str(rate or "")]
        with RUNS.open(newline="") as file:
            if known := [row[-1] for row in csv.reader(file) if row[:-1] == key]:
                return float(known[0])
        model = starting_model(self.task, weights == "LoRA", seed)
        if optimizer == "AdamW":
            fine_tune(model, self.task, partial(torch.optim.AdamW, lr=rate, weight_decay=0, fused=True), seed)
        elif optimizer == "SMD":
            one_setting = partial(SMD, potential=PNorm(10), momentum=0.9, reach=0.01, new=self.task.head or ())
            fine_tune(model, self.task, one_setting, seed)
        loss = validation_loss(model, self.task)
        with RUNS.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow([*key, loss])
        return loss

    def row(self, seeds: int) -> list[str]:
        rates = LORA_RATES if self.weights == "LoRA" else self.task.adamw_rates
        tried = {rate: self.loss(0, "AdamW", rate) for rate in rates}
        best = min((rate for rate in tried if math.isfinite(tried[rate])), key=tried.__getitem__)
        start, adamw, smd = (
            [self.loss(seed, *run) for seed in range(seeds)] for run in (["none"], ["AdamW", best], ["SMD"])
        )
        share = (sum(start) - sum(smd)) / (sum(start) - sum(adamw))
        ahead = sum(ours < theirs for ours, theirs in zip(smd, adamw, strict=True))
        losses = [f"{statistics.fmean(start):.3f}", f"{_mean(adamw)} ({best:g})", _mean(smd)]
        return [self.name, self.weights, *losses, f"{share:.0%}", f"{ahead} of {seeds}"]


def _mean(losses: list[float]) -> str:
    deviation = f" ± {statistics.stdev(losses):.3f}" if len(losses) > 1 else ""
    return f"{statistics.fmean(losses):.3f}{deviation}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nltk-data", type=Path, default=Path.home() / "nltk_data")
    parser.add_argument("--data-root", help="where CIFAR-10 lies; without it, it is downloaded")
    parser.add_argument("--models", nargs="+", default=["language", "encoder", "vision", "resnet"])
    parser.add_argument("--weights", nargs="+", default=["full", "LoRA"], choices=["full", "LoRA"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    load = {
        "language": partial(tasks.language_model, options.nltk_data / "corpora"),
        "encoder": partial(tasks.text_encoder, options.nltk_data / "corpora"),
        "vision": partial(tasks.vision_transformer, options.data_root),
        "resnet": partial(tasks.convolutional_network, options.data_root),
    }
    chosen = {name: load[name]() for name in options.models}
    rows = [Comparison(name, chosen[name], w).row(options.seeds) for name, w in product(chosen, options.weights)]
    header = ["Model", "Weights", "Start", "AdamW (best rate)", "SMD", "Share of AdamW's fall", "Seeds ahead"]
    show("Validation loss", header, rows, "cpu")


if __name__ == "__main__":
    main()
