"""Does one potential generalize best? Paired t intervals over seeds, among runs that fit."""

import math
import statistics

from scipy import optimize, stats

from mirrorlab.files import Record
from mirrorlab.outcome import FITTED
from mirrorlab.report.spread import HIGHER, LOWER, UNCLEAR, verdict
from mirrorlab.stats import ALPHA, interval
from mirrorlab.studies.networks.results import Results

CLAIMED_BEST = "linf"
FEWEST_SEEDS = 3
_POWER = 0.8
_FINDINGS = {HIGHER: "better", LOWER: "worse", UNCLEAR: "no clear difference"}


def detectable_difference(deviation: float, pairs: int, alpha: float) -> float:
    """The smallest true difference that a paired t test at level `alpha` finds 4 times in 5."""
    critical = stats.t.isf(alpha / 2, pairs - 1)
    shift = optimize.brentq(lambda shift: stats.nct.sf(critical, pairs - 1, shift) - _POWER, 0, 2 * critical + 2)
    return float(shift) * deviation / math.sqrt(pairs)


def compare(results: Results) -> Record:
    rivals = [name for name in results.names if name != CLAIMED_BEST]
    if CLAIMED_BEST not in results.names or not rivals:
        return {"verdict": f"Not tested: it needs {CLAIMED_BEST} and another potential.", "differences": []}
    # Bonferroni's correction: all the intervals hold together 95% of the time.
    rows = [_paired(results, rival, ALPHA / len(rivals)) for rival in rivals]
    return {"verdict": _verdict(rows) + _blind_spot(results, rows), "differences": rows}


def _paired(results: Results, rival: str, alpha: float) -> Record:
    ours, theirs = (
        {run["seed"]: results.accuracy(run) for run in results.runs(name) if run["status"] == FITTED}
        for name in (CLAIMED_BEST, rival)
    )
    gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
    mean = statistics.fmean(gaps) if gaps else None
    row: Record = {"against": rival, "pairs": len(gaps), "mean": mean, "interval": None, "detectable": None}
    if len(gaps) < FEWEST_SEEDS:
        return {**row, "finding": "too few seeds"}
    bounds = interval(gaps, alpha, results.one_image)
    assert bounds is not None
    detectable = detectable_difference(max(statistics.stdev(gaps), results.one_image), len(gaps), alpha)
    finding = _FINDINGS[verdict(bounds)]
    return {**row, "interval": bounds, "detectable": detectable, "finding": finding}


def _blind_spot(results: Results, rows: list[Record]) -> str:
    """Finding no difference says little if the published one was too small for these seeds to find."""
    ours = results.published(CLAIMED_BEST)
    unseen = [
        f"{ours - theirs:.2f} points over {row['against']}"
        for row in rows
        if row["finding"] == "no clear difference" and ours and (theirs := results.published(row["against"]))
        if ours - theirs < row["detectable"]
    ]
    return f" These seeds are too few to detect the published lead of {' or '.join(unseen)}." if unseen else ""


def _verdict(rows: list[Record]) -> str:
    def rivals(finding: str) -> str:
        return ", ".join(row["against"] for row in rows if row["finding"] == finding)

    if rivals("worse"):
        return f"No: {CLAIMED_BEST} is clearly worse than {rivals('worse')}."
    if rivals("too few seeds"):
        return (
            f"No clear difference can be shown: against {rivals('too few seeds')}, "
            f"there are fewer than {FEWEST_SEEDS} seeds on which both runs fit (repeats sets the number of seeds)."
        )
    if not rivals("no clear difference"):
        return f"Yes: {CLAIMED_BEST} is clearly better than {rivals('better')}."
    lead = f" It is clearly better than {rivals('better')}." if rivals("better") else ""
    return f"No clear difference between {CLAIMED_BEST} and {rivals('no clear difference')}.{lead}"
