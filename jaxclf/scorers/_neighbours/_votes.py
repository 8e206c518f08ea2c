"""How neighbours vote: the nearest first, each with its weight, until k votes are cast."""

import numpy as np

from jaxclf._core.backend import indexed, namespace, ratio
from jaxclf._core.base import Array
from jaxclf._core.order import take

_FAINTEST = 1e-30


def voting_weights(weights: Array, k: int) -> Array:
    """Neither a weight's excess over k nor the scale of weights below 1 changes a vote."""
    xp = namespace(weights)
    scaled = weights / xp.minimum(weights.max(), 1)
    return xp.where(weights > 0, xp.clip(scaled, _FAINTEST, k), 0)


def rows_counted(weights: Array) -> Array:
    """How many of the k places each row fills."""
    xp = namespace(weights)
    return xp.where(weights == 0, 0, xp.clip(weights, 1, 2**24))


def closeness(distances: Array, weights: Array) -> Array:
    """1 / distance, relative to the nearest. So any rows at distance 0 vote alone."""
    xp, farther = namespace(distances), (distances > 0) & (weights > 0)
    return xp.where(farther, distances[:, :1] / xp.where(farther, distances, 1), 1)


def shares(weights: Array, positive: Array, worth: Array) -> Array:
    """Each query's share of positive votes, for each budget of 1 to k votes.

    All are `(queries, k)`, nearest first. Each of a neighbour's votes counts as `worth`.
    """
    xp, k = namespace(weights), weights.shape[1]
    tallies = xp.stack(
        [xp.ones_like(worth), xp.where(positive, 0, worth), xp.where(positive, worth, 0)]
    )
    before = xp.pad(xp.cumsum(tallies * weights[None], axis=2)[..., :-1], ((0, 0), (0, 0), (1, 0)))

    # Every row before `last` casts all its weight, and that one what is left of the budget.
    budgets = xp.arange(1, k + 1, dtype=np.int32)[None]
    first_budget = xp.nan_to_num(before[0].clip(max=k)).astype(np.int32)
    starts = indexed(xp.zeros(weights.shape, np.int32))[
        xp.arange(len(weights))[:, None], first_budget
    ]
    last = xp.minimum(xp.cumsum(starts.add(1, mode="drop"), axis=1, dtype=np.int32), budgets) - 1
    weight, spent, *picked = take(xp.concatenate([weights[None], before, tallies[1:]]), last[None])
    final = xp.minimum(weight, budgets.astype(weights.dtype) - spent)
    against, behind = (picked[side] + picked[2 + side] * final for side in (0, 1))
    return ratio(behind, against + behind).astype(behind.dtype)
