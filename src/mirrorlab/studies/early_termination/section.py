"""Early termination of a support vector machine: its curves, its decision boundaries and three ways to end it."""

from statistics import fmean, median_low

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mirrorlab.findings import Array, StudyResult
from mirrorlab.report.cells import Cell, Mean, Number
from mirrorlab.report.drawing import BLACK, BROWN, GREY, grid
from mirrorlab.report.parts import Plate, Section, Slider, Table
from mirrorlab.report.spread import band, mean_cell
from mirrorlab.stats import paired_gap
from mirrorlab.studies.early_termination import Data
from mirrorlab.studies.early_termination.trial import Boundaries, Settings, Trial

_CLASSES = ("0.4", BROWN)
_SLIDES = {1: 6.6e-1, 10: 1.1e-1, 100: 7.8e-3, 10**3: 3.7e-4, 10**4: 5.3e-5, 10**5: 5.5e-6, 10**6: 3.4e-7}  # residuals
_AXIS = np.linspace(-1.1, 1.1, 120)


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, data = result.config.settings, result.data
    trials = data.trials
    last, stopped, tuned = _test_percents(trials)
    finding = (
        f"A classifier that is stopped early has a test error of {fmean(stopped):.1f}%. That is "
        f"{paired_gap(stopped, last).relation} the {fmean(last):.1f}% of training to the end, and "
        f"{paired_gap(stopped, tuned).relation} the {fmean(tuned):.1f}% of a tuned penalty."
    )
    if not all(trial.penalties_solved for trial in trials):
        finding += " Some of the fits with an explicit λ stopped short."
    protocol = (
        f"A support vector machine with polynomial features of degree {settings.degree} and λ = "
        f"{settings.penalty:g} is trained on {settings.samples} points of two noisy moons, for "
        f"{settings.iterations:,} iterations. Giselsson's slides give neither their data nor their solver, so both "
        "are our choice: the solver is projected gradient on the dual, with step 1/β. Brackets and bands are 95% "
        f"intervals over the seeds ({len(trials)})."
    )
    parts = (protocol, _curves(data), _comparison(settings, trials), _boundaries(data), _slider(data))
    return Section("Does stopping early help?", finding, parts)


def _test_percents(trials: list[Trial]) -> Array:
    """The test errors of the last iterate, of the stopping rule and of the tuned λ, as a row each."""
    return 100 * np.transpose([[t.last.test_error, t.stopped.test_error, t.tuned.test_error] for t in trials])


def _curves(data: Data) -> Plate:
    figure, [[residual, errors, explicit]] = grid(1, 3, 3.2)
    iterations, trials = data.iterations, data.trials
    # A run that has converged has a residual of 0, which a log axis can't show.
    residuals = np.maximum([trial.residual for trial in trials], 1e-16)
    residual.loglog(iterations, residuals.T, color="#bbbbbb", linewidth=0.6)
    residual.loglog(iterations, np.median(residuals, axis=0), color="black", label="median")
    residual.loglog(list(_SLIDES), list(_SLIDES.values()), "x", color="black", label="the slides")
    residual.legend(frameon=False, fontsize=9, loc="lower left")
    residual.set(xlabel="iteration", ylabel="scaled residual ‖u‖/β")
    tests = np.array([trial.test_error for trial in trials])
    band(errors, iterations, [100 * trial.training_error for trial in trials], GREY, label="training")
    band(errors, iterations, [100 * trial.validation_error for trial in trials], BROWN, label="validation")
    band(errors, iterations, 100 * tests, BLACK, label="test")
    errors.set(xscale="log", xlabel="iteration", ylabel="error (%)")
    errors.legend(frameon=False, fontsize=9)
    band(explicit, data.penalties, [100 * trial.test_error_by_penalty for trial in trials], BLACK, marker=".")
    explicit.sharey(errors)
    explicit.autoscale()
    explicit.set(xscale="log", xlabel="explicit λ", ylabel="test error (%)")
    explicit.invert_xaxis()
    caption = (
        "First, the scaled residual of each seed, beside what the slides report for their own data and solver. Next, "
        "errors against the iteration. Last, the test error of the exact minimizer as λ falls. The mean test error "
        f"is lowest at iteration {iterations[tests.mean(axis=0).argmin()]:,}. That is hindsight: the stopping rule "
        "never sees the test data."
    )
    return Plate("early_termination_curves", figure, caption)


def _comparison(settings: Settings, trials: list[Trial]) -> Table:
    kept = median_low(trial.stopped.iteration for trial in trials)
    halted = median_low(trial.halted_at for trial in trials)
    penalty = median_low(trial.tuned.penalty for trial in trials)
    last, stopped, tuned = _test_percents(trials)

    def errors(percents: Array) -> list[Cell]:
        gap = paired_gap(percents, stopped)
        return [mean_cell(percents, ".1f"), "" if percents is stopped else Mean.of(gap, "+.1f")]

    rows: list[list[Cell]] = [
        ["Last iterate", settings.iterations, Number(settings.penalty, "g"), *errors(last)],
        ["Stopping rule", kept, Number(settings.penalty, "g"), *errors(stopped)],
        ["Best explicit λ", "", Number(penalty, "g"), *errors(tuned)],
    ]
    note = (
        f"The rule halts once the run is {settings.patience:g} times as long as at its least hinge loss on "
        f"{settings.validation_samples} validation points, and keeps that best iterate. Its median halt is at "
        f"iteration {halted:,}. λ is chosen by the same loss. Choices are medians, and differences are paired by seed."
    )
    header = ["Model", "Iteration", "λ", "Test error (%)", "Minus the stopping rule's (points)"]
    return Table("early_termination", header, rows, note)


def _boundary(panel: Axes, picture: Boundaries, weights: Array) -> None:
    across, up = (_AXIS[:, None] ** powers for powers in np.transpose(picture.powers))
    scores = (up * weights) @ across.T
    panel.contourf(_AXIS, _AXIS, scores, [-np.inf, 0, np.inf], colors=_CLASSES, alpha=0.16)
    if scores.min() < 0 < scores.max():
        panel.contour(_AXIS, _AXIS, scores, [0], colors="black", linewidths=1)
    for label, color, marker in zip((-1, 1), _CLASSES, "o^", strict=True):
        panel.plot(*picture.points[picture.labels == label].T, marker, color=color, markersize=3.5)
    panel.set_axis_off()


def _boundaries(data: Data) -> Plate:
    picture, trial = data.picture, data.trials[0]
    frames = picture.frames
    shown = [
        (f"iteration {data.iterations[frame.index]:,}", trial.test_error[frame.index], frame.weights)
        for frame in (frames[round(place)] for place in np.linspace(0, len(frames) - 1, 7))
    ]
    stopped, tuned = trial.stopped, trial.tuned
    shown.append((f"stopping rule ({stopped.iteration:,})", stopped.test_error, picture.stopped))
    shown.append((f"explicit λ = {tuned.penalty:g}", tuned.test_error, picture.tuned))
    figure, panels = grid(3, 3, 7.2)
    for panel, (title, error, weights) in zip(panels.flat, shown, strict=True):
        _boundary(panel, picture, weights)
        panel.set_title(f"{title}: {error:.1%}", fontsize=10)
    caption = (
        f"Decision boundaries and training points of seed {trial.seed}, each with its test error. The last two are "
        "the models that the validation data chose."
    )
    return Plate("early_termination_boundaries", figure, caption)


def _slider(data: Data) -> Slider:
    trial, frames = data.trials[0], []
    for frame in data.picture.frames:
        # With no layout to solve, a frame is drawn once instead of twice.
        figure, index = Figure(figsize=(4.4, 3.3), dpi=100), frame.index
        _boundary(figure.add_axes((0, 0, 1, 1)), data.picture, frame.weights)
        label = (
            f"iteration {data.iterations[index]:,}: scaled residual {trial.residual[index]:.1e}, "
            f"training error {trial.training_error[index]:.0%}, test error {trial.test_error[index]:.1%}"
        )
        frames.append((label, figure))
    return Slider("early_termination_slider", frames, f"Drag to follow seed {trial.seed} through training.")
