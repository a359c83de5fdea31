"""Is the solution the nearest interpolator? Tables of D_ψ(final, start), and their verdict."""

from dataclasses import dataclass

from mirrorlab.findings import Claim, Kind
from mirrorlab.report.cells import Cell, Number, listed
from mirrorlab.report.parts import Section, Table
from mirrorlab.studies.networks.results import NetworkResults

_SOURCE = "Azizan, Lale and Hassibi, arXiv 1906.03830"


@dataclass(frozen=True)
class Case:
    """One ψ and one start. `distances` has the run that used both, as `own`, and the runs that it is compared with."""

    under: str
    start: int
    own: str
    distances: dict[str, float | None]
    holds: bool | None  # None unless it and another run fit


@dataclass(frozen=True)
class Nearest:
    verdict: str
    across_potentials: list[Case]
    across_starts: list[Case]


def tabulate(results: NetworkResults) -> Nearest:
    found = {(row.potential, row.seed, row.under, row.start): row.distance for row in results.distances}
    names, seeds = results.names, results.study.seeds
    potentials, starts = [], []
    for psi in names:
        for start in seeds:
            potentials.append(_case(psi, start, psi, {name: found.get((name, start, psi, start)) for name in names}))
            starts.append(_case(psi, start, str(start), {str(s): found.get((psi, s, psi, start)) for s in seeds}))
    verdict = (
        "By its own potential's measure, a run should end nearer its start than other runs do. "
        f"Against other potentials, {_tally(potentials)}. Against other starts, {_tally(starts)}."
    )
    return Nearest(verdict, potentials, starts)


def claims(results: NetworkResults) -> list[Claim]:
    """These are claims about any heavily overparameterized network, so any data test them. Failures are counted."""
    nearest, found = tabulate(results), []
    for others, cases in {"potentials": nearest.across_potentials, "starts": nearest.across_starts}.items():
        text = f"By its own potential's divergence, a network ends nearer its start than those of other {others} do"
        tested = [case.holds for case in cases if case.holds is not None]
        measured, tolerance = (tested.count(False), 0) if tested else (None, None)
        scaled = " with scaled potentials" if results.recipe.scaled else ""
        evidence = f"On {results.study.images}{scaled}, {_tally(cases)}."
        found.append(Claim(text, measured, tolerance, kind=Kind.EMPIRICAL, source=_SOURCE, evidence=evidence))
    return found


def section(results: NetworkResults) -> Section:
    nearest = tabulate(results)
    tables = [
        _table(nearest.across_potentials, "potentials", "Trained with"),
        _table(nearest.across_starts, "starts", "Trained from start"),
    ]
    return Section("Does a network stay as near its start as it can?", nearest.verdict, tables)


def _case(psi: str, start: int, own: str, distances: dict[str, float | None]) -> Case:
    mine = distances[own]
    others = [value for key, value in distances.items() if key != own and value is not None]
    return Case(psi, start, own, distances, None if mine is None or not others else mine < min(others))


def _tally(cases: list[Case]) -> str:
    tested = [case for case in cases if case.holds is not None]
    if not tested:
        return "that is not tested, as it needs two runs that fit"
    failed = [case.under for case in tested if not case.holds]
    count = f"it does in {len(tested) - len(failed)} of {len(tested)} cases"
    return f"{count}, failing under {listed(dict.fromkeys(failed))}" if failed else count


def _table(cases: list[Case], others: str, column: str) -> Table:
    answers = {True: "yes", False: "no", None: "not tested"}
    rows: list[list[Cell]] = [
        [case.under, case.start, *(Number(value, ".3e") for value in case.distances.values()), answers[case.holds]]
        for case in cases
    ]
    header = ["ψ", "Start", *(f"{column} {key}" for key in cases[0].distances), "Own run nearest?"]
    note = (
        f"ψ's divergence D(final, start) from the row's start, across {others}. A row's own run is the one that used "
        "its ψ and its start. Only fitted runs are compared."
    )
    return Table(f"distances_across_{others}", header, rows, note)
