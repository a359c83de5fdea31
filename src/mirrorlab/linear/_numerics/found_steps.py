"""Mirror descent that finds its own steps, by whitening the rows, momentum and a line search.

Every step adds a combination of the rows to z, so the limit is that of the textbook iteration. With Q the basis
of the rows and z = z₀ + Qᵀu, the steps lower the dual objective ψ*(z) − target·u, whose gradient in u is minus the
whitened residual.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from mirrorlab.linear._numerics.arrays import Vector, norm
from mirrorlab.linear._numerics.given_steps import epoch
from mirrorlab.linear._numerics.line_search import search
from mirrorlab.linear._numerics.losses import SQUARED
from mirrorlab.linear._numerics.path import Indices, Step, Steps
from mirrorlab.linear._numerics.rowspace import cholesky, curved_gram, divide, weighted_gram
from mirrorlab.linear._numerics.system import System

# The run gives up after this many rounds without progress.
_PATIENCE = 60
# After a round that leaves more than this share of the residual, the rows are whitened afresh.
_SLOW_ROUND, _SLOW_EPOCH = 0.3, 0.8
# Changes of z below this share of the way that it has come are rounding error.
_ROUNDING = 1e-13
# Along a gradual path, a step aims to change w by this share.
_STRIDE = 0.1


def _component(vector: Vector, direction: Vector) -> float:
    return float(direction / norm(direction) @ vector)


class FoundSteps:
    """A round is one pass over the rows, in one step or in batches.

    A gradual round is an implicit gradient step on the loss, at a rate (its horizon) that keeps growing. That
    adds a brake, u·brake·u / 2 for the round's change of u, to the objective.
    """

    def __init__(self, system: System, batch_size: int, seed: int, gradual: bool) -> None:
        self.system, self.maps, self.Q = system, system.maps, system.rows.basis
        self.batch_size, self.random, self.gradual = batch_size, np.random.default_rng(seed), gradual
        self.everyone, self.misfit = np.arange(len(system.y)), system.misfit()
        self.w, self.z, self.u = system.w0, system.z0, np.zeros(len(self.Q))
        whitener, weight = system.rows.whitener, system.regularization
        # The slacks add u·softness·u / 2 to the objective.
        self.softness = None if weight is None else whitener @ whitener.T / weight
        self.residual = system.residual(self.w)
        self.best, self.least = self._step(self.everyone, 0.0), self._gap()
        self.brake: Vector | None = None
        self.factor: Vector | None = None
        self.slopes: Vector | None = None
        self.aim: Vector | None = None
        self.momentum: tuple[Vector, Vector, Vector] | None = None

    def __iter__(self) -> Steps:
        in_batches = self.batch_size < len(self.everyone)
        if in_batches and self.softness is None and self.system.consistent:
            yield from self._epochs_of_samples()
        idle, horizon, slow = 0, 0.0, self.softness is not None
        while self.least > self.system.tolerance and idle < _PATIENCE:
            before, least, start, first = norm(self.residual), self.least, self.w, self.u
            if self.gradual:
                horizon = horizon or self._first_horizon()
                self.brake = self._inertia() / horizon
            if slow or self.gradual:
                self._whiten()
            yield from self._epoch_of_whitened_rows() if in_batches else self._full_step()
            slow = not norm(self.residual) <= _SLOW_ROUND * before
            idle = 0 if self.least < 0.99 * least else idle + 1
            if self.brake is not None:
                if 2 * norm(self.brake @ (self.u - first)) > norm(self.residual):
                    idle = 0  # it was the brake that held the round back
                change = norm(self.w - start) / (norm(self.w) or 1.0)
                horizon *= min(max(_STRIDE / change, 1.5), 4.0) if change > 1e-3 else 10.0
        if not self._gap() <= self.least:
            yield self.best
        return "the steps stopped making progress"

    def _full_step(self) -> Iterator[Step]:
        residual = self.residual
        direction = whitened = residual if self.factor is None else divide(self.factor, residual)
        if self.momentum is not None:  # as in the conjugate gradients of Polak and Ribière
            last_direction, last_whitened, last_residual = self.momentum
            share = residual @ (whitened - last_whitened) / (last_residual @ last_whitened)
            if 0 < share < 1 and (whitened + share * last_direction) @ residual > 0:
                direction = whitened + share * last_direction
        self.momentum, move = (direction, whitened, residual), direction @ self.Q
        self._take_aim(move)
        rate = self._advance(direction, move, _component(residual, direction), self.factor is not None)
        self._settle()
        yield self._step(self.everyone, rate)

    def _epochs_of_samples(self) -> Iterator[Step]:
        """Bregman–Kaczmarz on the samples as they are, for as long as each epoch makes good progress."""
        system, before = self.system, math.inf
        while self.least > system.tolerance and norm(self.residual) < _SLOW_EPOCH * before:
            before = norm(self.residual)
            yield from self._epoch(system.rows.loadings, system.X, system.loss.slope)

    def _epoch_of_whitened_rows(self) -> Iterator[Step]:
        mixes = np.eye(len(self.Q)) if self.factor is None else lapack.dtrtri(self.factor, lower=True)[0]
        rows = self.Q if self.factor is None else mixes @ self.Q
        self._take_aim(mixes @ self.residual @ rows)
        return self._epoch(mixes, rows, SQUARED.slope)

    def _epoch(self, mixes: Vector, rows: Vector, slope: Callable[[Vector], Vector]) -> Iterator[Step]:
        """One pass over `rows` = mixes·Q, each batch stepping along its own gradient."""
        targets, first, rate = mixes @ self.system.target, self.u, 0.0
        for chosen in (batches := epoch(len(rows), self.batch_size, self.random)):
            batch, mix = rows[chosen], mixes[chosen]
            errors = targets[chosen] - batch @ self.w
            if self.softness is not None:
                errors -= mix @ (self.softness @ self.u)
            if self.brake is not None:
                errors -= mix @ (self.brake @ (self.u - first))
            pull = slope(errors)
            direction = pull @ mix
            rate = self._advance(direction, pull @ batch, float(pull / norm(direction) @ errors), rate)
            if chosen is batches[-1]:
                self._settle()
            yield self._step(chosen, rate)

    def _advance(self, direction: Vector, move: Vector, fall: float, guess: float) -> float:
        """Go along `move` = Qᵀ·direction until the objective, which falls at this slope, stops falling."""
        if not fall > 0:
            return 0.0
        w, z, size = self.w, self.z, norm(direction)
        unit, along = direction / size, move / size
        stiffness = sum(unit @ matrix @ direction for matrix in (self.softness, self.brake) if matrix is not None)

        def progress(rate: float) -> tuple[float, tuple[Vector, Vector]]:
            moved = self.maps.inverse(dual := z + rate * move)
            return float((along @ (moved - w) + rate * stiffness) / fall), (moved, dual)

        guess = float(guess) or norm(self.maps.mirror(w + fall * along) - z) / size
        found = search(progress, guess, far=4 * norm(z) / size)
        if found is None:
            return 0.0
        rate, (self.w, self.z) = found
        self.u = self.u + rate * direction
        return rate

    def _take_aim(self, move: Vector) -> None:
        """Note the weights at which a whole step would land if the mirror map were straight."""
        self.aim = None if self.slopes is None or self.factor is None else self.w + self.slopes * move

    def _settle(self) -> None:
        """End a round. Where rounding error in z spans many w (near 0 for a large q), take the one aimed at."""
        if self.aim is not None and self.slopes is not None:
            blur = self._blur()
            if self.slopes.max() * blur > 0.1 * self.system.tolerance * norm(self.w):
                aimed = self.maps.mirror(self.aim)
                self.z = np.where(np.abs(aimed - self.z) < blur, aimed, self.z)
                self.w = self.maps.inverse(self.z)
        self.residual = self.system.residual(self.w)
        if self.softness is not None:
            self.residual -= self.softness @ self.u
        if (gap := self._gap()) < self.least:
            self.best, self.least = self._step(self.everyone, 0.0), gap

    def _whiten(self) -> None:
        """Whiten the rows in the geometry that ψ has between here and the weights last aimed at."""
        aim = self.w + self.residual @ self.Q if self.aim is None else self.aim
        aimed = self.maps.mirror(aim)
        reach = norm(self.z - self.system.z0) or norm(aimed - self.z)
        # Keeps the step bounded in directions where no weight responds yet.
        floor = 0.01 * norm(self.residual) / reach if reach > 0 else 0.0
        if self.maps.separable:
            # A tangent overshoots wherever the inverse map is steep. The chord to the aim does not.
            chords = (aim - self.w) / (aimed - self.z)
            usable = (chords > 0) & (np.abs(aim - self.w) > 1e-6 * np.abs(self.w))
            ceiling = np.abs(aim).max() / (self._blur() or _ROUNDING * reach)
            self.slopes = np.fmin(np.where(usable, chords, self.maps.slopes(self.z)), ceiling)
            gram = weighted_gram(self.Q, self.slopes)
        else:
            gram = curved_gram(self.Q, self.maps, self.z)
        gram[np.diag_indices_from(gram)] += floor
        self.factor = cholesky(sum((matrix for matrix in (self.softness, self.brake) if matrix is not None), gram))
        self.momentum = None

    def _inertia(self) -> Vector:
        """(AᵀWA)⁻¹ for X = AQ and the loss's weights W, which turns a whitened step into a plain gradient step."""
        weights = self.system.loss.weight(self.system.y - self.system.X @ self.w)
        return weighted_gram(self.system.rows.whitener, 1 / np.fmax(weights / weights.max(), 1e-6))

    def _first_horizon(self) -> float:
        """A rate at which a plain gradient step changes the fit only a little."""
        direction = self.system.rows.loadings @ self.residual @ self.system.rows.loadings
        state, fall = (self.w, self.z, self.u), _component(self.residual, direction)
        rate = self._advance(direction, direction @ self.Q, _STRIDE / 2 * fall, 0.0)
        self.aim, (self.w, self.z, self.u) = self.w, state
        return rate or 1.0

    def _blur(self) -> float:
        return _ROUNDING * float(np.abs(self.z - self.system.z0).max())

    def _gap(self) -> float:
        return self.system.gap(self.residual, self.w)

    def _step(self, samples: Indices, rate: float) -> Step:
        weight = self.system.regularization
        slack = None if weight is None else self.misfit + self.u @ self.system.rows.whitener / weight
        return Step(self.w, self.z, samples, rate, slack)
