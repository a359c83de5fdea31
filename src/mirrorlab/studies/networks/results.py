"""The runs of one network study, and their means over seeds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from mirrorlab.deep.job import DEFAULT_MODEL, PotentialConfig
from mirrorlab.deep.recipe import Recipe
from mirrorlab.deep.result import Result
from mirrorlab.labels import label
from mirrorlab.outcome import DIVERGED, FITTED
from mirrorlab.stats import Estimate, paired_gap, pool

PUBLISHED_IMAGES = "CIFAR-10"
PUBLISHED_EXPONENTS = {"l1": 1.1, "l2": 2.0, "l3": 3.0, "linf": 10.0}
FEWEST_SEEDS = 3  # on which two methods both fit, before their gap is judged


class StudiedPotential(PotentialConfig):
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
        return label(self.study.potentials[name].model_dump(), *(["scaled"] if self.recipe.scaled else []))

    def runs(self, name: str) -> list[Result]:
        return [run for run in self.networks if run.config.potential.name == name]

    def problems(self) -> list[str]:
        """A line for each run that did not fit."""
        methods = {self.label(name): self.runs(name) for name in self.names}
        methods |= {name.capitalize(): list(runs) for name, runs in self.baselines.items()}
        return [
            f"{method}, seed {run.seed}, {run.status}: {run.reason}."
            for method, runs in methods.items()
            for run in runs
            if run.status != FITTED
        ]


def finite(runs: Iterable[Result]) -> list[Result]:
    return [run for run in runs if run.status != DIVERGED]


def fitted(runs: Iterable[Result]) -> list[Result]:
    return [run for run in runs if run.status == FITTED]


def outcome(statuses: Iterable[str]) -> str:
    """Such as "2 fitted, 1 diverged"."""
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses).items()) or "not run"


def mean_accuracy(runs: Sequence[Result]) -> Estimate:
    """Of the runs that did not diverge, on the held-out images."""
    return within(pool((run.accuracy for run in finite(runs)), least_deviation=_one_image(runs)), 0, 100)


def percent_zeros(runs: Sequence[Result]) -> Estimate:
    """The mean share of exact zeros in the weight matrices, over the runs that recorded it."""
    return pool(100 * run.zeros.share for run in runs if run.zeros)


def mean_metric(runs: Sequence[Result], key: str) -> Estimate:
    """Of the runs that did not diverge. `key` is a field of `Metrics`, none of which is ever negative."""
    return within(pool(getattr(run.metrics, key) for run in finite(runs)), 0, float("inf"))


def accuracy_gap(runs: Sequence[Result], baseline: Sequence[Result], comparisons: int) -> Estimate:
    """In points, over the seeds on which both fit, so that the start, batches and training accuracy are matched."""
    ours, theirs = ({run.seed: run.accuracy for run in fitted(each)} for each in (runs, baseline))
    gap = paired_gap(ours, theirs, comparisons, _one_image(runs))
    return gap if gap.count >= FEWEST_SEEDS else replace(gap, interval=None)


def within(estimate: Estimate, least: float, most: float) -> Estimate:
    """With its interval cut to the values that are possible."""
    ends = estimate.interval
    return replace(estimate, interval=ends and (max(ends[0], least), min(ends[1], most)))


def _one_image(runs: Sequence[Result]) -> float:
    """Accuracy moves in steps of this size, so seeds that tie don't mean that there is no noise."""
    return 100 / runs[0].held_out_size if runs else 0
