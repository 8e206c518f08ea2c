"""Learning from positives only: every cell of the table counts as a weak negative."""

from typing import NamedTuple

from jaxclf._core.backend import dot, namespace
from jaxclf._core.base import Array
from jaxclf.factorisation._responses import Table


class WeakNegatives(NamedTuple):
    """The loss `own[i] * other[j] * (score[i, j] + 2)**2 / 8`, summed over all cells.

    Up to a constant, that is the logistic loss of a negative expanded at 0, where it curves most.
    Being quadratic, its sum over a row needs only the columns' Gram matrix.
    """

    own: Array
    other: Array

    def transposed(self) -> "WeakNegatives":
        return WeakNegatives(self.other, self.own)

    def gram(self, design: Array, offsets: Array) -> Array:
        """For scores `design @ theta + offsets`, the Hessian in `[*theta, 1]` when `own` is 1."""
        xp = namespace(design)
        design = xp.column_stack([design, offsets + 2])
        return dot(design.T * self.other[None], design) / 4


def weak_negatives(by_row: Table, columns: int, negatives: Array | None) -> WeakNegatives | None:
    """Spread `negatives` times each row's weight evenly over the columns."""
    xp = namespace(by_row)
    if negatives is None:
        return None
    own = negatives * by_row.mass()
    return WeakNegatives(own, xp.full(columns, 1 / columns, own.dtype))


def row_discounts(by_row: Table) -> Array:
    """What to scale each row's weights by, so that the busiest rows do not decide the factors."""
    xp = namespace(by_row)
    mass = by_row.mass()
    return xp.where(mass > 0, mass, 1) ** (-1 / 3)
