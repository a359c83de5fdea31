"""The scaled gradient method, x ← x − γH⁻¹Aᵀ(Ax − b), which is mirror descent with a quadratic potential.

Its steps are not taken one by one, as an ill-conditioned system needs billions. With H = LLᵀ, the iteration
splits along the singular vectors of AL⁻ᵀ, and a step multiplies the error along one of them by 1 − γs². So the
k-th iterate costs the same for every k. `solve(A, b, Quadratic(H), lr=γ)` takes the same steps one at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg

from mirrorlab.errors import require
from mirrorlab.linear._numerics.arrays import Array, Vector, as_float64, norm, numerics, same_kind
from mirrorlab.linear._numerics.steps import BLOW_UP
from mirrorlab.linear.results import CONVERGED
from mirrorlab.outcome import DIVERGED, STOPPED_SHORT
from mirrorlab.potentials import Quadratic

_MOST_STEPS = 2**120  # enough for any system whose singular values float64 can tell from zero


@dataclass
class Descent:
    """Where the scaled gradient method ended."""

    w: Array
    status: str
    reason: str
    distance: float
    """From the closed form, relative to its size. It includes an estimate of the rounding error."""
    iterations: int
    step: float
    beta: float

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED


class ScaledSystem:
    """Ax = b, a start and H, factored once. `beta` is the largest eigenvalue of H⁻¹AᵀA."""

    def __init__(self, A: Array, b: Array, H: Array | Quadratic, x0: Array | None = None) -> None:
        self.A, self.b = as_float64(A, "A", 2), as_float64(b, "b", 1)
        rows, columns = self.A.shape
        self.x0 = np.zeros(columns) if x0 is None else as_float64(x0, "x0", 1)
        require(len(self.b) == rows, "the length of b", len(self.b), f"{rows}, the number of rows of A")
        require(len(self.x0) == columns, "the length of x0", len(self.x0), f"{columns}, the number of columns of A")
        with numerics(self.A.size):
            psi, ones = H if isinstance(H, Quadratic) else Quadratic(H), torch.ones(columns, dtype=torch.float64)
            psi.check(ones)
            self._H = (psi.mirror(ones) if psi.H is None else psi.H).numpy()
            self._root = np.sqrt(self._H) if psi.factor is None else psi.factor.numpy()
            right, values, left = linalg.svd(self._divide(self.A).T, full_matrices=False)
            self.beta = float(values[0] ** 2)
            require(0 < self.beta < math.inf, "β, the largest eigenvalue of H⁻¹AᵀA,", self.beta, "finite and above 0")
            rank = int(np.sum(values > max(rows, columns) * np.finfo(float).eps * values[0]))
            self._left, self._values, self._right = left[:rank], values[:rank], right.T[:rank]
            # The limit is x₀ + Σ journeyᵢ·vᵢ·L⁻¹, over the right singular vectors vᵢ.
            self._journey = self._left @ (self.b - self.A @ self.x0) / self._values

    def _divide(self, rows: Vector, transposed: bool = False) -> Vector:
        """L⁻¹, or L⁻ᵀ, times each row."""
        if self._root.ndim == 1:
            return rows / self._root
        return linalg.solve_triangular(self._root, rows.T, lower=True, trans=int(transposed), check_finite=False).T

    def _remaining(self, step: float, counts: Sequence[int]) -> Vector:
        """(1 − γs²)ᵏ, with a row for each count k."""
        decays = step * np.square(self._values)
        # A step of 2/β oscillates for ever. Rounding must not turn that into slow convergence.
        decays[np.abs(decays - 2) < 1e-13] = 2
        logs = np.log1p(np.maximum(np.where(decays < 1, -decays, decays - 2), -1 + 1e-16))
        signs = np.where(np.outer([count % 2 for count in counts], decays > 1), -1, 1)
        return signs * np.exp(np.outer(np.array(counts, float), logs))

    def iterates(self, step: float, counts: Sequence[int]) -> Vector:
        """A row for each of these numbers of steps."""
        with numerics(self.A.size):
            return self.x0 + self._divide((1 - self._remaining(step, counts)) * self._journey @ self._right, True)

    def steps_needed(self, step: float, most: int, tol: float) -> tuple[int, bool]:
        """The first of 0, 1, 2, 4, …, `most` that is within `tol` of the limit or has blown up, and whether it has."""
        counts = [0, *(2**power for power in range((most - 1).bit_length())), most]
        # Row 0 is the whole way from the start to the limit.
        errors = self._divide(self._remaining(step, counts) * self._journey @ self._right, True)
        sizes = np.linalg.norm(errors, axis=1)
        blown = ~(sizes <= BLOW_UP * sizes[0]) & (step * self.beta > 2)
        ends = blown | (sizes <= tol * self.size(self.x0 + errors[0]))
        index = int(ends.argmax()) if ends.any() else -1
        return counts[index], bool(blown[index])

    def size(self, x: Vector) -> float:
        """What errors are relative to. A limit of zero is measured against the start."""
        return (norm(x) if self.b.any() else norm(self.x0)) or 1.0

    def distance(self, x: Vector) -> float:
        """The relative size of a Newton step from x on Ax = b and H(x − x₀) = Aᵀν.

        Its residuals use A and H themselves, so it also shows the rounding in their factors.
        """
        moved = x - self.x0
        pull = self._H * moved if self._H.ndim == 1 else self._H @ moved
        stray = self._divide(pull - (self._right @ self._divide(pull) / self._values) @ self._left @ self.A)
        along = self._left @ (self.b - self.A @ x) / self._values + self._right @ stray
        return norm(self._divide(along @ self._right - stray, True)) / self.size(x)

    def misfit(self, x: Vector) -> float:
        """The largest residual, each relative to the size of its own equation."""
        sizes = np.linalg.norm(self.A, axis=1) * self.size(x) + np.abs(self.b)
        return float(np.max(np.abs(self.b - self.A @ x) / np.where(sizes > 0, sizes, 1)))


def scaled_gradient(
    A: Array,
    b: Array,
    H: Array | Quadratic,
    x0: Array | None = None,
    step: float | None = None,
    *,
    max_iter: int | None = None,
    tol: float = 1e-8,
) -> Descent:
    """Iterate x ← x − γH⁻¹Aᵀ(Ax − b). For 0 < γ < 2/β the limit is x₀ + H⁻¹Aᵀ(AH⁻¹Aᵀ)⁻¹(b − Ax₀).

    That is the solution nearest x₀ in the H-norm. β is the largest eigenvalue of H⁻¹AᵀA.

    Args:
        A, b: a consistent system. NumPy arrays or tensors, and the result is of A's kind.
        H: a symmetric positive definite matrix or its diagonal. A `Quadratic` shares its factor between calls.
        x0: the start. None is zero.
        step: γ. None is 1/β.
        max_iter: the most steps. Their number does not affect the time taken.
        tol: a run has converged if it is within this relative distance of the closed form.

    >>> scaled_gradient([[1.0, 1.0]], [5.0], [1.0, 4.0]).w.round(6)
    array([4., 1.])

    P. Giselsson, lecture slides "Implicit regularization".
    """
    require(step is None or 0 < step < math.inf, "step", step, "finite and above 0, or None")
    require(max_iter is None or (max_iter >= 1 and max_iter % 1 == 0), "max_iter", max_iter, "a count, or None")
    require(0 <= tol < 1, "tol", tol, "at least 0 and below 1")
    system = ScaledSystem(A, b, H, x0)
    step, most = step or 1 / system.beta, min(int(max_iter or _MOST_STEPS), _MOST_STEPS)
    with numerics(system.A.size):
        # Aiming well inside the tolerance leaves the rest of it to rounding.
        count, blown = system.steps_needed(step, most, tol / 1000)
        [x] = system.iterates(step, [count])
        distance, misfit = system.distance(x), system.misfit(x)

    # The distance is an estimate, which rounding can make a few times too small.
    if max(distance, misfit) <= tol / 4:
        status, reason = CONVERGED, f"reached the closed form in {count:,} iterations"
    else:
        status = DIVERGED if blown else STOPPED_SHORT
        if step * system.beta >= 2 - 1e-13:
            reason = f"the step {step:.6g} is not below 2/β = {2 / system.beta:.6g}"
        elif count == max_iter:
            reason = f"max_iter = {max_iter} was reached"
        elif count == most and step * system.beta < 1e-6:
            reason = f"the step {step:.6g} is too far below 1/β = {1 / system.beta:.6g}"
        elif misfit > max(distance, tol / 4):
            reason = "no x fits, or the equations are too nearly dependent for float64"
        else:
            reason = f"A and H are too ill-conditioned to confirm {tol:g} in float64"
    reason += f" (distance {distance:.1e}, residual {misfit:.1e})"
    return Descent(same_kind(x, A), status, reason, distance, count, step, system.beta)
