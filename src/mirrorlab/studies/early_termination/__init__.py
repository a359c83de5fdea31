"""A barely regularized support vector machine: stopping it early, against running it out or tuning its λ.

`trial` has the settings, and trains the three on the data of one seed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mirrorlab.findings import GISELSSON, Claim, Findings, Kind, Run, curve_of, lead_claim
from mirrorlab.outcome import FINISHED, STOPPED_SHORT
from mirrorlab.potentials import Potential
from mirrorlab.stats import log_spaced, paired_gap
from mirrorlab.studies.early_termination.trial import Boundaries, Penalized, Settings, Stop, Trial, run_trial

_CHECKS_A_DECADE = 12


@dataclass(frozen=True)
class Data:
    iterations: list[int]
    penalties: list[float]
    trials: list[Trial]
    picture: Boundaries


def run(settings: Settings, potentials: Mapping[str, Potential], seeds: Sequence[int]) -> Findings[Data]:
    iterations = log_spaced(settings.iterations, 1 + math.ceil(_CHECKS_A_DECADE * math.log10(settings.iterations)))
    penalties = sorted(set(settings.penalties))
    trials, pictures = zip(*(run_trial(settings, iterations, penalties, seed) for seed in seeds), strict=True)
    data = Data(iterations, penalties, list(trials), pictures[0])
    return Findings(_runs(settings, data), _claims(data.trials), data)


def _runs(settings: Settings, data: Data) -> list[Run]:
    def means(models: Sequence[Stop | Penalized]) -> dict[str, float]:
        return {key: float(np.mean([vars(model)[key] for model in models])) for key in vars(models[0])}

    trials, keys = data.trials, ("residual", "training_error", "validation_error", "test_error")
    curve = curve_of(data.iterations, **{key: np.mean([vars(trial)[key] for trial in trials], axis=0) for key in keys})
    last, stopped, tuned = map(means, zip(*((trial.last, trial.stopped, trial.tuned) for trial in trials), strict=True))
    if all(trial.penalties_solved for trial in trials):
        tuning = FINISHED, "λ was chosen on validation data"
    else:
        tuning = STOPPED_SHORT, "liblinear did not converge for every λ"
    return [
        Run("last iterate", {"penalty": settings.penalty}, last, FINISHED, f"{settings.iterations:,} steps", curve),
        Run("stopping rule", {"patience": settings.patience}, stopped, FINISHED, "stopped on validation data"),
        Run("explicit penalty", {"penalties": settings.penalties}, tuned, *tuning),
    ]


def _claims(trials: list[Trial]) -> list[Claim]:
    final = np.array([trial.objective for trial in trials])
    optimum = np.array([trial.reference_objective for trial in trials])
    bounds = np.array([trial.lower_bound for trial in trials])
    lead = paired_gap([100 * t.last.test_error for t in trials], [100 * t.stopped.test_error for t in trials])
    residual = np.median([trial.residual[-1] for trial in trials])

    agrees = "The SVM's last objective agrees with liblinear's (relative difference)"
    ascends = "Projected gradient with step 1/β never lowers the SVM's dual value (relative fall)"
    bounded = "No dual value of the SVM exceeds liblinear's objective (relative excess)"
    better = "An SVM that is stopped early generalizes better than one that is solved to high accuracy"
    falls = "The SVM's scaled residual falls to 3.4e-7 in a million iterations"
    untested = f"The slides give neither their data nor their solver. With ours, the median ends at {residual:.1e}."
    return [
        Claim(agrees, np.abs(final / optimum - 1).max(), 0.01, kind=Kind.CODE),
        Claim(ascends, np.max(1 - bounds[:, 1:] / bounds[:, :-1], initial=0), 1e-9, kind=Kind.CODE),
        Claim(bounded, np.max(bounds / optimum[:, None] - 1, initial=0), 1e-9, kind=Kind.CODE),
        lead_claim(better, {"points of test error": lead}, Kind.EMPIRICAL, GISELSSON),
        Claim(falls, kind=Kind.EMPIRICAL, source=GISELSSON, evidence=untested),
    ]
