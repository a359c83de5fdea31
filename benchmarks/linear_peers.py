"""The same linear problems in jaxopt, plain JAX and CVXPY, all in float64."""

from collections.abc import Callable

import cvxpy
import jax
import jax.numpy as jnp
import jaxopt
import numpy as np

from mirrorlab.linear.problems import Problem

jax.config.update("jax_enable_x64", True)


def _power(x: jax.Array, exponent: float) -> jax.Array:
    return x if exponent == 1 else jnp.sign(x) * jnp.abs(x) ** exponent


def jaxopt_descent(problem: Problem, q: float, decay: float, iterations: int) -> Callable[[float], np.ndarray]:
    """rate ↦ the weights after that many full-gradient steps on ‖Xw − y‖². It is compiled before it is returned."""
    step = jaxopt.MirrorDescent.make_projection_grad(lambda z, _: _power(z, 1 / (q - 1)), lambda w: _power(w, q - 1))

    def run(rate: jax.Array, X: jax.Array, y: jax.Array, start: jax.Array) -> jax.Array:
        def loss(w: jax.Array) -> jax.Array:
            return jnp.sum((X @ w - y) ** 2)

        solver = jaxopt.MirrorDescent(loss, step, lambda i: rate * decay**i, maxiter=iterations, tol=-1)
        return solver.run(start, None).params

    arrays = [jnp.asarray(array) for array in problem]
    compiled = jax.jit(run).lower(1.0, *arrays).compile()
    return lambda rate: np.asarray(compiled(rate, *arrays))


def jax_samples(problem: Problem, q: float, rate: float, chosen: np.ndarray, vmap: bool) -> Callable[[], np.ndarray]:
    """A `lax.scan` over the samples in each row of `chosen`: one run after another, or all under `vmap`."""
    X, y, start = (jnp.asarray(array) for array in problem)

    def run(order: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
        def step(z: jax.Array, i: jax.Array) -> tuple[jax.Array, None]:
            return z - 2 * rate * (X[i] @ _power(z, 1 / (q - 1)) - y[i]) * X[i], None

        return _power(jax.lax.scan(step, _power(start, q - 1), order)[0], 1 / (q - 1))

    orders = jnp.asarray(chosen)
    if vmap:
        together = jax.jit(jax.vmap(run, (0, None, None))).lower(orders, X, y).compile()
        return lambda: np.asarray(together(orders, X, y))
    single = jax.jit(run).lower(orders[0], X, y).compile()
    return lambda: np.stack([np.asarray(single(order, X, y)) for order in orders])


def cvxpy_projection(X: np.ndarray, y: np.ndarray, q: float) -> np.ndarray:
    w = cvxpy.Variable(X.shape[1])
    cvxpy.Problem(cvxpy.Minimize(cvxpy.pnorm(w, q)), [X @ w == y]).solve(cvxpy.CLARABEL)
    return w.value
