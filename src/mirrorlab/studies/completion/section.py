"""The error of each potential's completion against the share observed, and the check of the theorem."""

from mirrorlab.findings import StudyResult
from mirrorlab.report.cells import Cell, Mean, Number
from mirrorlab.report.drawing import BLACK, BROWN, colour, grid, legend
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import pooled_band
from mirrorlab.studies.completion import NUCLEAR, THRESHOLDING, Data, Settings
from mirrorlab.studies.completion.theorem import Check

_COLOURS = {NUCLEAR: BLACK, THRESHOLDING: BROWN}


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, errors = result.config.settings, result.data.errors
    shares = [Number(100 * share, "g") for share in settings.shares]
    means = {name: [Mean.of(error, ".3f") for error in curve] for name, curve in errors.items()}
    note = f"The relative error, as means and 95% intervals over {len(result.config.seeds)} seeds."
    middle = len(settings.shares) // 2
    found = ", ".join(f"{Number(curve[middle].mean, '.2f')} for {name}" for name, curve in errors.items())
    return Section(
        "Which potential fills in a matrix of low rank?",
        f"With {settings.shares[middle]:.0%} of the entries observed, the relative error is {found}.",
        [
            f"Some entries of a random {settings.size} × {settings.size} matrix of rank {settings.rank} are observed, "
            "without noise. Each potential is applied to the singular values, and its completion is mirror descent's "
            f"limit from zero. Thresholding is the elastic net at λ = {settings.threshold:g}.",
            _curves(settings, result.data),
            Table.from_columns("completion", {"Observed (%)": shares, **means}, note),
            _theorem(settings, result.data.checks),
        ],
    )


def _curves(settings: Settings, data: Data) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.6)
    shares = [100 * share for share in settings.shares]
    for name, curve in data.errors.items():
        shade, line = _COLOURS.get(name) or colour(name), "--" if name == NUCLEAR else "-"
        pooled_band(panel, shares, curve, shade, linestyle=line, marker=".", label=name)
    panel.set(xlabel="entries observed (%)", ylabel="‖W − M‖ / ‖M‖", ylim=(0, None))
    legend(figure, ncols=3)
    caption = (
        "Completion error against the share observed, with 95% intervals of the mean. At q = 2 the missing entries "
        "stay 0, so theory puts that curve near √(1 − share)."
    )
    return Plate("completion_error", figure, caption)


def _theorem(settings: Settings, checks: list[Check]) -> Table:
    def row(check: Check) -> list[Cell]:
        distance = Number(check.distance, ".1e", flag="" if check.finished else "stopped short")
        return [check.problem, check.potential, check.steps, distance, Number(check.from_euclidean, ".2f")]

    note = (
        "SMD on random halves of the samples, beside the limit that the theorem names: a completion from zero, and a "
        "regression with several outputs from a random start. Distances are relative to the limit's size. "
        f"Thresholding has λ = {settings.theorem_threshold:g} here."
    )
    header = ["Problem", "Potential", "Steps", "From SMD to the limit", "From gradient descent's limit to it"]
    return Table("completion_theorem", header, [*map(row, checks)], note)
