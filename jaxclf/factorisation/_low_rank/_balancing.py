"""Changes to a low-rank model that lower its penalty and leave its scores as they are.

Only the penalty pulls along these directions, and weakly, so alternation alone would crawl there.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import cholesky, dot, namespace, svd
from jaxclf._core.base import Array


class Parameters(NamedTuple):
    rows: Array
    """`(rows, rank + 1)`: the factors, then the bias."""
    columns: Array
    intercept: Array

    def transposed(self) -> "Parameters":
        return Parameters(self.columns, self.rows, self.intercept)

    def fields(self) -> dict[str, Any]:
        """As those of a `LowRank`."""
        return {
            "row_factors": self.rows[:, :-1],
            "column_factors": self.columns[:, :-1],
            "row_biases": self.rows[:, -1],
            "column_biases": self.columns[:, -1],
            "intercept": self.intercept,
        }

    def squares(self) -> Array:
        """Each factor's squared length, then the biases'. Once balanced, twice a singular value."""
        xp = namespace(self.rows)
        return xp.sum(xp.concatenate([self.rows, self.columns]) ** 2, axis=0)


def balance(theta: Parameters) -> Parameters:
    """Turn the factors to their principal axes, strongest first, and give both sides one length."""
    xp = namespace(theta.rows)
    u, v = theta.rows[:, :-1], theta.columns[:, :-1]
    if not u.shape[1]:
        return theta
    grams = dot(u.T, u), dot(v.T, v)
    # Factors that have died out would make these singular.
    identity = np.eye(u.shape[1], dtype=u.dtype)
    floor = 8 * float(jnp.finfo(u.dtype).eps) * xp.sum((grams[0] + grams[1]) * identity) + 1e-15
    root_u, root_v = (cholesky(gram + floor * identity) for gram in grams)
    left, values, right = svd(dot(root_u.T, root_v))

    def turned(side: Array, axes: Array) -> Array:
        return xp.column_stack([dot(side[:, :-1], axes) / xp.sqrt(values)[None], side[:, -1]])

    rows = turned(theta.rows, dot(root_v, right.T))
    columns = turned(theta.columns, dot(root_u, left))
    return Parameters(rows, columns, theta.intercept)


def centre(
    theta: Parameters, values: Array, active: tuple[Array, Array], penalty: Array, ones: Array
) -> Parameters:
    """Hand the best part of what all rows share to the columns' biases, and the other way round.

    With shifts s and t, `u.v = (u - s).(v - t) + u.t + s.v - s.t`, and the biases and the intercept
    take up the last three terms. `theta` must be balanced, with these singular `values`, so that
    the penalty is a sum of parabolas, one in each entry of s and t. The biases' means then go to
    the intercept. `active` is 1 for the rows, and columns, that the loss depends on.
    """
    xp = namespace(values)
    l2, bias_l2 = penalty[:-1], penalty[-1]
    sides = [xp.column_stack(parts) for parts in zip(theta[:2], active, strict=True)]
    # For each side, the products of its biases and of its ones with `[factors, biases, ones]`.
    row_sums, column_sums = (dot(side[:, -2:].T, side) for side in sides)

    def shift(own: Array, other: Array) -> Array:
        pull = l2 * own[1, :-2] - bias_l2 * other[0, :-2]
        return ones * pull / (l2 * own[1, -1] + bias_l2 * values)

    def moved(side: Array, sums: Array, own: Array, other: Array) -> tuple[Array, Array]:
        factors, biases, active = side[:, :-2], side[:, -2], side[:, -1]
        mean = (sums[1, -2] + xp.sum(sums[1, :-2] * other)) / xp.maximum(sums[1, -1], 1)
        biases = biases + xp.sum(factors * other[None], axis=1) - active * mean
        return xp.column_stack([factors - active[:, None] * own[None], biases]), mean

    s, t = shift(row_sums, column_sums), shift(column_sums, row_sums)
    rows, row_mean = moved(sides[0], row_sums, s, t)
    columns, column_mean = moved(sides[1], column_sums, t, s)
    return Parameters(rows, columns, theta.intercept + row_mean + column_mean - xp.sum(s * t))
