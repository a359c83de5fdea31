"""The classifier beside CVXPY, LinearSVC and SVC, on sparse text features and as the rows grow.

Times are CPU seconds on one thread, so that a busy machine does not change them.
"""

import multiprocessing
import resource
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial

import cvxpy
import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.timing import show
from mirrorlab import PNorm
from mirrorlab.linear import MirrorClassifier, MirrorRegressor, classify, solve

CVXPY_SECONDS = 120


def cpu_seconds(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """The least time of each. They take turns."""

    def once(work: Callable[[], object]) -> float:
        began = time.process_time()
        work()
        return time.process_time() - began

    return np.min([[once(work) for work in works] for _ in range(rounds)], axis=0).tolist()


def documents(samples: int = 2000, words: int = 100_000) -> tuple[sparse.csr_array, np.ndarray]:
    """TF-IDF of about 250 words a document, drawn by Zipf's law. Each class favours its own tenth of the words."""
    random = np.random.default_rng(0)
    labels, lengths = random.choice([-1, 1], samples), random.lognormal(5.4, 0.5, samples).astype(int)
    frequencies, leanings = 1 / np.arange(3, words + 3), random.choice([-1, 0, 1], words, p=[0.1, 0.8, 0.1])
    rows = np.repeat(np.arange(samples, dtype=np.int32), lengths)
    columns = np.empty_like(rows)
    for label in (-1, 1):
        shares, own = frequencies * 1.3 ** (label * leanings), labels[rows] == label
        columns[own] = random.choice(words, own.sum(), p=shares / shares.sum())
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (samples, words))
    return sparse.csr_array(TfidfTransformer().fit_transform(counts)), labels


def _cvxpy(X: sparse.csr_array, y: np.ndarray, q: float, seconds: multiprocessing.Value) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CVXPY_SECONDS, CVXPY_SECONDS))
    w, b = cvxpy.Variable(X.shape[1]), cvxpy.Variable()
    size = cvxpy.sum_squares(w) if q == 2 else cvxpy.pnorm(w, q)
    problem = cvxpy.Problem(cvxpy.Minimize(size), [cvxpy.multiply(y, X @ w + b) >= 1])
    [seconds.value] = cpu_seconds(partial(problem.solve, cvxpy.CLARABEL, max_threads=1), rounds=1)


def text_beside_cvxpy(q: float) -> list[str]:
    X, y = documents()
    fit = partial(MirrorClassifier(PNorm(q)).fit, X, y)
    tracemalloc.start()
    [certificate] = fit().certificates_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    [ours], seconds = cpu_seconds(fit, rounds=2), multiprocessing.get_context("fork").Value("d", 0)
    (peer := multiprocessing.get_context("fork").Process(target=_cvxpy, args=(X, y, q, seconds))).start()
    peer.join()
    if peer.exitcode > 0:
        raise RuntimeError("CVXPY failed")
    bound, theirs = ("", seconds.value) if seconds.value else ("over ", CVXPY_SECONDS)
    cells = [f"{ours:.2f}", f"{peak / 1e6:.0f}", f"{certificate.measures['gap']:.0e}"]
    return [f"{q:g}", *cells, f"{bound}{theirs:.1f}", f"{bound}{theirs / ours:.0f}×"]


def text_beside_liblinear(alpha: float) -> list[str]:
    """With no intercept, which LinearSVC would penalize. It gets the loosest `tol` that reaches each gap."""
    X, y = documents()

    def gap(w: np.ndarray) -> float:
        slack = np.maximum(1 - y * (X @ w.ravel()), 0)
        primal = np.sum(w**2) / 2 + slack @ slack / (2 * alpha)
        # The primal less the dual objective at the multipliers slack / alpha.
        return float(np.sum((w.ravel() - X.T @ (y * slack / alpha)) ** 2) / 2 / primal)

    ours = MirrorClassifier(alpha=alpha, fit_intercept=False)
    cells = []
    for wanted in (1e-6, gap(ours.fit(X, y).coef_)):
        peers = (
            LinearSVC(C=0.5 / alpha, fit_intercept=False, tol=10.0**-digits, random_state=0) for digits in range(16)
        )
        peer = next(peer for peer in peers if gap(peer.fit(X, y).coef_) <= wanted)
        theirs, mine = cpu_seconds(partial(peer.fit, X, y), partial(ours.fit, X, y), rounds=7)
        cells.append(f"{1e3 * theirs:.0f}")
    return [f"{alpha:g}", f"{1e3 * mine:.0f}", f"{wanted:.0e}", cells[1], cells[0]]


def planted(samples: int, features: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.standard_normal((samples, features))
    return X, X[:, :5].sum(axis=1) + noise * random.standard_normal(samples)


def past_the_columns(samples: int) -> list[str]:
    X, scores = planted(samples, 400, 0.5)
    models = [MirrorClassifier(PNorm(1.1)), MirrorClassifier(), SVC(kernel="linear", C=1e6)]
    times = cpu_seconds(*(partial(model.fit, X, scores > 0) for model in models))
    return [f"{samples} × 400", *(f"{each:.3f}" for each in times)]


def ten_times_the_rows(name: str, noise: float, work: Callable[[np.ndarray, np.ndarray], object]) -> list[str]:
    small, large = cpu_seconds(*(partial(work, *planted(samples, 400, noise)) for samples in (300, 3000)), rounds=1)
    return [name, f"{noise:g}", f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}×"]


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["cvxpy", "liblinear", "cliff", "rows"]
    warnings.simplefilter("ignore", UserWarning)
    threadpool_limits(1)
    if "cvxpy" in chosen:
        header = ["q", "mirrorlab (s)", "Its arrays (MB)", "Its gap", "CVXPY (s)", "Speed-up"]
        show("The largest margin on 2,000 × 100,000 TF-IDF", header, [text_beside_cvxpy(q) for q in (2, 1.1)], "cpu")
    if "liblinear" in chosen:
        header = ["alpha", "mirrorlab (ms)", "Its gap", "LinearSVC to that gap (ms)", "To 1e-6 (ms)"]
        show("A soft margin at q = 2", header, [text_beside_liblinear(alpha) for alpha in (0.5, 0.005)], "cpu")
    if "cliff" in chosen:
        header = ["X", "q = 1.1 (s)", "q = 2 (s)", "SVC (s)"]
        show("As rows pass columns", header, [past_the_columns(n) for n in (320, 400, 480, 800)], "cpu")
    if "rows" in chosen:
        psi = PNorm(1.1)
        works = {
            "MirrorRegressor": lambda X, y: MirrorRegressor(psi).fit(X, y),
            "MirrorClassifier": lambda X, y: MirrorClassifier(psi).fit(X, y > 0),
            "solve": lambda X, y: solve(X, y, psi),
            "classify": lambda X, y: classify(X, np.sign(y), psi),
        }
        rows = [ten_times_the_rows(name, noise, work) for noise in (0, 2) for name, work in works.items()]
        show("400 features, q = 1.1", ["", "Noise", "300 rows (s)", "3,000 rows (s)", "Growth"], rows, "cpu")
