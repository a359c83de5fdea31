"""The logistic and exponential losses, in a form that does not vanish as the margins grow."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Vector

# Beyond this margin the two losses are equal in float64.
_FAR = 40.0


def _log_sum(logs: Vector) -> float:
    top = logs.max()
    return float(top + np.log(np.exp(logs - top).sum()))


class Evaluation(NamedTuple):
    value: float
    """f."""
    total: float
    """L."""
    intercept: float
    margins: Vector
    shares: Vector
    """Minus the slope of `value` in each margin."""


class NormalizedLoss:
    """f = −ℓ⁻¹(L) for L = Σ ℓ(marginᵢ), at the best intercept: a smooth, convex stand-in for minus the least margin.

    Its gradient is the normalized one: ∇L / L for the exponential loss, and ∇L / (1 − e⁻ᴸ) for the logistic.
    """

    def __init__(self, y: Vector, loss: str, intercept: bool) -> None:
        require(loss in ("logistic", "exponential"), "loss", loss, "logistic or exponential")
        self.y, self.logistic, self.intercept = y, loss == "logistic", intercept
        self._classes = np.flatnonzero(y > 0), np.flatnonzero(y < 0)

    def at(self, scores: Vector) -> Evaluation:
        b = self._best_intercept(scores) if self.intercept else 0.0
        margins = self.y * (scores + b)
        if not self.logistic or margins.min() > _FAR:
            value = _log_sum(-margins)
            return Evaluation(value, float(np.exp(value)), b, margins, np.exp(-margins - value))
        loss = float(np.logaddexp(0, -margins).sum())
        scale = -np.expm1(-loss)
        return Evaluation(float(loss + np.log(scale)), loss, b, margins, special.expit(-margins) / scale)

    def curvature(self, at: Evaluation) -> tuple[Vector, float]:
        """The W and c with which the Hessian of f in the scores is diag(W) − c·∇f ∇fᵀ, before the intercept."""
        if not self.logistic:
            return at.shares, 1.0
        return at.shares * special.expit(at.margins), float(np.exp(-at.total))

    def _best_intercept(self, scores: Vector) -> float:
        """The one at which the two classes pull equally."""
        positive, negative = (scores[members] for members in self._classes)
        b = (_log_sum(-positive) - _log_sum(negative)) / 2
        if not self.logistic or not np.isfinite(b):
            return b

        def imbalance(b: float) -> float:
            return _log_sum(special.log_expit(-positive - b)) - _log_sum(special.log_expit(negative + b))

        if abs(first := imbalance(b)) < 1e-12:
            return b
        width = first
        while imbalance(b + width) * first > 0:
            width *= 4
        return optimize.brentq(imbalance, b, b + width, xtol=1e-12, disp=False)
