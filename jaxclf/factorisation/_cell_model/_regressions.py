"""One small logistic regression for each row, with the columns' factors as its features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxclf._core.backend import dot, namespace, sum_last, while_loop
from jaxclf._core.base import Array, sigmoid
from jaxclf._core.inputs import nan_unless
from jaxclf._core.solver import (
    Logistic,
    approach_batch,
    logistic_terms,
    safe_length,
    solve_batch,
)
from jaxclf.factorisation._cell_model._weak_negatives import WeakNegatives
from jaxclf.factorisation._responses import Chunk, Groups

_MAX_STEPS = 1000
_PRODUCTS = 2


class Step(NamedTuple):
    theta: Array
    gain: Array
    """What a whole Newton step would gain, to second order."""
    reach: Array
    """The most that it could move any log-odds."""


class Regressions(NamedTuple):
    """Group i scores its partner j as `theta[i] @ [*features[j], ones] + offsets[j]`."""

    groups: Groups
    features: Array
    offsets: Array
    ones: Array
    """1, or 0 for a model without biases."""
    penalty: Array
    """The ridge penalty on each entry of `theta`."""
    weak_negatives: WeakNegatives | None = None
    log_guess: Array | None = None
    """For each partner, the log of a floor under the chance of a positive."""

    def step(self, theta: Array, relaxation: Any = 1) -> Step:
        """One Newton step for every group. No group's objective can rise."""

        def finish(theta: Array, gradient: Array, hessian: Array) -> tuple[Array, Array]:
            return gradient, -solve_batch(hessian, gradient)

        gradient, move = self.expand(theta, finish)
        return self._take(theta, gradient, move, relaxation)

    def rough_step(self, theta: Array, relaxation: Any) -> Step:
        """The same by a few conjugate gradients, which build no Hessian. It ignores guessing."""
        xp, weak = namespace(theta), self.weak_negatives
        gram = None if weak is None else weak.gram(self.design(), self.offsets)

        def back(features: Array, values: Array) -> Array:
            bias = self.ones * sum_last(values)
            return xp.column_stack([dot(values[:, None], features)[:, 0], bias])

        def visit(chunk: Chunk, theta: Array) -> tuple[tuple[Array, Array], Array]:
            features, scores = self._scores(chunk, theta)
            _, slope, curvature = logistic_terms(scores, chunk.sign, chunk.weights)
            return (back(features, slope), back(features**2, curvature)), curvature

        def visit_product(chunk: Chunk, vectors: Array) -> Array:
            """The weights of `curved` are the responses' curvatures."""
            features = chunk.lookup(self.features)
            change = dot(features, vectors[:, :-1, None])[..., 0] + self.ones * vectors[:, -1:]
            return back(features, chunk.weights * change)

        def times(vectors: Array) -> Array:
            product = curved.sum(visit_product, vectors) + self.penalty[None] * vectors
            if weak is None or gram is None:
                return product
            return product + weak.own[:, None] * dot(vectors, gram[:-1, :-1])

        (gradient, diagonal), curved = self.groups.sum_and_reweigh(visit, theta)
        gradient, diagonal = gradient + self.penalty[None] * theta, diagonal + self.penalty[None]
        if weak is not None and gram is not None:
            gradient += weak.own[:, None] * dot(_with_ones(theta), gram[:, :-1])
            diagonal += weak.own[:, None] * xp.diagonal(gram)[None, :-1]
        move = approach_batch(times, diagonal, -gradient, _PRODUCTS)
        return self._take(theta, gradient, move, relaxation)

    def _take(self, theta: Array, gradient: Array, move: Array, relaxation: Any) -> Step:
        xp = namespace(theta)
        longest = xp.sqrt(xp.sum(self.features**2, axis=1).max())
        reach = longest * xp.linalg.norm(move[:, :-1], axis=1) + xp.abs(move[:, -1])
        gain = -xp.sum(gradient * move, axis=1) / 2
        return Step(theta + safe_length(reach, relaxation)[:, None] * move, gain, reach)

    def minimise(self, theta: Array | None = None) -> Array:
        """Every group's optimum, or NaN where it was not reached."""
        xp = namespace(self.offsets)
        # Newton's method squares the error, so what is left after a step this short is rounding.
        tolerance = float(jnp.finfo(self.offsets.dtype).eps) ** 0.35
        if self.log_guess is not None:  # Steps by a bound on the curvature only shrink the error.
            tolerance = tolerance**2
        if theta is None:
            theta = xp.zeros((self.groups.size, len(self.penalty)), self.offsets.dtype)
        end, _ = while_loop(
            lambda state: (state[0].reach.max() > tolerance) & (state[1] < _MAX_STEPS),
            lambda state: (self.step(state[0].theta), state[1] + 1),
            (Step(theta, theta[:, 0], xp.ones_like(theta[:, 0])), 0),
        )
        return nan_unless(end.theta, end.reach <= tolerance)

    def design(self) -> Array:
        """What `theta` multiplies: `(partners, rank + 1)`."""
        xp = namespace(self.offsets)
        return xp.column_stack([self.features, xp.broadcast_to(self.ones, self.offsets.shape)])

    def expand(
        self, theta: Array, finish: Callable[..., Any], *more: Array, exact: bool = False
    ) -> Any:
        """`finish(theta, gradient, hessian, *more)`, a tile of groups at a time.

        Guessing adds a concave part to the loss, which the Hessian leaves out unless it is `exact`.
        """
        xp = namespace(theta)
        rank = self.features.shape[1]

        def visit(chunk: Chunk, own: tuple) -> tuple:
            features, scores = self._scores(chunk, own[0])
            _, slope, curvature = logistic_terms(scores, chunk.sign, chunk.weights)
            if self.log_guess is not None:
                luck = xp.where(chunk.sign > 0, sigmoid(chunk.lookup(self.log_guess) - scores), 0)
                slope = slope + chunk.weights * luck
                curvature = curvature - chunk.weights * luck * (1 - luck) if exact else curvature
            # One matmul gives all three, and its width is the rank, often a whole vector register.
            weighted = features.mT * curvature[:, None]
            left = xp.concatenate([weighted, curvature[:, None], slope[:, None]], axis=1)
            return dot(left, features), sum_last(curvature), sum_last(slope)

        def assemble(totals: tuple, own: tuple) -> Any:
            (products, curvature, slope), (theta, share, *more) = totals, own
            border = self.ones * xp.concatenate([products[:, rank], curvature[:, None]], axis=1)
            hessian = xp.concatenate([products[:, :rank], border[:, None, :-1]], axis=1)
            hessian = xp.concatenate([hessian, border[..., None]], axis=2)
            gradient = xp.concatenate([products[:, -1], self.ones * slope[:, None]], axis=1)
            if share is not None:
                hessian += share[:, None, None] * gram[None, :-1, :-1]
                gradient += share[:, None] * dot(_with_ones(theta), gram[:, :-1])
            gradient += self.penalty[None] * theta
            return finish(theta, gradient, hessian + xp.diag(self.penalty)[None], *more)

        share = None
        if self.weak_negatives is not None:
            share, gram = (
                self.weak_negatives.own,
                self.weak_negatives.gram(self.design(), self.offsets),
            )
        return self.groups.sum(visit, (theta, share, *more), assemble, width=(rank + 2) ** 2)

    def loss(self, theta: Array) -> Logistic:
        """The loss summed over all groups, without the penalty, as all scores shift together."""
        xp = namespace(theta)

        def visit(chunk: Chunk, theta: Array) -> list:
            terms = logistic_terms(self._scores(chunk, theta)[1], chunk.sign, chunk.weights)
            return [sum_last(term) for term in terms]

        value, slope, curvature = (total.sum() for total in self.groups.sum(visit, theta))
        if self.weak_negatives is not None:
            share, theta = self.weak_negatives.own, _with_ones(theta)
            gram = self.weak_negatives.gram(self.design(), self.offsets)
            pull = share[:, None] * dot(theta, gram)
            value += xp.sum(pull * theta) / 2
            slope += pull[:, -2].sum()
            curvature += share.sum() * gram[-2, -2]
        return Logistic(value, slope, curvature)

    def _scores(self, chunk: Chunk, theta: Array) -> tuple[Array, Array]:
        features = chunk.lookup(self.features)
        products = dot(features, theta[:, :-1, None])[..., 0]
        return features, products + theta[:, -1:] + chunk.lookup(self.offsets)


def _with_ones(theta: Array) -> Array:
    xp = namespace(theta)
    return xp.pad(theta, ((0, 0), (0, 1)), constant_values=1)


def ridge(rank: int, l2: Any, bias_l2: Any) -> Array:
    """The penalty on each of a row's factors, and on its bias."""
    xp = namespace(l2, bias_l2)
    return xp.where(xp.arange(rank + 1) < rank, l2, bias_l2)
