"""The scaled gradient method: its paths in the plane, its limit, its step bound, Tikhonov, and a skewed H."""

import numpy as np

from mirrorlab.findings import StudyResult
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT
from mirrorlab.report.cells import Cell, Number
from mirrorlab.report.drawing import BLACK, BROWN, FAILURE, GREY, grid
from mirrorlab.report.parts import Plate, Section, Table
from mirrorlab.report.spread import band, mean_text
from mirrorlab.stats import paired_gap
from mirrorlab.studies.scaled_gradient import Data, Settings
from mirrorlab.studies.scaled_gradient.convergence import BoundRun, Limit, Plane
from mirrorlab.studies.scaled_gradient.generalization import Skew, Tikhonov

_PAIR = (BLACK, BROWN)
_SKEWS = {"unrelated": "weights unrelated to H", "matched": "weights with covariance H⁻¹"}


def section(result: StudyResult[Settings, Data]) -> Section:
    settings, data = result.config.settings, result.data
    skew = data.skew
    worst = np.max([limit.distance for limit in data.limits])
    finding = f"Scaled by a matrix H, gradient descent ends within {worst:.1e} of the fit that theory predicts."
    plates = [_step_bound(data.step_bound), _tikhonov(data.tikhonov, settings.noise)]
    if len(skew.conditions) > 1:
        plates.append(_skew(skew))
        first, *_, last = skew.test_errors["unrelated"].T
        finding += (
            f" A very uneven H that ignores the data gives a test error of {last.mean():.2f}, "
            f"{paired_gap(last, first).relation} the {first.mean():.2f} of the most even."
        )
    if short := [run.name for run in result.runs if run.status == STOPPED_SHORT]:
        finding += f" These runs stopped short: {'; '.join(short)}."
    protocol = (
        "The iteration x ← x − γH⁻¹Aᵀ(Ax − b) is mirror descent with the potential xᵀHx/2. For γ below 2/β, where β is "
        "the largest eigenvalue of H⁻¹AᵀA, it tends to the solution nearest its start in the H-norm. Here A is "
        f"Gaussian, with {settings.samples} rows and {settings.weights} columns. Test error is the expected "
        "squared error on a new row, less its noise, over that of predicting zero. Brackets and bands are 95% "
        f"intervals over the seeds ({len(result.config.seeds)})."
    )
    parts: list[str | Plate | Table] = [protocol, _plane(data.plane), _limits(data.limits), *plates]
    return Section("What does scaling the gradient do?", finding, parts)


def _plane(plane: Plane) -> Plate:
    figure, [panels] = grid(1, len(plane.paths), 3.3, sharey=True)
    (first, second), across, angles = plane.row, np.array([-2, 3]), np.linspace(0, 2 * np.pi, 200)
    for panel, path in zip(panels, plane.paths, strict=True):
        points, root = path.points, np.linalg.cholesky(path.H)
        ellipse = np.linalg.norm(points[-1] @ root) * np.linalg.solve(root.T, [np.cos(angles), np.sin(angles)])
        for scale, width in ((1 / 3, 0.5), (2 / 3, 0.5), (1, 1.2)):
            panel.plot(*scale * ellipse, color=BROWN, linewidth=width, alpha=0.6)
        panel.plot(across, (plane.target - first * across) / second, color="black")
        panel.plot(*points.T, ".-", color=BROWN)
        panel.plot(*points[-1], "*", color=BROWN, markersize=13)
        panel.set(xlim=(-1.9, 2.3), ylim=(-1.8, 1.9), aspect="equal", xlabel="x₁", title=path.name)
    panels[0].set_ylabel("x₂")
    caption = (
        "One equation in two unknowns. Its solutions are the black line, and the ellipses are level sets of the "
        "H-norm. Look for each path from zero to end (★) where an ellipse touches the line: H chooses the solution."
    )
    return Plate("scaled_gradient_plane", figure, caption)


def _limits(limits: list[Limit]) -> Table:
    columns = dict.fromkeys(f"{limit.kind.capitalize()} H, {limit.start} start" for limit in limits)
    rows: dict[float, list[Cell]] = {}
    for limit in limits:
        rows.setdefault(limit.condition, [Number(limit.condition, ",.10g")]).append(Number(limit.distance, ".1e"))
    note = (
        "The relative distance from x₀ + H⁻¹Aᵀ(AH⁻¹Aᵀ)⁻¹(b − Ax₀) with γ = 1/β, in the worst seed. The iteration is "
        "linear, so its last iterate is computed directly. A claim checks that against single steps."
    )
    return Table("scaled_gradient_limits", ["Condition number of H", *columns], list(rows.values()), note)


def _step_bound(paths: list[BoundRun]) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.0)
    for index, path in enumerate(paths):
        steps, distances = [row["step"] for row in path.curve], [row["distance"] for row in path.curve]
        label = f"γ = {path.share:g} × 2/β: {path.status}"
        color = FAILURE if path.status == DIVERGED else BLACK if index else GREY
        panel.semilogy(steps, np.maximum(distances, 1e-16), color=color, label=label)
    panel.set(xlabel="iteration", ylabel="relative distance from the limit")
    panel.legend(frameon=False)
    caption = "Single steps with a full H. Theory has the distance fall for any γ below 2/β, and grow for any above."
    return Plate("scaled_gradient_step_bound", figure, caption)


def _tikhonov(paths: Tikhonov, noise: float) -> Plate:
    figure, [[descent, ridge, errors]] = grid(1, 3, 3.2)
    counts, outcomes = paths.counts, []
    ways = (("descent", "gradient descent", descent, counts), ("ridge", "Tikhonov", ridge, paths.penalties))
    for (key, name, panel, x), color in zip(ways, _PAIR, strict=True):
        panel.semilogx(x, paths.weights[key], color=color, linewidth=0.8)
        panel.set_title(name, fontsize=11)
        curves = paths.test_errors[key]
        band(errors, counts, curves, color, label=name.removeprefix("gradient "))
        best, end = curves[:, curves.mean(axis=0).argmin()], curves[:, -1]
        outcomes.append(f"{name} is {mean_text(best, '.2f')} at its lowest and {mean_text(end, '.2f')} at the end")
    descent.set(xlabel="iteration k", ylabel="weights")
    ridge.sharey(descent)
    ridge.set_xlabel("λ / β")
    ridge.invert_xaxis()
    errors.set(xscale="log", xlabel="k, or 1/(γλ)", ylabel="test error")
    errors.legend(frameon=False, fontsize=9, loc="lower right", handlelength=1)
    caption = (
        f"Some of the weights along gradient descent (H = I) and along the ridge path, on labels with noise {noise:g}. "
        f"k steps of size γ are set beside λ = 1/(γk). The test error of {'; that of '.join(outcomes)}. As λ → 0, the "
        f"ridge solution comes within {paths.gap:.1e} of the descent's limit."
    )
    return Plate("scaled_gradient_tikhonov", figure, caption)


def _skew(skew: Skew) -> Plate:
    figure, [[panel]] = grid(1, 1, 3.0)
    changes = []
    for (key, name), color in zip(_SKEWS.items(), _PAIR, strict=True):
        curves = skew.test_errors[key]
        band(panel, skew.conditions, curves, color, marker="o", label=name)
        changes.append(f"{mean_text(curves[:, -1] - curves[:, 0], '+.2f')} for {name}")
    panel.set(xscale="log", xlabel="condition number of H", ylabel="test error")
    panel.legend(frameon=False)
    caption = (
        "Giselsson's slides suggest that a skewed H can generalize worse. From the least skewed H to the most, the "
        f"test error of the exact fit changes by {', and by '.join(changes)}."
    )
    return Plate("scaled_gradient_skew", figure, caption)
