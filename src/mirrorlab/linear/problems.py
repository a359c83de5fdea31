"""Synthetic systems Xw = y."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mirrorlab.errors import require

Vector = NDArray[np.float64]
_MOST_ENTRIES = 10**8


class Problem(NamedTuple):
    X: Vector
    y: Vector
    start: Vector


@dataclass
class Design:
    """docs/linear.md explains each field. The defaults are the published protocol."""

    weights: int = 1000
    samples: list[int] = field(default_factory=lambda: [1, 10, 100, 500, 1000])
    rows: str = "uniform"
    targets: str = "uniform"
    sparsity: float = 0.02
    noise: float = 0.0
    start_deviation: float = 0.01

    def __post_init__(self) -> None:
        name, sizes = "synthetic.samples", self.samples
        require(1 <= self.weights <= 100_000, "synthetic.weights", self.weights, "from 1 to 100,000")
        require(bool(sizes) and min(sizes) >= 1, name, sizes, "a list of counts above 0")
        require(len(set(sizes)) == len(sizes), name, sizes, "free of repeats")
        entries = self.weights * sum(sizes)
        require(entries <= _MOST_ENTRIES, "synthetic.weights × samples", entries, f"at most {_MOST_ENTRIES:,}")
        require(self.rows in ("uniform", "gaussian"), "synthetic.rows", self.rows, "uniform or gaussian")
        kinds = ("uniform", "dense", "sparse")
        require(self.targets in kinds, "synthetic.targets", self.targets, " or ".join(kinds))
        require(0 < self.sparsity <= 1, "synthetic.sparsity", self.sparsity, "above 0 and at most 1")
        for key in ("noise", "start_deviation"):
            value = getattr(self, key)
            require(0 <= value < math.inf, f"synthetic.{key}", value, "finite and at least 0")

    def draw(self, samples: int, seed: int) -> Problem:
        """One system. It does not depend on which other sizes are drawn."""
        random = np.random.default_rng([seed, samples])
        shape = (samples, self.weights)
        X = random.random(shape) if self.rows == "uniform" else random.standard_normal(shape)
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        start = self.start_deviation * random.standard_normal(self.weights)
        if self.targets == "uniform":
            y = random.random(samples)
        else:
            planted = random.standard_normal(self.weights)
            if self.targets == "sparse":
                planted[random.permutation(self.weights)[math.ceil(self.sparsity * self.weights) :]] = 0
            y = X @ planted
        return Problem(X, y + self.noise * random.standard_normal(samples), start)
