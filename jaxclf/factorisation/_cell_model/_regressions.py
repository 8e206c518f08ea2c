"""One small logistic regression for each row, with the columns' factors as its features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxclf._core.backend import any_of, dot, namespace, totals, while_loop
from jaxclf._core.base import Array
from jaxclf._core.solver import Logistic, approach_batch, safe_length, solve_batch
from jaxclf.factorisation._cell_model._weak_negatives import WeakNegatives
from jaxclf.factorisation._responses import Cells, Table

_MAX_STEPS = 1000
_PRODUCTS = 2


class Regressions(NamedTuple):
    """Group i scores its partner j as `theta[i] @ [*features[j], ones] + offsets[j]`."""

    table: Table
    features: Array
    offsets: Array
    ones: Array
    """1, or 0 for a model without biases."""
    penalty: Array
    """The ridge penalty on each entry of `theta`."""
    weak_negatives: WeakNegatives | None = None

    def rough_step(self, theta: Array, relaxation: Any) -> tuple[Array, Array]:
        """A Newton step by a few conjugate gradients, after which no group's objective is higher.

        Also returns what the whole step would gain, to second order.
        """
        xp, weak = namespace(theta), self.weak_negatives
        gram = None if weak is None else weak.gram(self.design(), self.offsets)

        def derivatives(cells: Cells, theta: Array) -> tuple[tuple[Array, Array], Array]:
            x = cells.design(self.features, self.ones)
            _, slope, curvature = cells.logistic(x.times(theta) + cells.lookup(self.offsets))
            return (x.transpose_times(slope), x.squared().transpose_times(curvature)), curvature

        (gradient, diagonal), curvatures = self.table.sum_and_reweigh(derivatives, theta)
        gradient, diagonal = gradient + self.penalty[None] * theta, diagonal + self.penalty[None]
        if weak is not None and gram is not None:
            gradient += weak.own[:, None] * dot(_with_ones(theta), gram[:, :-1])
            diagonal += weak.own[:, None] * xp.diagonal(gram)[None, :-1]

        def data_times(cells: Cells, vectors: Array) -> Array:
            x = cells.design(self.features, self.ones)
            return x.transpose_times(cells.weights * x.times(vectors))

        def hessian_times(vectors: Array) -> Array:
            product = curvatures.sum(data_times, vectors) + self.penalty[None] * vectors
            if weak is None or gram is None:
                return product
            return product + weak.own[:, None] * dot(vectors, gram[:-1, :-1])

        move = -approach_batch(hessian_times, diagonal, gradient, _PRODUCTS)
        length = safe_length(self._reach(move), relaxation)
        return theta + length[:, None] * move, -dot(gradient.ravel(), move.ravel()) / 2

    def minimise(self) -> Array:
        """Every group's optimum, or NaN where it was not reached."""

        def newton_move(theta: Array) -> tuple[Array, Array]:
            move = self.expand(theta, lambda gradient, hessian: -solve_batch(hessian, gradient))
            return move, self._reach(move)

        xp, dtype = namespace(self.offsets), self.offsets.dtype
        return newton(newton_move, xp.zeros((self.table.size, len(self.penalty)), dtype))

    def design(self) -> Array:
        """What `theta` multiplies: `(partners, rank + 1)`."""
        xp = namespace(self.offsets)
        return xp.column_stack([self.features, xp.broadcast_to(self.ones, self.offsets.shape)])

    def expand(self, theta: Array, finish: Callable[..., Any], *more: Array) -> Any:
        """`finish(gradient, hessian, *more)`, a tile of groups at a time."""
        xp, weak = namespace(theta), self.weak_negatives
        rank = self.features.shape[1]

        def visit(cells: Cells, own: tuple) -> tuple:
            features, theta = cells.lookup(self.features), own[0]
            scores = dot(features, theta[:, :-1, None])[..., 0] + theta[:, -1:]
            _, slope, curvature = cells.logistic(scores + cells.lookup(self.offsets))
            # One matmul gives all three, and its width is the rank, often a whole vector register.
            weighted = features.mT * curvature[:, None]
            left = xp.concatenate([weighted, curvature[:, None], slope[:, None]], axis=1)
            return dot(left, features), cells.total(curvature), cells.total(slope)

        def assemble(sums: tuple, own: tuple) -> Any:
            (products, curvature, slope), (theta, share, *more) = sums, own
            border = self.ones * xp.concatenate([products[:, rank], curvature[:, None]], axis=1)
            hessian = xp.concatenate([products[:, :rank], border[:, None, :-1]], axis=1)
            hessian = xp.concatenate([hessian, border[..., None]], axis=2)
            gradient = xp.concatenate([products[:, -1], self.ones * slope[:, None]], axis=1)
            if share is not None:
                hessian += share[:, None, None] * gram[None, :-1, :-1]
                gradient += share[:, None] * dot(_with_ones(theta), gram[:, :-1])
            gradient += self.penalty[None] * theta
            return finish(gradient, hessian + xp.diag(self.penalty)[None], *more)

        share = None
        if weak is not None:
            share, gram = weak.own, weak.gram(self.design(), self.offsets)
        return self.table.sum(visit, (theta, share, *more), assemble, width=(rank + 2) ** 2)

    def loss(self, theta: Array) -> Logistic:
        """The loss summed over all groups, without the penalty, as all scores shift together."""
        xp = namespace(theta)

        def visit(cells: Cells, theta: Array) -> list[Array]:
            scores = cells.design(self.features, self.ones).times(theta)
            terms = cells.logistic(scores + cells.lookup(self.offsets))
            return [cells.total(term) for term in terms]

        value, slope, curvature = totals(*self.table.sum(visit, theta))
        if self.weak_negatives is not None:
            share, theta = self.weak_negatives.own, _with_ones(theta)
            gram = self.weak_negatives.gram(self.design(), self.offsets)
            pull = share[:, None] * dot(theta, gram)
            value += xp.sum(pull * theta) / 2
            slope += pull[:, -2].sum()
            curvature += share.sum() * gram[-2, -2]
        return Logistic(value, slope, curvature)

    def _reach(self, move: Array) -> Array:
        """The most that each group's move could change any log-odds."""
        xp = namespace(move)
        longest = xp.sum(self.features**2, axis=1).max()
        return xp.sqrt(longest * xp.sum(move[:, :-1] ** 2, axis=1)) + xp.abs(move[:, -1])


def newton(
    newton_move: Callable[[Array], tuple[Array, Array]], start: Array, *, exact: bool = True
) -> Array:
    """The optimum of a logistic problem for each row of `start`, or NaN where it was not reached.

    `newton_move` gives each row's move, and the most that this could change any log-odds. It is not
    `exact` if it uses a bound on the curvature, so that a step only shrinks the error.
    """
    xp = namespace(start)
    # An exact step squares the error, so what is left after one this short is rounding.
    tolerance = float(jnp.finfo(start.dtype).eps) ** (0.35 if exact else 0.7)

    def step(state: tuple) -> tuple:
        theta, _, steps = state
        move, reach = newton_move(theta)
        return theta + safe_length(reach)[:, None] * move, reach, steps + 1

    theta, reach, _ = while_loop(
        lambda state: any_of(state[1] > tolerance) & (state[2] < _MAX_STEPS),
        step,
        (start, xp.ones_like(start[:, 0]), 0),
    )
    return theta * xp.where(reach <= tolerance, 1, xp.nan).astype(theta.dtype)[:, None]


def _with_ones(theta: Array) -> Array:
    xp = namespace(theta)
    return xp.pad(theta, ((0, 0), (0, 1)), constant_values=1)


def ridge(rank: int, l2: Any, bias_l2: Any) -> Array:
    """The penalty on each of a row's factors, and on its bias."""
    xp = namespace(l2, bias_l2)
    return xp.where(xp.arange(rank + 1) < rank, l2, bias_l2)
