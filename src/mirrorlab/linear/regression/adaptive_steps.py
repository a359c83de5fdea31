"""Mirror descent that finds its own steps, by whitening the rows and a line search.

Every step adds a combination of the rows to z, so the limit is that of the textbook iteration. With Q the basis
of the rows and z = z₀ + Qᵀu, the steps lower the dual objective ψ*(z) − target·u, whose gradient in u is minus the
whitened residual.
"""

import math
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from mirrorlab.linear._numerics.arrays import Vector, dot, norm
from mirrorlab.linear._numerics.gram import Solver
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.maps import ROUNDING
from mirrorlab.linear._numerics.steps import Iterate, Step, epoch
from mirrorlab.linear.regression.system import System

# The run gives up after this many steps without progress.
_PATIENCE = 60
# A step that leaves more than this share of the residual calls for a new whitening, and an epoch for full steps.
_SLOW_STEP, _SLOW_EPOCH = 0.3, 0.8
# Along a gradual path, a step aims to change w by this share.
_STRIDE = 0.1


def adaptive_steps(system: System, batch_size: int, seed: int, gradual: bool) -> Iterator[Step]:
    """The steps for all of the system's outputs. One that has finished waits for the others."""
    runs = [_AdaptiveDescent(part, batch_size, seed, gradual) for part in system.outputs()]
    latest = [run.best for run in runs]
    for steps in zip_longest(*runs):
        latest = [step.point if step else last for step, last in zip(steps, latest, strict=True)]
        _, samples, rate = next(filter(None, steps))
        yield Step(system.join(latest), samples, rate)


class _AdaptiveDescent:
    """Two things add a penalty Σ ridgeᵢ·vᵢ²/2 on a step's multipliers v = whitenerᵀ·Δu.

    One is a regularization's slacks. The other is a gradual run, whose steps are implicit gradient steps on the loss,
    at a rate that keeps growing.
    """

    def __init__(self, system: System, batch_size: int, seed: int, gradual: bool) -> None:
        self.system, self.maps, self.rows = system, system.maps, system.rows
        self.batch_size, self.seed, self.gradual = batch_size, seed, gradual
        self.all_rows, self.misfit = np.arange(len(system.y)), system.misfit()
        self.w, self.z, self.slack = system.w0, system.z0, np.zeros_like(system.y)
        self.ridge = None if system.regularization is None else np.full(len(system.y), 1 / system.regularization)
        self.residual = system.residual(self.w)
        self.best, self.least = self._point(), system.gap(self.residual, self.w)
        self.precondition: Solver | None = None
        self.slopes: Vector | None = None
        self.predicted: Vector | None = None

    def __iter__(self) -> Iterator[Step]:
        system = self.system
        if self.batch_size < len(self.all_rows) and self.ridge is None and system.consistent:
            yield from self._kaczmarz_epochs()
        idle, rate, slow = 0, 0.0, self.ridge is not None
        # Very small columns magnify the residual in w. With those, go past `tol` until three steps make no progress.
        shares = system.rounding(100.0)
        strict = system.tolerance * shares.min(initial=1, where=shares > 0)
        while self.least > strict and idle < (_PATIENCE if self.least > system.tolerance else 3):
            before, least, start = norm(self.residual), self.least, self.w
            if self.gradual:
                rate = rate or self._first_rate()
                self.ridge = (inertia := self._inverse_weights() / rate) + 1 / (system.regularization or math.inf)
            if slow or self.gradual:
                self._whiten()
            length, multipliers = self._full_step()
            yield Step(self._point(), self.all_rows, length)
            slow = not norm(self.residual) <= _SLOW_STEP * before
            idle = 0 if self.least < 0.99 * least else idle + 1
            if self.gradual:
                if 2 * norm(self.rows.whitener @ (multipliers.T * inertia).T) > norm(self.residual):
                    idle = 0  # it was the low rate that held the step back
                change = norm(self.w - start) / (norm(self.w) or 1.0)
                rate *= min(max(_STRIDE / change, 1.5), 4.0) if change > 1e-3 else 10.0
        if self.best.w is not self.w:
            yield Step(self.best, self.all_rows, 0.0)

    def _kaczmarz_epochs(self) -> Iterator[Step]:
        """Each batch steps along its own gradient, for as long as each epoch makes good progress."""
        system, random, before, length = self.system, np.random.default_rng(self.seed), math.inf, 0.0
        while self.least > system.tolerance and norm(self.residual) < _SLOW_EPOCH * before:
            before = norm(self.residual)
            for chosen in (batches := epoch(len(self.all_rows), self.batch_size, random)):
                rows = system.X[chosen]
                pull = system.loss.slope(errors := system.y[chosen] - rows @ self.w)
                length = self._advance(rows.T @ pull, pull, errors, length)
                if chosen is batches[-1]:
                    self._measure()
                yield Step(self._point(), chosen, length)

    def _full_step(self) -> tuple[float, Vector]:
        """Its length, and its multipliers."""
        residual, system = self.residual, self.system
        direction = residual if self.precondition is None else self.precondition(residual)
        move = self.rows.basis.T @ direction
        # Where a whole step would land if the mirror map were straight.
        self.predicted = None if self.slopes is None or self.precondition is None else self.w + self.slopes * move
        multipliers, stiffness = np.zeros(()), 0.0
        if self.ridge is not None:
            multipliers = self.rows.whitener.T @ direction
            stiffness = dot(multipliers.T / norm(direction), multipliers.T * self.ridge)
        length = self._advance(move, direction, residual, self.precondition is not None, stiffness)
        if system.regularization:
            self.slack = self.slack + length / system.regularization * multipliers
        rounding, negligible = self._rounding(), 0.1 * system.tolerance * norm(self.w)
        if self.predicted is not None and self.slopes is not None and self.slopes.max() * rounding > negligible:
            self.z = self.maps.snap(self.z, self.predicted, system.rounding(rounding))
            self.w = self.maps.inverse(self.z)
        self._measure()
        return length, length * multipliers

    def _advance(self, move: Vector, direction: Vector, residual: Vector, guess: float, stiffness: float = 0) -> float:
        """Go along `move`, the rows combined by `direction`, until the objective stops falling."""
        w, z, size = self.w, self.z, norm(direction)
        if not (size and (fall := dot(direction / size, residual)) > 0):
            return 0.0
        along = move / size

        def progress(length: float) -> tuple[float, tuple[Vector, Vector]]:
            moved = self.maps.inverse(dual := z + length * move)
            return float((dot(along, moved - w) + length * stiffness) / fall), (moved, dual)

        if not (distance := norm(move)):
            return float(fall / stiffness) if stiffness else 0.0
        guess = float(guess) or norm(self.maps.mirror(w + fall / norm(along) * (move / distance)) - z) / distance
        length, (self.w, self.z) = search(progress, guess, far=4 * norm(z) / distance) or (0.0, (w, z))
        return length

    def _measure(self) -> None:
        self.residual = self.system.residual(self.w, self.slack if self.system.regularization else None)
        if (gap := self.system.gap(self.residual, self.w)) < self.least:
            self.best, self.least = self._point(), gap

    def _whiten(self) -> None:
        """Whiten the rows in the geometry that ψ has between here and the weights last aimed at."""
        if self.maps.psi.euclidean:
            curvature, damping = self.maps.tangent(self.z), 0.0
        else:
            predicted = self.w + self.rows.shortest(self.residual) if self.predicted is None else self.predicted
            distance = norm(self.z - self.system.z0) or norm(self.maps.mirror(predicted) - self.z)
            curvature = self.maps.secant(self.w, self.z, predicted, self._rounding() or ROUNDING * distance)
            # This keeps the step bounded in directions where no weight responds yet.
            self.slopes, damping = curvature.slopes, 0.01 * norm(self.residual) / distance if distance > 0 else 0.0
        self.precondition = self.rows.newton_solver(curvature, damping, self.ridge)

    def _inverse_weights(self) -> Vector:
        """1 over how much each sample counts in the loss. As a ridge, it undoes the whitening."""
        system = self.system
        weights = system.loss.weight(system.y - system.X @ self.w).reshape(len(system.y), -1).mean(axis=1)
        return 1 / np.fmax(weights / weights.max(), 1e-6)

    def _first_rate(self) -> float:
        """A rate at which a plain gradient step changes the fit only a little."""
        direction, before = self.rows.loadings.T @ (self.rows.loadings @ self.residual), (self.w, self.z)
        rate = self._advance(self.rows.basis.T @ direction, direction, _STRIDE / 2 * self.residual, 0.0)
        self.predicted, (self.w, self.z) = self.w, before
        return rate or 1.0

    def _rounding(self) -> float:
        return ROUNDING * float(np.abs(self.z - self.system.z0).max())

    def _point(self) -> Iterate:
        return Iterate(self.w, self.z, self.misfit + self.slack if self.system.regularization else None)
