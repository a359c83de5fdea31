"""Xᵀ(Xw − y) for a stack of weights, one row for each run, by whichever way reads the least memory."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg import blas

from mirrorlab.linear._numerics.arrays import Indices, Vector, pieces
from mirrorlab.linear.problems import Problem

Gradients = Callable[[Vector, Vector], object]
"""Reads its first argument, the weights, and writes into its second."""

# From this many runs on one X, a matrix product beats a matrix-vector product for each.
SHARED = 3
# BLAS copies a large matrix before it multiplies, which costs more than a product with few columns does.
_TILE = 8
_DRAWS = 1024


def full_gradients(X: Vector, targets: Vector, iterations: int) -> Gradients:
    """Over all rows of X. `targets` has a row for each run."""
    samples, weights = X.shape
    if 2 * samples < weights or 8 * iterations < weights:
        return _through_rows(X, targets)
    # XᵀX is at most twice the size of X here, and is read once, or half of it.
    gram, offset = np.zeros((weights + -weights % _TILE, weights)), targets @ X
    np.matmul(X.T, X, out=gram[:weights])
    if len(targets) == 1:
        symmetric = gram[:weights].T
        return lambda w, out: np.subtract(blas.dsymv(1.0, symmetric, w[0]), offset, out)
    tiles = gram.reshape(-1, _TILE, weights)
    return lambda w, out: np.subtract((tiles @ w.T).reshape(-1, len(w))[:weights].T, offset, out)


def _through_rows(X: Vector, targets: Vector) -> Gradients:
    # A piece that has just given its residuals is still in the cache.
    (head, wanted), *others = [(X[piece], targets[:, piece]) for piece in pieces(len(X), 2 * X.shape[1])]
    head = np.ascontiguousarray(head)  # for `dot`, which is quicker to call than @
    columns = head.T

    def gradients(w: Vector, out: Vector) -> None:
        (w.dot(columns) - wanted).dot(head, out)
        for rows, rest in others:
            out += (w @ rows.T - rest) @ rows

    return gradients


def sampled_gradients(problems: Sequence[Problem], batch_size: int, seeds: Sequence[int]) -> Gradients:
    """Over a random batch for each run, a new one at each call."""
    matrices = {id(problem.X): problem.X for problem in problems}
    pool = np.concatenate(list(matrices.values())) if len(matrices) > 1 else problems[0].X
    firsts = dict(zip(matrices, np.cumsum([0, *map(len, matrices.values())]), strict=False))

    def draws() -> Iterator[tuple[Indices, Vector]]:
        streams = [_batches(len(problem.y), batch_size, seed) for problem, seed in zip(problems, seeds, strict=True)]
        while True:
            runs = [(problem, next(stream)) for problem, stream in zip(problems, streams, strict=True)]
            places = np.stack([chosen + firsts[id(problem.X)] for problem, chosen in runs], axis=1)
            yield from zip(places, np.stack([problem.y[chosen] for problem, chosen in runs], axis=1), strict=True)

    drawn = draws()

    def gradients(w: Vector, out: Vector) -> None:
        places, wanted = next(drawn)
        rows = pool.take(places, 0)
        errors = np.vecdot(rows, w[:, None]) - wanted
        if batch_size == 1:
            np.multiply(rows[:, 0], errors, out)
        else:
            np.matmul(errors[:, None], rows, out[:, None])

    return gradients


def _batches(samples: int, batch_size: int, seed: int) -> Iterator[Indices]:
    """Blocks of batches, each batch drawn without repeats."""
    random = np.random.default_rng([seed, samples, batch_size])
    while True:
        if batch_size == 1:
            yield random.integers(samples, size=(_DRAWS, 1))
        else:
            yield np.array([random.choice(samples, batch_size, replace=False) for _ in range(_DRAWS // batch_size + 1)])
