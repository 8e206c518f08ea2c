"""Derivatives of an optimum, by the implicit function theorem.

Nothing here is traced unless a derivative is asked for. So no function may close over an array:
each is a `Partial`, which holds its arrays as leaves.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial

from jaxclf._core.backend import is_float, is_traced
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import DenseDesign, SparseDesign
from jaxclf._core.inputs import nan_unless
from jaxclf._core.solver._newton import Iterate
from jaxclf._core.solver._newton_cg import quadratic_model
from jaxclf._core.solver._problem import Problem
from jaxclf._core.solver._quadratic import smooth_step


def follow_root(function: Partial, root: Array, polish: Callable[..., Array]) -> Array:
    """A scalar `root`, as a function of the arrays of `function`. `polish` refines a traced one."""
    if not is_traced(function):
        return root
    return lax.custom_root(function, root, polish, lambda slope, y: y / slope(jnp.ones_like(y)))


def implicit_optimum(
    evaluate: Partial, invert: Partial, theta: Array, free: Array, sound: Array, known: tuple
) -> tuple[Array, tuple]:
    """`theta` and what is `known` to be `evaluate(theta)`, with the derivatives of the optimum.

    The first result of `evaluate` is the objective, and its arrays are the inputs. Parameters that
    are not `free` stay put. `invert(hessian_times, target)` solves for the others. Unless the
    optimum is `sound`, the derivatives are NaN.
    """
    if not is_traced(evaluate):
        return theta, known
    return _optimum(evaluate, invert, theta, free, sound, known)


@jax.custom_jvp
def _optimum(
    evaluate: Partial, invert: Partial, theta: Array, free: Array, sound: Array, known: tuple
) -> tuple[Array, tuple]:
    if jax.__version_info__ >= (0, 12):
        return theta, known
    # JAX 0.10 drops the rule for the second derivative of a `scan`, which would then be 0. This
    # raises instead: `nextafter` has no derivative, and the compiler removes it.
    inputs = [leaf for leaf in jax.tree.leaves(evaluate) if is_traced(leaf) and is_float(leaf)]
    touched = sum((leaf.sum().astype(theta.dtype) for leaf in inputs), theta[0])
    one = lax.select(True, jnp.ones_like(touched), lax.nextafter(touched, touched))
    return jax.tree.map(lambda result: result * one, (theta, known))


@functools.partial(_optimum.defjvp, symbolic_zeros=True)
def _differentiate(primals: tuple, tangents: tuple) -> tuple:
    evaluate, invert, _, free, sound, _ = primals
    theta, _ = _optimum(*primals)
    leaves, structure = jax.tree.flatten(evaluate)
    moves = {
        place: nan_unless(move, sound)
        for place, move in enumerate(jax.tree.leaves(tangents[0]))
        if not isinstance(move, SymbolicZero) and is_float(leaves[place])
    }
    inputs = {place: leaves[place] for place in moves}

    def at(theta: Array, inputs: dict) -> tuple:
        return jax.tree.unflatten(structure, (dict(enumerate(leaves)) | inputs).values())(theta)

    def stationarity(moved: Array, inputs: dict) -> Array:
        gradient = jax.grad(lambda theta: at(theta, inputs)[0])(jnp.where(free, moved, theta))
        return jnp.where(free, gradient, moved)

    _, pull = jax.jvp(functools.partial(stationarity, theta), (inputs,), (moves,))

    def hessian_times(move: Array) -> Array:
        return jax.jvp(lambda moved: stationarity(moved, inputs), (theta,), (move,))[1]

    move = lax.custom_linear_solve(hessian_times, -pull, invert, symmetric=True)
    move = nan_unless(move, sound)
    known, changes = jax.jvp(at, (theta, inputs), (move, moves))
    return (theta, known), (move, changes)


def follow_inputs(
    moving: Problem, fixed: Problem, end: Iterate, objective: Array, sound: Any = True
) -> tuple:
    """The `end` of a `fixed` problem and its objective, as functions of the same one, `moving`."""
    free = end.hessian.diagonal > 0
    if fixed.l1 is not None:
        free &= (end.theta != 0) | (fixed.l1 == 0)
    moving, fixed = moving._replace(unbounded=None), fixed._replace(unbounded=None)
    theta, (objective, loss, scores) = implicit_optimum(
        Partial(_evaluate, moving),
        Partial(_invert, fixed, end, free),
        end.theta,
        free,
        sound & (end.status == Reason.CONVERGED),
        (objective, end.loss.value, end.scores),
    )
    return end._replace(theta=theta, scores=scores, loss=end.loss._replace(value=loss)), objective


def _evaluate(problem: Problem, theta: Array) -> tuple[Array, Array, Array]:
    # A row of weight 0 has a derivative too.
    assert isinstance(problem.design, DenseDesign | SparseDesign)
    scores = problem._replace(design=problem.design.with_all_rows()).scores(theta)
    loss = problem.loss.total(scores)
    lasso = 0 if problem.l1 is None else problem.l1 * jnp.sign(theta)
    return loss + jnp.sum((problem.l2 * theta / 2 + lasso) * theta), loss, scores


def _invert(problem: Problem, end: Iterate, free: Array, _: Callable, target: Array) -> Array:
    model = quadratic_model(problem, end)
    whitened = jnp.where(free, target * lax.rsqrt(model.diagonal), 0)
    size = jnp.maximum(jnp.abs(whitened).max(), jnp.finfo(target.dtype).tiny)
    in_full = dataclasses.replace(model, value=jnp.ones_like(size), negligible=jnp.inf)
    return jnp.where(free, smooth_step(in_full, -target / size, free)[0].theta * size, target)
