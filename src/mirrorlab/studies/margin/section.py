"""The gap to the largest margin."""

from mirrorlab.findings import StudyResult
from mirrorlab.report.cells import Cell, Number, number
from mirrorlab.report.drawing import BLACK, colour, grid, legend
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.studies.margin import OWN, PLAIN, Data, MarginRun, Settings, widest

_STEPS = {PLAIN: "plain steps", OWN: "automatic steps"}
_LINES = {"logistic": "-", "exponential": "--"}


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, entries = result.config.settings, result.data.entries
    labels = {name: potential.label() for name, potential in result.config.potentials.items()}
    shortfalls = [
        f"{number(entry.gap, '.2%')} with {_STEPS[entry.steps]} ({entry.potential})"
        for entry in (widest(entries, steps) for steps in _STEPS)
    ]
    gaps: dict[str, list[Cell]] = {"Potential": list(labels.values())}
    for entry in entries:
        gaps.setdefault(f"{entry.loss.capitalize()}, {_STEPS[entry.steps]}", []).append(Number(entry.gap, ".1e"))
    across: list[list[Cell]] = [
        [labels[name], *(Number(gap, ".3f") for gap in row)] for name, row in result.data.across.items()
    ]
    return Section(
        "Does a classifier find the widest margin?",
        f"The margin between the classes falls short of the widest by at most {', and '.join(shortfalls)}.",
        [
            f"{settings.samples} Gaussian samples of {settings.weights} features are labelled by a linear model. The "
            "ℓq margin of w is min yᵢ xᵢ·w / ‖w‖, in the ℓq norm, and the gap is the share by which it falls short of "
            "the largest. Plain steps divide the gradient by the loss, at a decaying rate. Automatic steps are the "
            "implicit ones that classify takes when it is given no rate.",
            _curves(entries, labels),
            Table.from_columns("margin", gaps, f"The final gap, the largest over {len(result.config.seeds)} seeds."),
            Table(
                "margin_across",
                ["Margin in the norm of", *(f"Trained with {name}" for name in labels)],
                across,
                "Each classifier's gap in every norm, after plain steps on the logistic loss with the first seed.",
            ),
        ],
    )


def _curves(entries: list[MarginRun], labels: dict[str, str]) -> Plate:
    figure, [panels] = grid(1, len(_STEPS), 3.8, sharey=True)
    for panel, (steps, title) in zip(panels, _STEPS.items(), strict=True):
        for entry in (entry for entry in entries if entry.steps == steps):
            x, y = [row["step"] for row in entry.curve], [row["gap"] for row in entry.curve]
            panel.plot(x, y, _LINES[entry.loss], color=colour(entry.potential))
        panel.set(title=title, xlabel="iteration", xscale="log")
    positive = any(row["gap"] > 0 for entry in entries for row in entry.curve)
    panels[0].set(ylabel="1 − margin / largest margin", yscale="log" if positive else "linear")
    keys = {text: {"color": colour(name)} for name, text in labels.items()}
    keys |= {loss: {"color": BLACK, "linestyle": line} for loss, line in _LINES.items()}
    legend(figure, keys, ncols=6, columnspacing=1)
    caption = "The gap to the exact margin for the first seed. Above 1, some sample is still on the wrong side."
    return Plate("margin_gap", figure, caption)
