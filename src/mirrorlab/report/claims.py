"""The count and the tables of every claim that the studies checked, with each kind of claim apart."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mirrorlab.findings import Claim, Kind, Verdict
from mirrorlab.report.cells import Cell, Number
from mirrorlab.report.parts import Section, Table

ClaimsByStudy = Mapping[str, Sequence[Claim]]

_TITLES = {
    Kind.THEOREM: "Theorems",
    Kind.CODE: "Checks of our own code",
    Kind.EMPIRICAL: "The papers' empirical claims",
    Kind.UNSTATED: "Claims of no stated kind",
}
_WHOSE = {Kind.THEOREM: "Check of a theorem", Kind.CODE: "Check of our code", Kind.EMPIRICAL: "Paper's claim"}
_FAILURES_FIRST = (Verdict.FAILS, Verdict.NOT_TESTED, Verdict.HOLDS)


def count_claims(studies: ClaimsByStudy) -> dict[Kind, dict[Verdict, int]]:
    """Only the kinds that occur."""
    counts = Counter((claim.kind, claim.verdict) for claims in studies.values() for claim in claims)
    by_kind = {kind: {verdict: counts[kind, verdict] for verdict in Verdict} for kind in Kind}
    return {kind: verdicts for kind, verdicts in by_kind.items() if any(verdicts.values())}


def tally(counts: Mapping[Verdict, int]) -> str:
    """Such as "3 hold, 1 fails, 2 not tested"."""
    return ", ".join(f"{n} {verdict if n == 1 else verdict.removesuffix('s')}" for verdict, n in counts.items() if n)


def tallies(studies: ClaimsByStudy) -> str:
    return " ".join(f"{_TITLES[kind]}: {tally(counts)}." for kind, counts in count_claims(studies).items())


def failures(studies: ClaimsByStudy) -> list[str]:
    """A line for each claim that fails, which says whose claim it is."""
    failed = [claim for claims in studies.values() for claim in claims if claim.verdict == Verdict.FAILS]
    return [f"{_WHOSE.get(claim.kind, 'Claim')}{_citation(claim)} {claim}" for claim in failed]


def _citation(claim: Claim) -> str:
    return f" [{claim.source}]" if claim.source else ""


def claims_sections(studies: ClaimsByStudy) -> list[Section]:
    """One section with a table for each kind, or none if nothing was claimed."""
    listed = [(study, claim) for study, claims in studies.items() for claim in claims]
    listed.sort(key=lambda pair: _FAILURES_FIRST.index(pair[1].verdict))
    tables = [_table(kind, (pair for pair in listed if pair[1].kind == kind)) for kind in count_claims(studies)]
    return [Section("Which claims hold?", tallies(studies), tables)] if tables else []


def _table(kind: Kind, claims: Iterable[tuple[str, Claim]]) -> Table:
    header = ["Study", "Claim", "Verdict", "Measured", "Tolerance"]
    note = f"{_TITLES[kind]}. One with a tolerance, which is our choice, holds if its measurement is within that."
    if kind == Kind.THEOREM:
        note += " These are proved, so a check that fails points to a fault in the code, or to too short a run."
    return Table(f"claims_{kind.name.lower()}", header, [_row(*pair) for pair in claims], note)


def _row(study: str, claim: Claim) -> list[Cell]:
    statement = f"{claim.claim.rstrip('.')}{_citation(claim)}. {claim.evidence}".rstrip()
    verdict = "FAILS" if claim.verdict == Verdict.FAILS else str(claim.verdict)
    tolerance = Number(claim.tolerance, flag="a lower bound" if claim.at_least else "")
    return [study, statement, verdict, Number(claim.measured), tolerance]
