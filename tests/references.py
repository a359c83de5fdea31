"""Independent answers in plain float64 NumPy, and a loop that drives any optimizer."""

import io

import numpy as np
import torch

from mirrorlab import Potential


def power(x, exponent):
    return np.sign(x) * np.abs(x) ** exponent


def mirror_descent(w, gradients, q, lr, momentum=0.0, nesterov=False, weight_decay=0.0, scale=1.0):
    z, velocity = scale * power(np.asarray(w, np.float64) / scale, q - 1), 0.0
    for gradient in gradients:
        direction = np.asarray(gradient, np.float64) + weight_decay * z
        velocity = momentum * velocity + direction
        z = z - lr * (direction + momentum * velocity if nesterov else velocity)
    return scale * power(z / scale, 1 / (q - 1))


def feed(optimizer, gradients):
    """Step an optimizer of one parameter through the given gradients, and return the parameter."""
    [p] = optimizer.param_groups[0]["params"]
    for gradient in gradients:
        p.grad = torch.as_tensor(gradient).to(p)
        optimizer.step()
    return p.detach()


def relative_error(found, expected):
    return np.linalg.norm(found.detach().cpu().double().numpy() - expected) / np.linalg.norm(expected)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


class Cosh(Potential):
    """A user's own potential."""

    separable = True

    def value(self, w):
        return w.cosh().sum()

    def mirror(self, w):
        return w.sinh()

    def inverse(self, z):
        return z.asinh()

    def __repr__(self):
        return "Cosh()"
