"""The error in recovering planted weights, against q."""

import math

import numpy as np

from mirrorlab.files import Record
from mirrorlab.report.cells import listed
from mirrorlab.report.drawing import BLACK, BROWN, GREY, grid
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import estimate_text

_STYLES = {"sparse": (BLACK, "o"), "dense": (GREY, "s"), "±1": (BROWN, "^")}


def section(result: Record) -> Section:
    settings, errors = result["config"]["settings"], result["data"]["errors"]
    qs, seeds = settings["exponents"], len(result["config"]["seeds"])
    rows = [[f"{q:g}", *(estimate_text(curve[i], "#.3g") for curve in errors.values())] for i, q in enumerate(qs)]
    return Section(
        "Which q finds the weights behind the data?",
        f"The error in the weights is least {listed(_best(kind, qs, curve) for kind, curve in errors.items())}.",
        [
            f"{settings['weights']} planted weights give the targets of {settings['samples']} Gaussian rows, without "
            f"noise. They are sparse ({settings['sparsity']:.0%} not zero), dense (Gaussian) or ±1. The error is the "
            "relative distance from them to the fit of least ℓq norm, which is mirror descent's limit from zero.",
            _curves(settings, errors),
            Table(
                "recovery",
                ["q", *errors],
                rows,
                f"Means and 95% intervals over {seeds} seeds.",
            ),
        ],
    )


def _best(kind: str, qs: list[float], curve: list[Record]) -> str:
    known = [(error["mean"], q) for q, error in zip(qs, curve, strict=True) if error["mean"] is not None]
    if not known:
        return f"at an unknown q for {kind} weights"
    error, q = min(known)
    return f"at q = {q:g} for {kind} weights ({100 * error:.3g}%)"


def _curves(settings: Record, errors: Record) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    qs = settings["exponents"]
    for kind, curve in errors.items():
        colour, marker = _STYLES[kind]
        panel.plot(qs, np.array([error["mean"] for error in curve], float), marker=marker, color=colour, label=kind)
        bounds = np.array([error["interval"] or [math.nan] * 2 for error in curve])
        panel.fill_between(qs, *bounds.T, color=colour, alpha=0.2, linewidth=0)
    panel.set(xscale="log", xlabel="q", ylabel="‖w − planted‖ / ‖planted‖", ylim=(0, None))
    panel.set_xticks(qs, [f"{q:g}" for q in qs], rotation=45)
    panel.minorticks_off()
    figure.legend(loc="outside upper center", ncols=len(errors), frameon=False)
    expected = math.sqrt(1 - settings["samples"] / settings["weights"])
    caption = (
        "Recovery error against q, with 95% intervals of the mean. At q = 2 the fit is a random projection of the "
        f"planted weights, so theory puts each curve near √(1 − n/m) = {expected:.2f} there."
    )
    return Plate("recovery_error", figure, caption)
