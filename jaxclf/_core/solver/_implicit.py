"""Derivatives of an optimum, by the implicit function theorem."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.base import Array
from jaxclf._core.solver._newton_cg import Iterate, Problem, quadratic_model
from jaxclf._core.solver._quadratic import smooth_step


def implicit_optimum(objective: Callable[[Array], Array], problem: Problem, end: Iterate) -> Array:
    """`end.theta`, with the derivatives of the optimum of `objective` in all that it closes over.

    `problem` is the same objective with those held constant. Parameters at an L1 kink stay there.
    """
    free = end.diagonal > 0
    if problem.l1 is not None:
        free &= (end.theta != 0) | (problem.l1 == 0)

    def stationarity(theta: Array) -> Array:
        return jnp.where(free, jax.grad(objective)(jnp.where(free, theta, end.theta)), theta)

    def invert(_: Callable, target: Array) -> Array:
        model = quadratic_model(problem, end)
        whitened = jnp.where(free, target * lax.rsqrt(model.diagonal), 0)
        size = jnp.maximum(jnp.abs(whitened).max(), jnp.finfo(target.dtype).tiny)
        in_full = dataclasses.replace(model, value=jnp.ones_like(size), negligible=jnp.inf)
        return jnp.where(free, smooth_step(in_full, -target / size, free)[0].theta * size, target)

    def solve_tangent(hessian_times: Callable, target: Array) -> Array:
        return lax.custom_linear_solve(hessian_times, target, invert, symmetric=True)

    return lax.custom_root(stationarity, end.theta, _known_root, solve_tangent)


def _known_root(stationarity: Callable[[Array], Array], theta: Array) -> Array:
    """`theta`, in a way that raises if autodiff comes through here and not by the rule.

    JAX 0.10 drops the rule for the second derivative of a `scan`, which would then be wrong.
    `nextafter` has no derivative, and the compiler removes it.
    """
    if jax.__version_info__ >= (0, 12):
        return theta
    return lax.select(True, theta, lax.nextafter(stationarity(theta), theta))
