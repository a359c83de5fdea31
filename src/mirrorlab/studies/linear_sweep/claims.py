"""What Sahoo (2020) says of the linear sweep, tested where its protocol ends: at the limit or not."""

from itertools import pairwise

from mirrorlab.findings import SAHOO, Claim, Kind
from mirrorlab.outcome import DIVERGED
from mirrorlab.report.cells import listed
from mirrorlab.studies.linear_sweep import SweepRun
from mirrorlab.studies.linear_sweep.results import LinearResults
from mirrorlab.studies.networks.results import PUBLISHED_EXPONENTS

_PILES_UP = "In a linear model, l1 piles the weights up at zero, and fewer end there the larger q is"
_LEAVES_NONE = "In a linear model, linf leaves almost no weights near zero"
_SPREADS = "A linear model's weights spread out as the ratio ν of weights to samples falls"
_WORSENS = "A linear model converges worse as the ratio ν of weights to samples falls to 1"
_ALMOST_NONE = 0.01  # Gaussian weights have 0.08 near zero
_ROUNDING = 1e-24  # two exact fits have losses below this, in no meaningful order


def claims(results: LinearResults) -> list[Claim]:
    if reason := _off_protocol(results):
        return [_claim(text, None, None, reason) for text in (_PILES_UP, _LEAVES_NONE, _SPREADS, _WORSENS)]
    shares, cells = results.near_zero(), {name: results.cells(name) for name in PUBLISHED_EXPONENTS}
    out_of_order = [after for before, after in pairwise(PUBLISHED_EXPONENTS) if shares[after] >= shares[before]]
    shrinking, improving = _falls(cells, "l2_norm"), _falls(cells, "final_loss")
    near_zero = f"The share below a tenth of the root mean square is {results.near_zero_text()}."
    return [
        _claim(_PILES_UP, len(out_of_order), 0, near_zero),
        _claim(_LEAVES_NONE, shares["linf"], _ALMOST_NONE, near_zero),
        _claim(_SPREADS, len(shrinking), 0, f"‖w‖₂ grows at every fall of ν, {_but_for(shrinking)}."),
        _claim(_WORSENS, len(improving), 0, f"The final loss rises at every fall of ν, {_but_for(improving)}."),
    ]


def _claim(text: str, measured: float | None, tolerance: float | None, evidence: str) -> Claim:
    return Claim(text, measured, tolerance, kind=Kind.EMPIRICAL, source=SAHOO, evidence=evidence)


def _off_protocol(results: LinearResults) -> str:
    """Why these sweeps can't test the paper's claims, or nothing if they can."""
    arguments = {name: sweep.config.potential.arguments for name, sweep in results.sweeps.items()}
    if results.changes or any(arguments.get(name) != {"q": q} for name, q in PUBLISHED_EXPONENTS.items()):
        return f"It needs the published settings, with {listed(PUBLISHED_EXPONENTS)}."
    if any(cell.status == DIVERGED for name in PUBLISHED_EXPONENTS for cell in results.cells(name)):
        return "A run diverged."
    return ""


def _falls(cells: dict[str, list[SweepRun]], metric: str) -> list[str]:
    """Where a metric is lower than it was with fewer samples."""
    return [
        f"{name} at ν = {after.ratio:g} ({after.status})"
        for name, row in cells.items()
        for before, after in pairwise(row)
        if after.metrics[metric] < before.metrics[metric] - _ROUNDING
    ]


def _but_for(exceptions: list[str]) -> str:
    return f"except under {listed(exceptions)}" if exceptions else "under each potential"
