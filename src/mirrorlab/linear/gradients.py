"""Xᵀ(Xw − y) for a stack of weights, one row for each run, by whichever way reads the least memory."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg.blas import dsymv

from mirrorlab.linear.arrays import Vector, pieces
from mirrorlab.linear.path import Indices
from mirrorlab.linear.problems import Problem

Gradients = Callable[[Vector, Vector], Vector]
"""Takes the weights and a column of factors, which it applies wherever that costs least."""

# From this many runs on one X, a matrix product beats a matrix-vector product for each.
SHARED = 3
# BLAS copies a large matrix before it multiplies, which costs more than a product with few columns does.
_TILE = 8
_DRAWS = 1024


def full_gradients(X: Vector, targets: Vector, iterations: int) -> Gradients:
    """Over all rows of X. `targets` has a row for each run."""
    samples, weights = X.shape
    if 2 * samples < weights or 8 * iterations < weights:
        # A piece that has just given its residuals is still in the cache.
        first, *others = [(X[piece], targets[:, piece]) for piece in pieces(samples, 2 * weights)]

        def through_rows(w: Vector, factors: Vector) -> Vector:
            total = (w @ first[0].T - first[1]) @ first[0]
            for rows, wanted in others:
                total += (w @ rows.T - wanted) @ rows
            return np.multiply(total, factors, out=total)

        return through_rows

    # XᵀX is at most twice the size of X here, and is read once, or half of it.
    offset = targets @ X
    if len(targets) == 1:
        symmetric = (X.T @ X).T
        return lambda w, factors: factors * dsymv(1.0, symmetric, w[0], -1.0, offset[0], lower=True)
    gram = np.zeros((weights + -weights % _TILE, weights))
    np.matmul(X.T, X, out=gram[:weights])
    tiles = gram.reshape(-1, _TILE, weights)
    return lambda w, factors: factors * ((tiles @ w.T).reshape(-1, len(w))[:weights].T - offset)


def sampled_gradients(problems: Sequence[Problem], batch_size: int, seeds: Sequence[int]) -> Gradients:
    """Over a random batch for each run, a new one at each call."""
    matrices = {id(problem.X): problem.X for problem in problems}
    pool = np.concatenate(list(matrices.values())) if len(matrices) > 1 else problems[0].X
    firsts = dict(zip(matrices, np.cumsum([0, *map(len, matrices.values())]), strict=False))
    rows = np.empty((len(problems), batch_size, pool.shape[1]))

    def draws() -> Iterator[tuple[Indices, Vector]]:
        streams = [_batches(len(problem.y), batch_size, seed) for problem, seed in zip(problems, seeds, strict=True)]
        while True:
            runs = [(problem, next(stream)) for problem, stream in zip(problems, streams, strict=True)]
            places = np.stack([chosen + firsts[id(problem.X)] for problem, chosen in runs], axis=1)
            yield from zip(places, np.stack([problem.y[chosen] for problem, chosen in runs], axis=1), strict=True)

    drawn = draws()

    def on_batches(w: Vector, factors: Vector) -> Vector:
        places, wanted = next(drawn)
        pool.take(places, axis=0, out=rows, mode="clip")  # the mode that needs no buffer
        errors = factors * ((rows @ w[:, :, None])[:, :, 0] - wanted)
        return np.einsum("rb,rbm->rm", errors, rows)

    return on_batches


def _batches(samples: int, batch_size: int, seed: int) -> Iterator[Indices]:
    """Blocks of batches, each batch drawn without repeats."""
    random = np.random.default_rng([seed, samples, batch_size])
    while True:
        if batch_size == 1:
            yield random.integers(samples, size=(_DRAWS, 1))
        else:
            yield np.array([random.choice(samples, batch_size, replace=False) for _ in range(_DRAWS // batch_size + 1)])
