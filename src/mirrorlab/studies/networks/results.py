"""The runs of one network study, and their means over seeds."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from pydantic import BaseModel

from mirrorlab.deep.job import DEFAULT_MODEL
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.result import Pruned, Result
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.potential_config import PotentialConfig
from mirrorlab.stats import Estimate, paired_gap, pool

PUBLISHED_IMAGES = "CIFAR-10"
PUBLISHED_EXPONENTS = {"l1": 1.1, "l2": 2.0, "l3": 3.0, "linf": 10.0}
FEWEST_SEEDS = 3  # on which two methods both fit, before their gap is judged


class StudiedPotential(PotentialConfig, frozen=True):
    published_accuracy: float | None = None


class NetworkStudy(BaseModel, frozen=True):
    """Which networks a study trains: one for each potential and seed."""

    study: str
    images: str
    model: str = DEFAULT_MODEL
    seeds: list[int]
    potentials: dict[str, StudiedPotential]


@dataclass(frozen=True)
class Distance:
    """D_ψ(final, start), where ψ is `under`, from the start of seed `start` to the run of `potential` and `seed`."""

    potential: str
    seed: int
    under: str
    start: int
    distance: float


@dataclass(frozen=True)
class Distances:
    rows: list[Distance]


class Runs(tuple[Result, ...]):
    """Runs that differ only by seed. Their means leave out those that diverged."""

    @property
    def finite(self) -> "Runs":
        return Runs(run for run in self if run.status != DIVERGED)

    @property
    def fitted(self) -> "Runs":
        return Runs(run for run in self if run.status == FITTED)

    @property
    def outcome(self) -> str:
        return count_outcomes(run.status for run in self)

    @property
    def accuracy(self) -> Estimate:
        """On the held-out images."""
        return _clipped(pool((run.accuracy for run in self.finite), least_deviation=self._one_image), 100)

    @property
    def percent_zeros(self) -> Estimate:
        """The share of exact zeros in the weight matrices, over the runs that recorded it."""
        return pool(100 * run.zeros.share for run in self if run.zeros)

    @property
    def pruning(self) -> list[Pruned]:
        """The mean accuracy at each share of weights pruned."""
        return [
            Pruned(percent=rows[0].percent, accuracy=fmean(row.accuracy for row in rows))
            for rows in zip(*(run.pruning for run in self.finite), strict=True)
        ]

    def metric(self, key: str) -> Estimate:
        """`key` is a field of `Metrics`."""
        return _clipped(pool(getattr(run.metrics, key) for run in self.finite), math.inf)

    def gap_to(self, baseline: "Runs", comparisons: int) -> Estimate:
        """In points, over the seeds on which both fit, so that the start, batches and training accuracy match."""
        ours, theirs = ({run.seed: run.accuracy for run in each.fitted} for each in (self, baseline))
        gap = paired_gap(ours, theirs, comparisons, self._one_image)
        return gap if gap.count >= FEWEST_SEEDS else replace(gap, interval=None)

    @property
    def _one_image(self) -> float:
        """Accuracy moves in steps of this size, so seeds that tie don't mean that there is no noise."""
        return 100 / self[0].held_out_size if self else 0


def count_outcomes(statuses: Iterable[str]) -> str:
    """Such as "2 fitted, 1 diverged"."""
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).items()) or "not run"


def _clipped(estimate: Estimate, most: float) -> Estimate:
    """With its interval cut to the values that are possible, none of which is negative."""
    ends = estimate.interval
    return replace(estimate, interval=ends and (max(ends[0], 0), min(ends[1], most)))


@dataclass(frozen=True)
class NetworkResults:
    study: NetworkStudy
    networks: Sequence[Result]  # trained by mirror descent
    distances: Sequence[Distance] = ()
    baselines: Mapping[str, Sequence[Result]] = field(default_factory=dict)  # by other optimizers, such as Adam

    @property
    def names(self) -> list[str]:
        return list(self.study.potentials)

    @property
    def recipe(self) -> Recipe:
        return self.networks[0].config.train

    @property
    def held_out(self) -> str:
        """Either "test", or "validation" while tuning."""
        return self.networks[0].held_out

    @property
    def changes(self) -> list[str]:
        """The settings that differ from the study's own, as key=value."""
        return sorted({change for run in self.networks for change in run.config.changes})

    @property
    def model(self) -> str:
        return "ResNet-18" if self.study.model == DEFAULT_MODEL else self.study.model

    @property
    def heading(self) -> str:
        return f"{self.model} on {self.study.images}, study={self.study.study}"

    @property
    def off_protocol(self) -> str:
        """Why these runs can't test a claim about the published protocol, or nothing if they can."""
        if self.study.images != PUBLISHED_IMAGES:
            return f"It is a claim about {PUBLISHED_IMAGES}, and these runs are on {self.study.images}."
        potentials = self.study.potentials
        edited = any(
            potentials[name].arguments != {"q": q} for name, q in PUBLISHED_EXPONENTS.items() if name in potentials
        )
        if self.study.study != "paper" or self.changes or edited:
            return "It is a claim about the published protocol, which only an unchanged study=paper follows."
        return ""

    def published(self, name: str) -> float | None:
        """A potential's published accuracy, if these runs can be set beside it."""
        return None if self.off_protocol else self.study.potentials[name].published_accuracy

    def label(self, name: str) -> str:
        return self.study.potentials[name].label(*(["scaled"] if self.recipe.scaled else []))

    def runs(self, name: str) -> Runs:
        return Runs(run for run in self.networks if run.config.potential.name == name)

    @property
    def by_label(self) -> dict[str, Runs]:
        return {self.label(name): self.runs(name) for name in self.names}

    def problems(self) -> list[str]:
        """A line for each run that did not fit."""
        methods = self.by_label | {name.capitalize(): runs for name, runs in self.baselines.items()}
        return [
            f"{method}, seed {run.seed}, {run.status}: {run.reason}."
            for method, runs in methods.items()
            for run in runs
            if run.status != FITTED
        ]
