"""Changes to a low-rank model that lower its penalty and leave its scores as they are.

Only the penalty pulls along these directions, and weakly, so alternation alone would crawl there.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxclf._core.backend import cholesky, dot, indexed, namespace, svd
from jaxclf._core.base import Array
from jaxclf._core.solver import solve_batch


class Parameters(NamedTuple):
    rows: Array
    """`(rows, rank + 1)`: the factors, then the bias."""
    columns: Array
    intercept: Array

    def transposed(self) -> "Parameters":
        return Parameters(self.columns, self.rows, self.intercept)

    def strengths(self) -> Array:
        """Each factor's squared length: once balanced, twice a singular value of the product."""
        xp = namespace(self)
        return xp.sum(self.rows[:, :-1] ** 2, axis=0) + xp.sum(self.columns[:, :-1] ** 2, axis=0)


def centre_rows(
    theta: Parameters,
    active: Array,
    penalty: Array,
    ones: Array,
) -> Parameters:
    """Hand the best part of what all rows share to the columns' biases and the intercept.

    `active` is 1 for the rows that the loss depends on. The others stay at 0.
    """
    xp = namespace(theta)
    rows, columns, intercept = theta
    factors, count = columns[:, :-1], active.sum()
    gram, along = dot(factors.T, factors), dot(columns[:, -1], factors)
    curvature = xp.diag(count * penalty) + penalty[-1] * xp.pad(gram, (0, 1))
    pull = penalty * rows.sum(axis=0) - penalty[-1] * xp.pad(along, (0, 1))
    shift = ones * solve_batch(curvature[None], pull[None])[0]
    return Parameters(
        rows=rows - active[:, None] * shift[None],
        columns=indexed(columns)[:, -1].set(columns[:, -1] + dot(factors, shift[:-1])),
        intercept=intercept + shift[-1],
    )


def balance(theta: Parameters) -> Parameters:
    """Turn the factors to their principal axes, strongest first, and give both sides one length."""
    xp = namespace(theta)
    u, v = theta.rows[:, :-1], theta.columns[:, :-1]
    if not u.shape[1]:
        return theta
    grams = xp.stack([dot(u.T, u), dot(v.T, v)])
    # Factors that have died out would make these singular.
    floor = 8 * jnp.finfo(u.dtype).eps * xp.trace(grams.sum(axis=0)) + 1e-15
    grams += floor * xp.eye(u.shape[1], dtype=u.dtype)[None]
    root_u, root_v = map(cholesky, grams)
    left, values, right = svd(dot(root_u.T, root_v))
    scale = values[None] ** -0.5
    return theta._replace(
        rows=indexed(theta.rows)[:, :-1].set(dot(u, dot(root_v, right.T) * scale)),
        columns=indexed(theta.columns)[:, :-1].set(dot(v, dot(root_u, left) * scale)),
    )
