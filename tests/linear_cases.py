"""Potentials and small systems for the tests of the linear solvers, with each potential written again for CVXPY."""

import cvxpy as cp
import numpy as np
import torch

from mirrorlab import ElasticNet, Entropy, Hypentropy, PNorm, Potential, Quadratic


class Quartic(Potential):
    """A user's own, with the three formulas and nothing else."""

    def value(self, w):
        return w.pow(4).sum() / 4

    def mirror(self, w):
        return w.pow(3)

    def inverse(self, z):
        return z.sign() * z.abs().pow(1 / 3)


class Coupled(Potential):
    """A user's own that is not separable: ‖w‖²/2 + (Σw)²/2."""

    def value(self, w):
        return (w.square().sum() + w.sum().square()) / 2

    def mirror(self, w):
        return w + w.sum()

    def inverse(self, z):
        return z - z.sum() / (z.numel() + 1)


POTENTIALS = {
    **{f"q{q:g}": PNorm(q) for q in (1.1, 2, 3, 10)},
    "hypentropy": Hypentropy(0.05),
    "entropy": Entropy(),
    "simplex": Entropy(simplex=True),
    "elastic": ElasticNet(1.0),
    "quadratic": Quadratic(condition=30),
    "own": Quartic(),
    "coupled": Coupled(),
}


def bregman(name, w, w0=None):
    """D_ψ(w, w₀) up to a constant, and the constraints that go with it."""
    psi, size, constraints = POTENTIALS[name], w.shape[0], []
    if isinstance(psi, PNorm | Quartic):
        q = getattr(psi, "q", 4)
        value = cp.sum(cp.power(cp.abs(w), q)) / q
    elif name == "hypentropy":  # the entropy of the cheapest split of w into two positive parts
        negative = cp.Variable(size)
        value = cp.sum(cp.kl_div(w + negative, psi.beta / 2) + cp.kl_div(negative, psi.beta / 2))
    elif isinstance(psi, Entropy):
        value, constraints = cp.sum(-cp.entr(w) - w), [cp.sum(w) == 1] if psi.simplex else []
    else:
        value = {
            "elastic": cp.norm1(w) + cp.sum_squares(w) / 2,
            "quadratic": np.linspace(1, 30, size) @ cp.square(w) / 2,
            "coupled": (cp.sum_squares(w) + cp.square(cp.sum(w))) / 2,
        }[name]
    return value - (0 if w0 is None else psi.mirror(torch.tensor(w0)).numpy() @ w), constraints


def system(name, samples=8, weights=24):
    """X, y and a start. The start and some fit lie in the domain of the named potential."""
    random = np.random.default_rng(0)
    X, (planted, start) = random.standard_normal((samples, weights)), random.standard_normal((2, weights))
    if name in ("entropy", "simplex"):
        planted, start = (np.exp(w) / (np.exp(w).sum() if name == "simplex" else 1) for w in (planted, start))
    # CVXPY loses its accuracy if a tenth power is far from 1.
    return X, X @ planted, start.clip(-1, 1) if name == "q10" else start


def spectra():
    """Centred mixtures of a few smooth peaks with slight noise: one dependent row, and a condition number of 1e5."""
    random, grid = np.random.default_rng(0), np.linspace(0, 1, 150)
    shares = random.random((40, 6))
    X = 5 + shares @ np.exp(-(((grid - random.random((6, 1))) / 0.15) ** 2)) + 2e-5 * random.standard_normal((40, 150))
    y = 90 + shares[:, 0] + 0.01 * random.standard_normal(40)
    return X - X.mean(axis=0), y - y.mean()


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
