"""One small logistic regression for each row, with the columns' factors as its features."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxclf._core.backend import dot, namespace, sum_last, totals
from jaxclf._core.base import Array
from jaxclf._core.solver import Logistic
from jaxclf.factorisation._cell_model import approach_batch, newton, safe_length, solve_batch
from jaxclf.factorisation._responses import Cells, Table

_MOST_EXACT_RANK = 3
_PRODUCTS = 2


class WeakNegatives(NamedTuple):
    """The loss `own[i] * other[j] * (score[i, j] + 2)**2 / 8`, summed over all cells.

    Up to a constant, that is the logistic loss of a negative expanded at 0, where it curves most.
    Being quadratic, its sum over a row needs only the columns' Gram matrix.
    """

    own: Array
    other: Array


def weak_negatives(by_row: Table, columns: int, negatives: Array | None) -> WeakNegatives | None:
    """Spread `negatives` times each row's weight evenly over the columns."""
    if negatives is None:
        return None
    own = negatives * by_row.total()
    return WeakNegatives(own, namespace(own).full(columns, 1 / columns, own.dtype))


def row_discounts(by_row: Table) -> Array:
    """What to scale each row's weights by, so that the busiest rows do not decide the factors."""
    mass = by_row.total()
    return namespace(mass).where(mass > 0, mass, 1) ** (-1 / 3)


class Regressions(NamedTuple):
    """Group i scores its partner j as `theta[i] @ [*features[j], ones] + offsets[j]`."""

    table: Table
    features: Array
    offsets: Array
    ones: Array
    """1, or 0 for a model without biases."""
    penalty: Array
    """The ridge penalty on each entry of `theta`."""
    weak: WeakNegatives | None

    def step(self, theta: Array, relaxation: Any) -> tuple[Array, Array]:
        """A Newton step that raises no group's objective, and what all of it would gain."""
        exact = self.features.shape[1] <= _MOST_EXACT_RANK
        gradient, move = self._exact_move(theta) if exact else self._rough_move(theta)
        length = safe_length(self.reach(move), relaxation)
        return theta + length[:, None] * move, -(gradient * move).sum(axis=1) / 2

    def minimise(self) -> Array:
        """Every group's optimum, or NaN where it was not reached."""

        def newton_move(theta: Array) -> tuple[Array, Array]:
            _, move = self._exact_move(theta)
            return move, self.reach(move)

        xp, dtype = namespace(self.offsets), self.offsets.dtype
        return newton(newton_move, xp.zeros((self.table.size, len(self.penalty)), dtype))

    def joint_move(self, theta: Array) -> tuple[Array, Array]:
        """Newton's move for all groups together with a shift of every score, which is free."""

        def finish(gradient: Array, hessian: Array, pull: Array) -> tuple[Array, Array, Array]:
            uptake = self.solve(hessian, hessian[..., -1])
            left = gradient[:, -1] - (uptake * (gradient + pull)).sum(axis=1)
            return -self.solve(hessian, gradient + pull), uptake, left

        # Each group would take up part of a shift. What is left is a problem in one unknown.
        move, uptake, left = self.expand(theta, finish, self.penalty[None] * theta)
        curvature = self.penalty[-1] * uptake[:, -1].sum()
        shift = -left.sum() / namespace(theta).where(curvature > 0, curvature, 1)
        return move - shift * uptake, shift

    def design(self) -> Array:
        """What `theta` multiplies: `(partners, rank + 1)`."""
        xp = namespace(self.offsets)
        return xp.column_stack([self.features, xp.broadcast_to(self.ones, self.offsets.shape)])

    def reach(self, move: Array) -> Array:
        """The most that each group's move could change any log-odds."""
        xp = namespace(move)
        lengths = xp.sum(self.features**2, axis=1)
        longest = lengths[lengths.argmax()]  # XLA would compile `max` to three kernels.
        return xp.sqrt(longest * xp.sum(move[:, :-1] ** 2, axis=1)) + xp.abs(move[:, -1])

    def expand(self, theta: Array, finish: Callable[..., Any], *more: Array) -> Any:
        """`finish(gradient, hessian, *more)` without the penalty, a tile of groups at a time."""
        weak, gram = self._weak_terms(theta)

        def visit(cells: Cells, own: tuple) -> tuple[Array, ...]:
            x, (_, slope, curvature) = self._terms(cells, own[0])
            return x.transpose_times(slope), x.gram(curvature), sum_last(curvature)

        def complete(sums: tuple, own: tuple) -> Any:
            (gradient, hessian, corner), (_, weak, *more) = sums, own
            if hessian.shape[1] > hessian.shape[2]:  # The last column is cheaper once a group.
                xp = namespace(hessian)
                hessian = xp.dstack(
                    [hessian, xp.column_stack([hessian[:, -1], self.ones * corner])]
                )
            if weak is not None:
                gradient, hessian = gradient + weak[0], hessian + weak[1][..., None] * gram[None]
            return finish(gradient, hessian, *more)

        return self.table.sum(visit, (theta, weak, *more), complete, width=theta[0].size ** 2)

    def solve(self, hessian: Array, vectors: Array) -> Array:
        """With the penalty added to the loss's Hessian."""
        return solve_batch(hessian, self.penalty, vectors)

    def loss(self, theta: Array) -> Logistic:
        """The loss summed over all groups, without the penalty, as all scores shift together."""

        def visit(cells: Cells, theta: Array) -> tuple[Array, ...]:
            x, (value, slope, curvature) = self._terms(cells, theta)
            return sum_last(value), *(x.transpose_times(a)[:, -1] for a in (slope, curvature))

        value, slope, curvature = totals(*self.table.sum(visit, theta))
        if self.weak is None:
            return Logistic(value, slope, curvature)
        share, gram, theta = self.weak.own, self._gram(self.weak), _with_ones(theta)
        pull = share[:, None] * dot(theta, gram)
        curvature += share.sum() * gram[-2, -2]
        return Logistic(value + (pull * theta).sum() / 2, slope + pull[:, -2].sum(), curvature)

    def _exact_move(self, theta: Array) -> tuple[Array, Array]:
        def finish(gradient: Array, hessian: Array, pull: Array) -> tuple[Array, Array]:
            return gradient + pull, -self.solve(hessian, gradient + pull)

        return self.expand(theta, finish, self.penalty[None] * theta)

    def _rough_move(self, theta: Array) -> tuple[Array, Array]:
        """A few conjugate gradients, whose cost is linear in the rank."""
        weak, gram = self._weak_terms(theta)

        def derivatives(cells: Cells, theta: Array) -> tuple[tuple[Array, Array], Array]:
            x, (_, slope, curvature) = self._terms(cells, theta)
            return (x.transpose_times(slope), sum_last(curvature)), curvature

        def data_times(cells: Cells, vectors: Array) -> Array:
            x = cells.design(self.features, self.ones)
            return x.transpose_times(cells.positive * x.times(vectors))

        def hessian_times(vectors: Array) -> Array:
            product = curvatures.sum(data_times, vectors) + self.penalty[None] * vectors
            return product if weak is None else product + weak[1] * dot(vectors, gram)

        (gradient, total), curvatures = self.table.sum_and_reweigh(derivatives, theta)
        # A typical partner preconditions as well as each group's own, and costs no product.
        diagonal = total[:, None] * self._typical_squares()[None] + self.penalty[None]
        gradient = gradient + self.penalty[None] * theta
        if weak is not None:
            gradient, diagonal = gradient + weak[0], diagonal + weak[1] * gram.diagonal()[None]
        return gradient, -approach_batch(hessian_times, diagonal, gradient, _PRODUCTS)

    def _typical_squares(self) -> Array:
        """The mean square of each column of the design, over the partners that have factors."""
        xp, squares = namespace(self.offsets), self.features**2
        count = xp.sign(sum_last(squares)).sum()
        return xp.append(squares.sum(axis=0) / xp.maximum(count, 1), self.ones)

    def _terms(self, cells: Cells, theta: Array) -> tuple[Any, Logistic]:
        x = cells.design(self.features, self.ones)
        return x, cells.logistic(x.times(theta) + cells.lookup(self.offsets))

    def _weak_terms(self, theta: Array) -> tuple[Any, Any]:
        """Each group's gradient, and its multiple of the Hessian that all share."""
        if self.weak is None:
            return None, None
        share, gram = self.weak.own[:, None], self._gram(self.weak)
        return (share * dot(_with_ones(theta), gram[:, :-1]), share), gram[:-1, :-1]

    def _gram(self, weak: WeakNegatives) -> Array:
        """The weak negatives' Hessian in `[*theta, 1]`, for a group whose `own` is 1."""
        design = namespace(self.offsets).column_stack([self.design(), self.offsets + 2])
        return dot(design.T * weak.other[None], design) / 4


def _with_ones(theta: Array) -> Array:
    return namespace(theta).pad(theta, ((0, 0), (0, 1)), constant_values=1)


def ridge(rank: int, l2: Any, bias_l2: Any) -> Array:
    """The penalty on each of a row's factors, and on its bias."""
    xp = namespace(l2, bias_l2)
    return xp.where(xp.arange(rank + 1) < rank, l2, bias_l2)
