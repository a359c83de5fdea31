"""Does linf generalize best? Paired t intervals over seeds, among runs that fit."""

import math
from dataclasses import dataclass

from scipy.special import nctdtrinc, stdtrit

from mirrorlab.findings import SAHOO, Claim, Kind, Verdict
from mirrorlab.report.cells import Cell, Mean, Number, listed
from mirrorlab.report.parts import Section, Table
from mirrorlab.stats import ALPHA, Relation
from mirrorlab.studies.networks.results import FEWEST_SEEDS, PUBLISHED_EXPONENTS, PUBLISHED_IMAGES, NetworkResults

CLAIMED_BEST = "linf"
BETTER, WORSE, UNCLEAR, TOO_FEW = "better", "worse", "no clear difference", "too few seeds"
_FINDINGS = {Relation.HIGHER: BETTER, Relation.LOWER: WORSE, Relation.UNCLEAR: UNCLEAR}
_POWER = 0.8


@dataclass(frozen=True)
class Difference:
    """The accuracy of linf minus that of another potential, in points."""

    against: str
    pairs: int
    mean: float | None
    interval: tuple[float, float] | None
    detectable: float | None
    finding: str


@dataclass(frozen=True)
class Generalization:
    verdict: str
    differences: list[Difference]


def detectable_difference(deviation: float, pairs: int, alpha: float) -> float:
    """The smallest true difference that a paired t test at level `alpha` finds 4 times in 5."""
    critical = stdtrit(pairs - 1, 1 - alpha / 2)
    return float(nctdtrinc(pairs - 1, 1 - _POWER, critical)) * deviation / math.sqrt(pairs)


def compare(results: NetworkResults) -> Generalization:
    others = [name for name in results.names if name != CLAIMED_BEST]
    if CLAIMED_BEST not in results.names or not others:
        return Generalization(f"Not tested: it needs {CLAIMED_BEST} and another potential.", [])
    rows = [_difference(results, name, len(others)) for name in others]
    verdict = _verdict(rows)
    if leads := _undetectable_leads(results, rows):
        missed = " or ".join(f"{lead:.2f} points over {name}" for name, lead in leads.items())
        verdict += f" These seeds are too few to detect the published lead of {missed}."
    return Generalization(verdict, rows)


def claims(results: NetworkResults) -> list[Claim]:
    """It fails if linf is clearly behind, or is not ahead on enough seeds to have shown its published lead."""
    found = compare(results)
    rows = [row for row in found.differences if row.against in PUBLISHED_EXPONENTS]
    too_slight = _undetectable_leads(results, rows)
    if results.off_protocol:
        verdict = Verdict.NOT_TESTED
    elif any(row.finding == WORSE or (row.finding == UNCLEAR and row.against not in too_slight) for row in rows):
        verdict = Verdict.FAILS
    else:
        beats_all = sum(row.finding == BETTER for row in rows) == len(PUBLISHED_EXPONENTS) - 1
        verdict = Verdict.HOLDS if beats_all else Verdict.NOT_TESTED
    text = f"Of l1, l2, l3 and linf, {CLAIMED_BEST} generalizes best on {PUBLISHED_IMAGES}"
    evidence = results.off_protocol or found.verdict
    return [Claim(text, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence, verdict=verdict)]


def answer(results: NetworkResults) -> str:
    scope = f" The published claim is not tested. {results.off_protocol}" if results.off_protocol else ""
    return compare(results).verdict + scope


def section(results: NetworkResults) -> Section:
    table = differences_table(results)
    return Section(f"Does {CLAIMED_BEST} generalize best?", answer(results), [table] if table.rows else [])


def differences_table(results: NetworkResults) -> Table:
    header = ["Difference", "Paired seeds", "Mean (points)", "Smallest detectable", "Finding"]
    rows: list[list[Cell]] = []
    for row in compare(results).differences:
        mean, detectable = Mean(row.mean, row.interval, "+.2f"), Number(row.detectable, ".2f")
        rows.append([f"{CLAIMED_BEST} − {row.against}", row.pairs, mean, detectable, row.finding])
    note = (
        f"Gaps in {results.held_out} accuracy on {results.study.images}. A pair is two fitted runs with the same "
        "start, batches and stopping rule, so their training accuracy is matched. The paired t intervals hold together "
        "with 95% confidence (Bonferroni). A true gap of the smallest detectable size would be found 4 times in 5."
    )
    return Table("differences", header, rows, note)


def _difference(results: NetworkResults, other: str, comparisons: int) -> Difference:
    gap = results.runs(CLAIMED_BEST).gap_to(results.runs(other), comparisons)
    if gap.interval is None or gap.deviation is None:
        return Difference(other, gap.count, gap.mean, None, None, TOO_FEW)
    detectable = detectable_difference(gap.deviation, gap.count, ALPHA / comparisons)
    return Difference(other, gap.count, gap.mean, gap.interval, detectable, _FINDINGS[gap.relation])


def _undetectable_leads(results: NetworkResults, rows: list[Difference]) -> dict[str, float]:
    """Finding no difference says little if the published one was too small for these seeds to find."""
    return {
        row.against: best - other
        for row in rows
        if (best := results.published(CLAIMED_BEST)) and (other := results.published(row.against))
        if row.finding == UNCLEAR and row.detectable and best - other < row.detectable
    }


def _verdict(rows: list[Difference]) -> str:
    better, worse, unclear, too_few = (
        [row.against for row in rows if row.finding == finding] for finding in (BETTER, WORSE, UNCLEAR, TOO_FEW)
    )
    if worse:
        return f"No: {CLAIMED_BEST} is clearly worse than {listed(worse)}."
    if too_few:
        return (
            f"No clear difference can be shown: against {listed(too_few)}, "
            f"there are fewer than {FEWEST_SEEDS} seeds on which both runs fit (repeats sets the number of seeds)."
        )
    if not unclear:
        return f"Yes: {CLAIMED_BEST} is clearly better than {listed(better)}."
    lead = f" It is clearly better than {listed(better)}." if better else ""
    return f"No clear difference between {CLAIMED_BEST} and {listed(unclear, 'or')}.{lead}"
