"""Xᵀ(Xw − y) for a stack of weights, one row for each run, by whichever way reads the least memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mirrorlab.linear._numerics.arrays import Vector, pieces
from mirrorlab.linear._numerics.path import Indices
from mirrorlab.linear._numerics.symmetric import symmetric_product
from mirrorlab.linear.problems import Problem

Gradients = Callable[[], object]
"""Reads `w` and writes `out`. Both are bound beforehand, as slicing costs as much as a small product."""

# From this many runs on one X, a matrix product beats a matrix-vector product for each.
SHARED = 3
# BLAS copies a large matrix before it multiplies, which costs more than a product with few columns does.
_TILE = 8
_DRAWS = 1024


def full_gradients(X: Vector, targets: Vector, iterations: int, w: Vector, out: Vector) -> Gradients:
    """Over all rows of X. `targets` has a row for each run."""
    samples, weights = X.shape
    if 2 * samples < weights or 8 * iterations < weights:
        return _through_rows(X, targets, w, out)
    # XᵀX is at most twice the size of X here, and is read once, or half of it.
    gram, offset = np.zeros((weights + -weights % _TILE, weights)), targets @ X
    np.matmul(X.T, X, out=gram[:weights])
    if len(w) == 1:
        multiply = symmetric_product(gram[:weights], w[0], products := out[0])
        offset, out = offset[0], products
    else:
        columns = np.empty((len(gram) // _TILE, _TILE, len(w)))
        multiply = partial(np.matmul, gram.reshape(-1, _TILE, weights), w.T, columns)
        products = columns.reshape(-1, len(w))[:weights].T

    def through_gram() -> None:
        multiply()
        np.subtract(products, offset, out)

    return through_gram


def _through_rows(X: Vector, targets: Vector, w: Vector, out: Vector) -> Gradients:
    # A piece that has just given its residuals is still in the cache.
    (head, wanted), *others = [(X[piece], targets[:, piece]) for piece in pieces(len(X), 2 * X.shape[1])]
    head = np.ascontiguousarray(head)  # for `dot`, which is quicker to call than @
    columns = head.T

    def through_rows() -> None:
        (w.dot(columns) - wanted).dot(head, out)
        for rows, rest in others:
            np.add(out, (w @ rows.T - rest) @ rows, out)

    return through_rows


def sampled_gradients(
    problems: Sequence[Problem], batch_size: int, seeds: Sequence[int], w: Vector, out: Vector, factors: Vector
) -> Gradients:
    """Over a random batch for each run, a new one at each call.

    One sample's gradient is its row times its error. The error goes into `factors`, which saves a pass over `out`.
    """
    matrices = {id(problem.X): problem.X for problem in problems}
    pool = np.concatenate(list(matrices.values())) if len(matrices) > 1 else problems[0].X
    firsts = dict(zip(matrices, np.cumsum([0, *map(len, matrices.values())]), strict=False))
    rows = out[:, None] if batch_size == 1 else np.empty((len(problems), batch_size, pool.shape[1]))

    def draws() -> Iterator[tuple[Indices, Vector]]:
        streams = [_batches(len(problem.y), batch_size, seed) for problem, seed in zip(problems, seeds, strict=True)]
        while True:
            runs = [(problem, next(stream)) for problem, stream in zip(problems, streams, strict=True)]
            places = np.stack([chosen + firsts[id(problem.X)] for problem, chosen in runs], axis=1)
            yield from zip(places, np.stack([problem.y[chosen] for problem, chosen in runs], axis=1), strict=True)

    drawn, columns = draws(), w[:, None]

    def on_batches() -> None:
        places, wanted = next(drawn)
        pool.take(places, 0, rows, "clip")  # the mode that needs no buffer
        errors = np.vecdot(rows, columns) - wanted
        if batch_size == 1:
            np.multiply(factors, errors, factors)
        else:
            np.matmul(errors[:, None], rows, out[:, None])

    return on_batches


def _batches(samples: int, batch_size: int, seed: int) -> Iterator[Indices]:
    """Blocks of batches, each batch drawn without repeats."""
    random = np.random.default_rng([seed, samples, batch_size])
    while True:
        if batch_size == 1:
            yield random.integers(samples, size=(_DRAWS, 1))
        else:
            yield np.array([random.choice(samples, batch_size, replace=False) for _ in range(_DRAWS // batch_size + 1)])
