"""The objective of logistic regression, as the Newton solver and autodiff need it."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import dot, indexed, namespace, select
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Scaled
from jaxclf._core.solver import (
    RUNNING,
    Iterate,
    LogLoss,
    Problem,
    first_reason,
    minimise,
    prepared,
    separation_test,
    verify_optimum,
)
from jaxclf.scorers._linear._model import Linear


class Objective(NamedTuple):
    """A penalty is one number, or one for each column."""

    data: Scaled
    l2: Array
    l1: Array | None
    offset: Array | None

    def as_given(self) -> Problem:
        data = self.data
        l1 = None if self.l1 is None else data.per_parameter(self.l1, 1)
        loss = LogLoss(data.sign, data.weights)
        return Problem(data.design, loss, data.per_parameter(self.l2, 2), l1, self.offset)

    def problem(self, *, penalised: bool) -> Problem:
        """Unless every column is known to be `penalised`, it looks out for separation."""
        data, problem = self.data, prepared(self.as_given())
        if penalised:
            return problem
        free = (self.l2 == 0) & (self.l1 is None or self.l1 == 0)
        separates = separation_test(problem.design, data.sign, free.any(), counted=data.weights > 0)
        if not free.ndim:
            return problem._replace(unbounded=separates)

        def by_free_columns(scores: Array, move: Any) -> Array:
            theta = namespace(scores).where(problem.is_free(), move.theta, 0)
            return separates(scores, move._replace(scores=problem.design.scores(theta)))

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

    def parameters_of(self, model: Linear) -> Array:
        xp, design = namespace(self.l2), self.data.design
        coef, intercept, origin = (
            xp.asarray(part, design.scale.dtype)
            for part in (model.coef, model.intercept, self.data.origin)
        )
        at_centre = design.ones * (intercept + dot(design.centre + origin, coef))
        return xp.append(coef * design.scale, at_centre)


def better_start(problem: Problem, known: tuple[Array, Array], theta: Array) -> tuple[Array, Array]:
    """`theta` with its scores, unless the `known` pair does better."""
    warm = theta, problem.scores(theta)
    ours, theirs = (problem.loss.terms(s).value + problem.penalty(t) for t, s in (warm, known))
    return select(ours < theirs, warm, known)


def solve(
    problem: Problem, theta: Array, scores: Array, status: Array, max_steps: Array
) -> Iterate:
    end = minimise(problem, theta, scores, status, max_steps.astype(np.int32))
    return verify_optimum(problem, end)
