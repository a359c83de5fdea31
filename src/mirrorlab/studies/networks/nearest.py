"""Is the solution the nearest interpolator? Tables of D_ψ(final, start), and their verdict."""

from mirrorlab.files import Record
from mirrorlab.report.cells import listed
from mirrorlab.studies.networks.results import Results


def tabulate(results: Results) -> Record:
    """Each row fixes ψ and a start, and compares the run that used both with its rivals."""
    found = {(r["potential"], r["seed"], r["under"], r["start"]): r["distance"] for r in results.distances}
    names, seeds = results.names, results.study["seeds"]
    across_potentials, across_starts = [], []
    for psi in names:
        for start in seeds:
            by_potential = {name: found.get((name, start, psi, start)) for name in names}
            by_start = {str(seed): found.get((psi, seed, psi, start)) for seed in seeds}
            across_potentials.append(_row(psi, start, psi, by_potential))
            across_starts.append(_row(psi, start, str(start), by_start))
    verdict = (
        "By its own potential's measure, a run should end nearer its start than other runs do. "
        f"Against other potentials, {_tally(across_potentials)}. Against other starts, {_tally(across_starts)}."
    )
    return {"verdict": verdict, "across_potentials": across_potentials, "across_starts": across_starts}


def _row(psi: str, start: int, own: str, distances: dict[str, float | None]) -> Record:
    mine = distances[own]
    rivals = [value for key, value in distances.items() if key != own and value is not None]
    holds = None if mine is None or not rivals else mine < min(rivals)
    return {"under": psi, "start": start, "own": own, "distances": distances, "holds": holds}


def _tally(rows: list[Record]) -> str:
    tested = [row for row in rows if row["holds"] is not None]
    if not tested:
        return "that is not tested, as it needs two runs that fit"
    failed = sorted({row["under"] for row in tested if not row["holds"]})
    count = f"it does in {sum(row['holds'] for row in tested)} of {len(tested)} cases"
    return count + f", failing under {listed(failed)}" * bool(failed)
