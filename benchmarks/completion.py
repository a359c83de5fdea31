"""`complete` beside CVXPY with SCS, singular value thresholding and soft-impute, in CPU seconds on one thread.

The two iterative peers get every advantage. They are told the true matrix, to stop at the wanted error with no
certificate, and their settings and partial SVD are the fastest of a grid on another matrix of the same kind.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds
from threadpoolctl import threadpool_limits

from benchmarks.timing import show
from mirrorlab.linear import complete

Factors = tuple[np.ndarray, np.ndarray]
"""A and B of the matrix A Bᵀ."""
PartialSVD = Callable[[LinearOperator, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
Method = Callable[[sparse.csr_array], Iterator[Factors]]
SEEDS = (1, 2, 3)  # the peers are tuned on seed 0
SPARE = 3  # singular values computed beyond the last rank


@dataclass
class Problem:
    truth: np.ndarray
    entries: sparse.csr_array

    @classmethod
    def draw(cls, size: int, rank: int, share: float, seed: int, noise: float = 0.0) -> "Problem":
        rng = np.random.default_rng(seed)
        truth = rng.normal(size=(size, rank)) @ rng.normal(size=(rank, size))
        places = np.nonzero(rng.random(truth.shape) < share)
        return cls(truth, sparse.csr_array((truth[places] + noise * rng.normal(size=len(places[0])), places)))

    def error(self, w: np.ndarray) -> float:
        return float(np.linalg.norm(w - self.truth) / np.linalg.norm(self.truth))


def scs(entries: sparse.csr_array, eps: float) -> np.ndarray:
    w, known = cp.Variable(entries.shape), entries.tocoo()
    cp.Problem(cp.Minimize(cp.normNuc(w)), [w[known.coords] == known.data]).solve(solver=cp.SCS, eps=eps)
    return np.asarray(w.value)


def lanczos(matrix: LinearOperator, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """PROPACK, which the authors of both methods use."""
    left, sizes, right = svds(matrix, start.shape[1], solver="propack", tol=1e-2, maxiter=300, random_state=0)
    return left[:, ::-1], sizes[::-1], right[::-1].T


def subspace(matrix: LinearOperator, start: np.ndarray, passes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Subspace iteration from the last step's vectors."""
    for _ in range(passes):
        left = np.linalg.qr(matrix @ start)[0]
        start, sizes, turn = np.linalg.svd(matrix.T @ left, full_matrices=False)
    return left @ turn.T, sizes, start


class Thresholder:
    """Soft thresholding on a partial SVD, whose length follows the rank."""

    def __init__(self, svd: PartialSVD, columns: int) -> None:
        self.svd, self.rng = svd, np.random.default_rng(0)
        self.start = self.rng.normal(size=(columns, SPARE))

    def __call__(self, matrix: LinearOperator, threshold: float) -> Factors:
        left, sizes, right = self.svd(matrix, self.start)
        rank = int((sizes > threshold).sum())
        self.start = np.hstack([right, self.rng.normal(size=(len(right), SPARE))])[:, : rank + SPARE]
        return left[:, :rank] * (sizes[:rank] - threshold), right[:, :rank]


def misfits(entries: sparse.csr_array) -> Callable[[Factors], sparse.csr_array]:
    """At this density, a dense product is the fastest way to a low-rank matrix's known entries."""
    places = np.ravel_multi_index(entries.tocoo().coords, entries.shape)
    return lambda w: sparse.csr_array((entries.data - (w[0] @ w[1].T).take(places), entries.indices, entries.indptr))


def thresholding(entries: sparse.csr_array, svd: PartialSVD, threshold: float, rate: float) -> Iterator[Factors]:
    """Cai, Candès and Shen's method, with their skip over the first steps. They set 5 and 1.2."""
    shrink, misfit = Thresholder(svd, entries.shape[1]), misfits(entries)
    threshold, rate = threshold * len(entries.indptr), rate * math.prod(entries.shape) / entries.nnz
    z = entries * rate * math.ceil(threshold / rate / svds(entries, 1, tol=1e-2, random_state=0)[1][0])
    while True:
        yield (w := shrink(aslinearoperator(z), threshold))
        z.data += rate * misfit(w).data


def soft_impute(entries: sparse.csr_array, svd: PartialSVD, decay: float, rate: float) -> Iterator[Factors]:
    """Mazumder, Hastie and Tibshirani's method, along a falling threshold. Their rate is 1."""
    shrink, misfit = Thresholder(svd, entries.shape[1]), misfits(entries)
    threshold, matrix = rate * svds(entries, 1, tol=1e-2, random_state=0)[1][0], aslinearoperator(rate * entries)
    while True:
        threshold *= decay
        yield (w := shrink(matrix, threshold))
        matrix = aslinearoperator(rate * misfit(w)) + aslinearoperator(w[0]) @ aslinearoperator(w[1].T)


def time_to(method: Method, problem: Problem, error: float, limit: float) -> float:
    """Measuring the error is not counted. It is infinite if the method diverges or takes longer than `limit`."""
    spent, iterates = 0.0, method(problem.entries)
    while spent < limit:
        try:
            (a, b), seconds = timed(partial(next, iterates))
        except np.linalg.LinAlgError:
            break
        spent, found = spent + seconds, problem.error(a @ b.T)
        if found <= error:
            return spent
        if found > 10 or a.shape[1] > 60:
            break
    return math.inf


def tune(
    method: Callable[..., Iterator[Factors]], grid: dict[str, list[float]], problem: Problem
) -> tuple[Method, str]:
    svds_by_name = {"1 pass": partial(subspace, passes=1), "2 passes": partial(subspace, passes=2), "PROPACK": lanczos}
    least, best = 6.0, None
    for name, *values in product(svds_by_name, *grid.values()):
        settings = dict(zip(grid, values, strict=True))
        tried = partial(method, svd=svds_by_name[name], **settings)
        if (seconds := time_to(tried, problem, 1e-4, least)) < least:
            least, best = seconds, (tried, ", ".join([name, *(f"{key} {value}" for key, value in settings.items())]))
    assert best is not None
    return best


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def against_scs(size: int, rank: int, share: float, noise: float = 0.0) -> list[str]:
    """SCS gets the loosest tolerance that brings it within 1e-6 of the least nuclear norm's completion."""
    ours, theirs = [], []
    for seed in SEEDS:
        entries = Problem.draw(size, rank, share, seed, noise).entries
        found, seconds = timed(partial(complete, entries))
        assert found.converged
        ours.append(seconds)
        for eps in (1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
            w, seconds = timed(partial(scs, entries, eps))
            if np.linalg.norm(w - found.w) <= 1e-6 * np.linalg.norm(found.w):
                break
        theirs.append(seconds)
    mine, peer = statistics.median(ours), statistics.median(theirs)
    return [
        f"{size} × {size}, rank {rank}",
        f"{share:.0%}",
        str(noise),
        f"{peer:.2f}",
        f"{mine:.3f}",
        f"{peer / mine:.0f}×",
    ]


def against_iterations(size: int, rank: int, share: float) -> list[list[str]]:
    trial = Problem.draw(size, rank, share, seed=0)
    peers = {
        "singular value thresholding": tune(thresholding, {"threshold": [5, 3, 8], "rate": [1.5, 1.2, 1.8]}, trial),
        "soft-impute": tune(soft_impute, {"decay": [0.975, 0.98, 0.985], "rate": [1]}, trial),
        "soft-impute with long steps": tune(soft_impute, {"decay": [0.86, 0.83, 0.89], "rate": [6, 7.5]}, trial),
    }
    times: dict[str, list[float]] = {}
    for seed in SEEDS:
        problem = Problem.draw(size, rank, share, seed)
        for tol in (1e-4, 1e-8):
            found, seconds = timed(partial(complete, problem.entries, tol=tol))
            assert found.converged
            assert problem.error(found.w) <= tol
            times.setdefault(f"complete(tol={tol:g})", []).append(seconds)
        for name, (method, settings) in peers.items():
            times.setdefault(f"{name} ({settings})", []).append(time_to(method, problem, 1e-4, 30))
    ours = statistics.median(times["complete(tol=0.0001)"])
    return [
        [name, f"{statistics.median(laps):.2f}", f"{statistics.median(laps) / ours:.1f}×"]
        for name, laps in times.items()
    ]


if __name__ == "__main__":
    with threadpool_limits(1):
        rows = against_iterations(1000, 10, 0.12)
        show("1,000 × 1,000, rank 10, 12% observed, to 1e-4", ["Method", "Time (s)", "Relative"], rows, "cpu")
        rows = [against_scs(100, 3, 0.3), against_scs(100, 3, 0.5), against_scs(60, 3, 0.4, noise=0.1)]
        show("To 1e-6", ["Matrix", "Observed", "Noise", "SCS (s)", "complete (s)", "Speed-up"], rows, "cpu")
