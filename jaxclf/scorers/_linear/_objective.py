"""The objective of logistic regression, as the Newton solver and autodiff need it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import dot, indexed, namespace, select
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import DenseDesign, Scaled, SparseDesign
from jaxclf._core.solver import (
    RUNNING,
    Curvature,
    Expansion,
    Iterate,
    Problem,
    first_reason,
    implicit_optimum,
    is_small,
    logistic_curvature,
    logistic_terms,
    minimise,
    separation_test,
    solve_small,
    verify_optimum,
)
from jaxclf.scorers._linear._model import Linear


class Objective(NamedTuple):
    """A penalty is one number, or one for each column."""

    data: Scaled
    l2: Array
    l1: Array | None
    offset: Array | None

    def problem(self, *, penalised: bool) -> Problem:
        """Unless every column is known to be `penalised`, it looks out for separation."""
        data = self.data
        problem = Problem(
            design=data.design,
            loss=functools.partial(_expand_loss, data),
            curvature=lambda scores: Curvature(logistic_curvature(scores, data.weights)),
            l2=data.per_parameter(self.l2, 2),
            l1=None if self.l1 is None else data.per_parameter(self.l1, 1),
            unbounded=None,
            offset=self.offset,
        )
        if penalised:
            return problem
        free = (self.l2 == 0) & (self.l1 is None or self.l1 == 0)
        separates = separation_test(data.design, data.sign, free.any(), counted=data.weights > 0)
        if not free.ndim:
            return problem._replace(unbounded=separates)

        def by_free_columns(scores: Array, move: Any) -> Array:
            theta = namespace(scores).where(problem.is_free(), move.theta, 0)
            return separates(scores, move._replace(scores=data.design.scores(theta)))

        return problem._replace(unbounded=by_free_columns)

    def prior(self, valid: Any, *, fit_intercept: bool) -> tuple[Array, Array, Array]:
        """The parameters and scores of the classes' log-odds, and the status to start with."""
        xp, data = namespace(self.l2), self.data
        positives, negatives = data.class_weights()
        odds: Array = xp.log(positives) - xp.log(negatives)
        one_class = fit_intercept & ~xp.isfinite(odds)
        status = first_reason(valid, (one_class, Reason.SEPARATION), otherwise=RUNNING)
        odds = xp.nan_to_num(odds, posinf=20, neginf=-20)
        if self.offset is not None:
            odds = odds - xp.sum(data.weights * self.offset) / (positives + negatives)
        odds = data.design.ones * odds
        theta = indexed(xp.zeros(data.design.width, data.sign.dtype))[-1].set(odds)
        scores = xp.where(data.design.live, odds, 0)
        return theta, scores if self.offset is None else scores + self.offset, status

    def solve(
        self, problem: Problem, theta: Array, scores: Array, status: Array, max_steps: Array
    ) -> Iterate:
        """Its own `problem`, from `theta` and its `scores`."""
        if not is_small(problem):
            return solve(problem, theta, scores, status, max_steps)
        rows = self.data.sign, self.data.weights
        return solve_small(problem, *rows, theta, status, max_steps.astype(np.int32))

    def parameters_of(self, model: Linear) -> Array:
        xp, design = namespace(self.l2), self.data.design
        coef, intercept, origin = (
            xp.asarray(part, design.scale.dtype)
            for part in (model.coef, model.intercept, self.data.origin)
        )
        at_centre = design.ones * (intercept + dot(design.centre + origin, coef))
        return xp.append(coef * design.scale, at_centre)

    def follow_inputs(self, problem: Problem, end: Iterate) -> tuple[Array, Array]:
        """The optimum and its objective, as differentiable functions of all that this holds."""
        data = self.data
        assert isinstance(data.design, DenseDesign | SparseDesign)
        # A row of weight 0 has a derivative too.
        moving = self.problem(penalised=True)._replace(design=data.design.with_all_rows())

        def objective(theta: Array) -> Array:
            losses = jax.nn.softplus(-data.sign * moving.scores(theta))
            return jnp.sum(data.weights * losses) + moving.penalty(theta)

        theta = implicit_optimum(objective, problem, end)
        return theta, _with_value(end.loss.value + problem.penalty(end.theta), objective(theta))


def better_start(problem: Problem, known: tuple[Array, Array], theta: Array) -> tuple[Array, Array]:
    """`theta` with its scores, unless the `known` pair does better."""
    warm = theta, problem.scores(theta)
    ours, theirs = (problem.loss(s).value + problem.penalty(t) for t, s in (warm, known))
    return select(ours < theirs, warm, known)


def solve(
    problem: Problem, theta: Array, scores: Array, status: Array, max_steps: Array
) -> Iterate:
    end = minimise(problem, theta, scores, status, max_steps.astype(np.int32))
    return end._replace(status=verify_optimum(problem, end))


@jax.custom_jvp
def _with_value(value: Array, same: Array) -> Array:
    """`value` with the derivative of `same`, which is then not computed unless it is needed."""
    return value


_with_value.defjvp(lambda primals, tangents: (_with_value(*primals), tangents[1]))


def _expand_loss(data: Scaled, scores: Array) -> Expansion:
    terms = logistic_terms(scores, data.sign, data.weights)
    return Expansion(terms.value.sum(), terms.slope)
