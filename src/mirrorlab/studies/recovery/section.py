"""The error in recovering planted weights, against q."""

import math

from mirrorlab.findings import StudyResult
from mirrorlab.report.cells import Mean, Number, listed
from mirrorlab.report.drawing import BLACK, BROWN, GREY, grid, legend
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import pooled_band
from mirrorlab.stats import Estimate
from mirrorlab.studies.recovery import Data, Settings

_STYLES = {"sparse": (BLACK, "o"), "dense": (GREY, "s"), "±1": (BROWN, "^")}


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, errors = result.config.settings, result.data.errors
    qs = settings.exponents
    means = {kind: [Mean.of(error, "#.3g") for error in curve] for kind, curve in errors.items()}
    note = f"The relative error, as means and 95% intervals over {len(result.config.seeds)} seeds."
    return Section(
        "Which q finds the weights behind the data?",
        f"The error in the weights is least {listed(_best(kind, qs, curve) for kind, curve in errors.items())}.",
        [
            f"{settings.weights} planted weights give the targets of {settings.samples} Gaussian rows, without "
            f"noise. They are sparse ({settings.sparsity:.0%} not zero), dense (Gaussian) or ±1. The error is the "
            "relative distance from them to the fit of least ℓq norm, which is mirror descent's limit from zero.",
            _curves(settings, errors),
            Table.from_columns("recovery", {"q": [Number(q, "g") for q in qs], **means}, note),
        ],
    )


def _best(kind: str, qs: list[float], curve: list[Estimate]) -> str:
    known = [(error.mean, q) for q, error in zip(qs, curve, strict=True) if error.mean is not None]
    if not known:
        return f"at an unknown q for {kind} weights"
    error, q = min(known)
    return f"at q = {q:g} for {kind} weights ({100 * error:.3g}%)"


def _curves(settings: Settings, errors: dict[str, list[Estimate]]) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    qs = settings.exponents
    for kind, curve in errors.items():
        colour, marker = _STYLES[kind]
        pooled_band(panel, qs, curve, colour, marker=marker, label=kind)
    panel.set(xscale="log", xlabel="q", ylabel="‖w − planted‖ / ‖planted‖", ylim=(0, None))
    panel.set_xticks(qs, [f"{q:g}" for q in qs], rotation=45)
    panel.minorticks_off()
    legend(figure)
    expected = math.sqrt(1 - settings.samples / settings.weights)
    caption = (
        "Recovery error against q, with 95% intervals of the mean. At q = 2 the fit is a random projection of the "
        f"planted weights, so theory puts each curve near √(1 − n/m) = {expected:.2f} there."
    )
    return Plate("recovery_error", figure, caption)
