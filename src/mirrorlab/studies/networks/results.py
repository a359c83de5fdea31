"""The result files of one study, and the questions that every part of the report asks of them."""

import statistics
from dataclasses import dataclass, field

from mirrorlab.files import Record
from mirrorlab.labels import label
from mirrorlab.outcome import DIVERGED, FITTED

# The published comparison of potentials is at 100 samples.
_COMPARED_SAMPLES = 100


@dataclass(frozen=True)
class Results:
    study: Record
    networks: list[Record]
    distances: list[Record]
    linear: dict[str, Record] = field(default_factory=dict)
    studies: dict[str, Record] = field(default_factory=dict)
    rivals: dict[str, list[Record]] = field(default_factory=dict)  # networks by another optimizer

    @property
    def names(self) -> list[str]:
        return list(self.study["potentials"])

    @property
    def model(self) -> str:
        name = self.study.get("model", "resnet18")
        return "ResNet-18" if name == "resnet18" else name

    @property
    def recipe(self) -> Record:
        return self.networks[0]["config"]["train"]

    @property
    def held_out(self) -> str:
        """ "test", or "validation" while tuning."""
        return self.networks[0]["held_out"]

    @property
    def one_image(self) -> float:
        """Accuracy moves in steps of this size, so equal values don't mean that there is no noise."""
        return 100 / self.networks[0]["held_out_size"]

    def label(self, name: str, *remarks: str) -> str:
        return label({"name": name, **self.study["potentials"][name]}, *remarks)

    def network_label(self, name: str) -> str:
        return self.label(name, "scaled") if self.recipe["scaled"] else self.label(name)

    @property
    def departures(self) -> list[str]:
        """Settings that differ from the study's own."""
        return sorted({change for run in self.networks for change in run["config"]["departures"]})

    @property
    def as_published(self) -> bool:
        return self.study["study"] == "paper" and not self.departures

    def published(self, name: str) -> float | None:
        """The published accuracy, which is for CIFAR-10's test set under one protocol."""
        return self.study["potentials"][name]["published_accuracy"] if self.as_published else None

    def runs(self, name: str) -> list[Record]:
        return [run for run in self.networks if run["config"]["potential"]["name"] == name]

    def finite_runs(self, name: str) -> list[Record]:
        return [run for run in self.runs(name) if run["status"] != DIVERGED]

    def pruning(self, name: str) -> list[Record]:
        """The mean accuracy at each share of weights pruned."""
        return [
            {"percent": rows[0]["percent"], "accuracy": statistics.fmean(row["accuracy"] for row in rows)}
            for rows in zip(*(run["pruning"] for run in self.finite_runs(name)), strict=True)
        ]

    def accuracy(self, run: Record) -> float:
        return run["metrics"][f"{self.held_out}_accuracy"]

    @property
    def sample_counts(self) -> list[int]:
        return sorted(cell["samples"] for cell in self.linear[self.names[0]]["cells"])

    @property
    def compared_samples(self) -> int:
        return min(self.sample_counts, key=lambda samples: abs(samples - _COMPARED_SAMPLES))

    def cell(self, name: str, samples: int) -> Record:
        return next(cell for cell in self.linear[name]["cells"] if cell["samples"] == samples)

    def problems(self) -> list[str]:
        """What a reader must know before trusting the tables."""
        networks = [
            f"{self.network_label(name)}, seed {run['seed']}, {run['status']}: {run['reason']}."
            for name in self.names
            for run in self.runs(name)
            if run["status"] != FITTED
        ]
        networks += [
            f"{name.capitalize()}, seed {run['seed']}, {run['status']}: {run['reason']}."
            for name, runs in self.rivals.items()
            for run in runs
            if run["status"] != FITTED
        ]
        cells = [
            f"Linear {self.label(name)}, n = {cell['samples']}, diverged: {cell['reason']}."
            for name, sweep in self.linear.items()
            for cell in sweep["cells"]
            if cell["status"] == DIVERGED
        ]
        claims = [
            f"A claim of the {name} study fails: {claim['claim'].rstrip('.')}."
            for name, result in self.studies.items()
            for claim in result["claims"]
            if not claim["holds"]
        ]
        return networks + cells + claims
