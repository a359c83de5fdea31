"""What a study is given and what it returns: its runs, the claims that it checked, and data for its figures."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, BeforeValidator, Field, PlainValidator, PositiveFloat
from pydantic_core import to_json

from mirrorlab.outcome import FITTED, STOPPED_SHORT
from mirrorlab.potential_config import PotentialConfig
from mirrorlab.stats import Estimate, Relation

# JSON has no NaN or infinity, so they are stored as null. Fields of these two types read null back as NaN.
Measured = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Array = Annotated[NDArray[np.float64], PlainValidator(lambda values: np.array(values, dtype=float))]
Curve = list[dict[str, int | Measured]]  # rows of a rising "step" and metrics
# For a setting that lists the values to try.
Candidates = Annotated[list[PositiveFloat], Field(min_length=1)]

# The sources of the claims that mirrorlab's own studies check.
SAHOO = "Sahoo (2020)"
GISELSSON = "Giselsson, slides on implicit regularization"
AZIZAN_HASSIBI = "Azizan and Hassibi, arXiv 1806.00952"


class Kind(StrEnum):
    """What a claim is about, and so what it means when it fails."""

    THEOREM = "theorem"
    CODE = "check of our own code"
    EMPIRICAL = "paper's empirical claim"
    UNSTATED = "claim of unstated kind"


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "fails"
    NOT_TESTED = "not tested"


@dataclass
class Claim:
    """A statement, at the scope that its source gave it, and what these runs say about it.

    It holds if `measured` is at most `tolerance`, or at least that with `at_least`. A missing measurement, as from
    a run that diverged, fails. A claim with no tolerance keeps the `verdict` that it is given, which is "not tested"
    by default, and `evidence` gives the reason.
    """

    claim: str
    measured: float | None = None
    tolerance: float | None = None
    at_least: bool = False
    _: KW_ONLY
    kind: Kind = Kind.UNSTATED
    source: str = ""  # who made the claim
    evidence: str = ""  # a sentence for the reader, such as where the claim fails
    verdict: Verdict = Verdict.NOT_TESTED
    holds: bool = False  # follows from the verdict; a field, so that result files show it

    def __post_init__(self) -> None:
        self.measured = float(self.measured) if self.measured is not None and math.isfinite(self.measured) else None
        if self.tolerance is not None:
            within = operator.ge if self.at_least else operator.le
            held = self.measured is not None and within(self.measured, self.tolerance)
            self.verdict = Verdict.HOLDS if held else Verdict.FAILS
        self.holds = self.verdict == Verdict.HOLDS

    def __str__(self) -> str:
        """The verdict, the claim and the evidence, for which the measurement stands in if there is none."""
        measured = "nothing" if self.measured is None else f"{self.measured:.3g}"
        figures = "" if self.tolerance is None else f"Measured {measured}, with a tolerance of {self.tolerance:g}."
        return f"{self.verdict}: {self.claim.rstrip('.')}. {self.evidence or figures}".rstrip()


def lead_claim(text: str, leads: Mapping[str, Estimate], kind: Kind, source: str = "", remark: str = "") -> Claim:
    """A claim that one thing beats another, decided by the 95% intervals of its leads, each a `paired_gap`.

    It holds if all lie above 0, and fails if one lies below. Otherwise these seeds leave it open: it is not tested.
    Each lead is named by the words that follow its value in a sentence, such as "points on clean labels".
    """
    if not leads or any(lead.count < 2 for lead in leads.values()):
        return Claim(text, kind=kind, source=source, evidence="It needs a comparison over at least two seeds.")
    if any(lead.interval is None for lead in leads.values()):
        return Claim(text, kind=kind, source=source, verdict=Verdict.FAILS, evidence="A run gave no measurement.")
    verdicts = {Relation.LOWER: Verdict.FAILS, Relation.UNCLEAR: Verdict.NOT_TESTED, Relation.HIGHER: Verdict.HOLDS}
    words = min(leads, key=lambda words: (list(verdicts).index(leads[words].relation), leads[words].mean))
    least = leads[words]
    ends = " to ".join(f"{end:+.2g}" for end in least.interval or ())
    where = "Where it does worst, the" if len(leads) > 1 else "The"
    evidence = f"{where} claimed winner leads by {least.mean:+.2g} ({ends}) {words}. {remark}"
    return Claim(
        text, least.mean, kind=kind, source=source, verdict=verdicts[least.relation], evidence=evidence.strip()
    )


@dataclass(frozen=True)
class Run:
    """One run in MLflow. Each costs about 0.1 s to log, so a run usually sums up all the seeds of one setting."""

    name: str
    params: Mapping[str, Any]
    metrics: Mapping[str, float | None]
    status: str  # from outcome.py
    reason: str
    curve: Sequence[Mapping[str, int | float | None]] = ()  # rows of a rising integer "step" and metrics


def curve_of(steps: Iterable[int], **metrics: Iterable[float]) -> Curve:
    """A run's curve, from a value of each metric at each step."""
    return [dict(zip(["step", *metrics], row, strict=True)) for row in zip(steps, *metrics.values(), strict=True)]


def outcome_of(reached: ArrayLike, words: str) -> tuple[str, str]:
    """The status of a run that sums up several fits, and a reason such as "9 of 10 limits were certified"."""
    return FITTED if np.all(reached) else STOPPED_SHORT, f"{np.count_nonzero(reached)} of {np.size(reached)} {words}"


@dataclass(frozen=True)
class Findings[DataT]:
    """What a study's `run` returns. `data` is for its section: dataclasses, lists, arrays, text and numbers."""

    runs: list[Run]
    claims: list[Claim] = field(default_factory=list)
    data: DataT = None  # type: ignore[assignment]  # a study with no section needs none


class StudyJob[SettingsT](BaseModel, frozen=True):
    """All that decides a study's result."""

    name: str
    settings: SettingsT
    potentials: dict[str, PotentialConfig]  # by name
    seeds: list[int]
    changes: list[str] = []  # each key=value that differs from the study's file in conf/studies/


class StudyResult[SettingsT, DataT](BaseModel, frozen=True):
    """A study's result file. Its own section names the types of its settings and data, which others leave as JSON."""

    config: StudyJob[SettingsT]
    code_version: str
    runs: list[Run]
    claims: list[Claim]
    data: DataT


AnyStudyResult = StudyResult[Any, Any]


def study_result(job: StudyJob[Any], findings: Findings[Any], code_version: str) -> AnyStudyResult:
    """The result as its file holds it: arrays and tensors become lists, and a number that is not finite is null."""
    fields = {"config": job, "code_version": code_version, **vars(findings)}
    return AnyStudyResult.model_validate_json(
        to_json(fields, inf_nan_mode="null", fallback=lambda array: array.tolist())
    )
