"""The checks of the theorems, potential by potential."""

import math

from mirrorlab.findings import Claim, Kind, StudyResult
from mirrorlab.outcome import DIVERGED, FITTED, STOPPED_SHORT
from mirrorlab.report.cells import Cell, Number
from mirrorlab.report.drawing import BLACK, FAILURE, GREY, grid, legend
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.theorems import Checks, Data, Settings
from mirrorlab.studies.theorems.convergence import LimitDistances, RateRun, RateSweep, SmallStart

_MARKS = {
    "within the bound, converged": {"marker": "o", "color": BLACK},
    "converged": {"marker": "o", "color": BLACK, "markerfacecolor": "none"},
    STOPPED_SHORT: {"marker": "s", "color": GREY, "markerfacecolor": "none"},
    DIVERGED: {"marker": "x", "color": FAILURE},
}
_TARGETS = {True: "limit near the start", False: "limit far from the start"}


def section(result: StudyResult[Settings, Data]) -> Section:
    config = result.config
    checked = {config.potentials[name].label(): found for name, found in result.data.checked.items()}
    settings = config.settings
    parts: list[str | Plate | Table] = [
        "The fundamental identity balances the Bregman divergence to any reference point before and after a step. "
        f"It is checked on {settings.identity_steps} steps of solve under each of three losses, and of SMD on a "
        "tanh network, all with noisy labels.",
        _identity(checked),
        f"On {settings.samples} equations in {settings.weights} weights, solve runs under the squared, Huber "
        "and quartic losses. Its end is compared with the Bregman projection of its start, from Newton's method.",
        _limits(checked),
    ]
    if small := {name: found.small_start for name, found in checked.items() if found.small_start}:
        parts.append(_small_start(small))
    parts += [
        "Steps on single samples converge if every ψ − ηLᵢ is convex. The bound is the largest η at which that holds "
        "between the start and the limit. There is none for q > 2 once a weight changes sign, as ψ is flat at 0.",
        _outcomes(checked),
        _rates(checked),
    ]
    return Section("Do the theorems hold in practice?", _finding(result.claims, checked, small), parts)


def _finding(claims: list[Claim], checked: dict[str, Checks], small: dict[str, SmallStart]) -> str:
    held = [claim.holds for claim in claims if claim.kind != Kind.EMPIRICAL]
    text = f"This study checks the fundamental identity, the limit and the step bound: {sum(held)} of {len(held)} hold."
    bounded = [sweep for found in checked.values() for sweep in found.sweeps if sweep.bound]
    if failed := [run.factor for sweep in bounded for run in sweep.runs if run.status != FITTED]:
        text += f" The lowest rate that fails is {min(failed):g} times that bound."
    if known := [(found.distance, name) for name, found in small.items() if math.isfinite(found.distance)]:
        distance, name = max(known)
        text += f" A small random start in place of zero moves the fit of {name} by {distance:.0%}."
    return text


def _identity(checked: dict[str, Checks]) -> Table:
    rows: list[list[Cell]] = [
        [name, *(Number(error, ".1e") for model in found.identity.values() for error in (model.each, model.summed))]
        for name, found in checked.items()
    ]
    header = ["Potential", "Linear, worst step", "Linear, summed", "Network, worst step", "Network, summed"]
    note = "The difference between the two sides of the fundamental identity, relative to the size of its terms."
    return Table("theorems_identity", header, rows, note)


def _limits(checked: dict[str, Checks]) -> Table:
    def row(name: str, limits: LimitDistances) -> list[Cell]:
        return [name, *(Number(limits.farthest(key), ".1e") for key in limits.distances), Number(limits.apart, ".2f")]

    rows = [row(name, found.limits) for name, found in checked.items()]
    header = ["Potential", "Near start", "Far start", "From argmin ψ", "Far limit to near limit"]
    note = "Relative distances, the largest over the losses. The last column shows how much the start matters."
    return Table("theorems_limits", header, rows, note)


def _small_start(small: dict[str, SmallStart]) -> Table:
    rows: list[list[Cell]] = [
        [name, Number(found.distance, "#.3g"), Number(found.norm, ".4g"), Number(found.least_norm, ".4g")]
        for name, found in small.items()
    ]
    header = ["Potential", "Distance from the least-norm fit", "ℓq norm of the limit", "Least ℓq norm"]
    note = "The limit from the published start, of deviation 0.01, on the published data. For q < 2, ∇ψ is large there."
    return Table("theorems_small_start", header, rows, note)


def _rates(checked: dict[str, Checks]) -> Table:
    def row(name: str, sweep: RateSweep) -> list[Cell]:
        bound = Number(sweep.unit, flag="" if sweep.bound else "at the start only")
        edges = [
            Number(pick((run.factor for run in sweep.runs if run.status == status), default=None), "g")
            for status, pick in ((FITTED, max), (STOPPED_SHORT, min), (DIVERGED, min))
        ]
        return [name, "near" if sweep.near else "far", bound, *edges]

    rows = [row(name, found.first_sweep(near)) for name, found in checked.items() for near in _TARGETS]
    header = ["Potential", "Limit", "Bound on η", "Highest to converge", "Lowest to stop short", "Lowest to diverge"]
    note = "Rates as multiples of the bound, for the first seed. † marks a bound that holds only at the start."
    return Table("theorems_rates", header, rows, note)


def _mark(run: RateRun) -> str:
    if run.status != FITTED:
        return run.status
    return "within the bound, converged" if run.within else "converged"


def _outcomes(checked: dict[str, Checks]) -> Plate:
    figure, [panels] = grid(1, 2, 1.4 + 0.3 * len(checked), sharey=True)
    for panel, (near, title) in zip(panels, _TARGETS.items(), strict=True):
        sweeps = [found.first_sweep(near) for found in checked.values()]
        for mark, style in _MARKS.items():
            points = [(run.factor, y) for y, sweep in enumerate(sweeps) for run in sweep.runs if _mark(run) == mark]
            panel.plot([x for x, _ in points], [y for _, y in points], linestyle="none", **style)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", xlabel="rate / bound", title=title)
        panel.xaxis.set_major_formatter("{x:g}")
        low, high = panel.get_xlim()
        panel.set_xticks([tick for tick in (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10, 100) if low <= tick <= high])
        panel.minorticks_off()
    panels[0].set_yticks(range(len(checked)), list(checked))
    panels[0].invert_yaxis()
    legend(figure, {mark: {"linestyle": "none", **style} for mark, style in _MARKS.items()})
    caption = (
        "How each rate ends, for the first seed. A run is within the bound if the condition holds all along its own "
        "path. One that stopped short neither reached the limit nor blew up. Where there is no bound, rates are "
        "multiples of the bound at the start."
    )
    return Plate("theorems_rates", figure, caption)
