"""What a study is given and what it returns: its runs, the claims that it checked, and data for its figures."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, PlainValidator
from pydantic_core import to_json

SettingsT = TypeVar("SettingsT")
DataT = TypeVar("DataT")

# JSON has no NaN or infinity, so they are stored as null. Fields of these two types read null back as NaN.
Measured = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Array = Annotated[NDArray[np.float64], PlainValidator(lambda values: np.array(values, dtype=float))]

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


@dataclass(frozen=True)
class Run:
    """One run in MLflow. Each costs about 0.1 s to log, so a run usually sums up all the seeds of one setting."""

    name: str
    params: Mapping[str, Any]
    metrics: Mapping[str, float | None]
    status: str  # from outcome.py
    reason: str
    curve: Sequence[Mapping[str, int | float | None]] = ()  # rows of a rising integer "step" and metrics


@dataclass(frozen=True)
class Findings(Generic[DataT]):
    """What a study's `run` returns. `data` is for its section: dataclasses, lists, arrays, text and numbers."""

    runs: list[Run]
    claims: list[Claim] = field(default_factory=list)
    data: DataT | None = None


class StudyJob(BaseModel, Generic[SettingsT], frozen=True):
    """All that decides a study's result."""

    name: str
    settings: SettingsT
    potentials: dict[str, dict[str, Any]]  # by name, each with the keys of its file in conf/potential/
    seeds: list[int]


class StudyResult(BaseModel, Generic[SettingsT, DataT], frozen=True):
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
