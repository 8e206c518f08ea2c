"""Exact Shapley values of one tree, in two passes over its nodes (Yu, Bifet, Read and Xu, 2022).

Let each player be present with chance t. A split whose player is present follows the row, and any
other takes both sides by their weight. A Shapley value is the integral over t of the mean score's
slope in that player's chance (Owen, 1972). That is a polynomial, so a few points give it exactly.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import TileCells
from jaxclf._core.base import Array


class Paths(NamedTuple):
    """For each node, what concerns the step into it from its parent. Children follow parents."""

    parent: jax.Array
    player: jax.Array
    earlier: jax.Array
    """The nearest ancestor whose step had the same player, or else the root."""
    share: jax.Array
    """Of the weight that passes all this player's steps so far. It is 1 at the root."""
    is_left: jax.Array
    value: jax.Array
    """0 but in leaves."""
    baseline: jax.Array
    used: jax.Array
    """How many nodes precede the padding."""

    @classmethod
    def of(cls, left: Any, player: Any, value: Any, weight: Any) -> "Paths":
        """`player` is that of each node's split. Only leaves need a `value` and a `weight`."""
        size, count = len(left), jnp.maximum(left.max() + 2, 1)
        nodes, splits = jnp.arange(size, dtype=np.int32), left >= 0
        children = jnp.where(splits[None], jnp.stack([left, left + 1]), size)
        parent = jnp.zeros_like(nodes).at[children].set(nodes[None], mode="drop")
        used = (left[parent] == nodes) | (left[parent] + 1 == nodes) | (nodes == 0)
        player, weight = player[parent], jnp.where(used & ~splits, weight, 0).astype(value.dtype)
        value = jnp.where(used & ~splits, value, 0)
        baseline = (value * weight).sum() / jnp.maximum(weight.sum(), 1e-30)
        weight = lax.fori_loop(
            1, count, lambda i, w: w.at[parent[count - i]].add(w[count - i]), weight
        )

        def searching(ancestor: jax.Array) -> jax.Array:
            return (ancestor > 0) & (player[ancestor] != player)

        earlier = lax.while_loop(
            lambda a: searching(a).any(), lambda a: jnp.where(searching(a), parent[a], a), parent
        )
        own = jnp.maximum(weight / weight[parent], 1e-12)
        share = lax.fori_loop(
            1, count, lambda i, s: s.at[i].multiply(s[earlier[i]]), own.at[0].set(1)
        )
        return cls(
            parent,
            player,
            earlier,
            jnp.maximum(share, 1e-30),
            left[parent] == nodes,
            value,
            baseline,
            count,
        )


def shapley_values(paths: Paths, goes_left: Array, players: int, points: int) -> jax.Array:
    """`(players + 1, n)`, with the baseline last. `goes_left` has shape `(nodes, n)`."""
    (size, rows), dtype = goes_left.shape, paths.value.dtype
    places, weights = np.polynomial.legendre.leggauss(points)
    t, dt = ((places + 1) / 2).astype(dtype)[:, None], (weights / 2).astype(dtype)[:, None]
    agrees = goes_left[paths.parent] == paths.is_left[:, None]

    def factor(node: jax.Array, follows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The chance of passing all the steps of this node's player, and its slope in t."""
        slope = follows[node].astype(dtype)[None] - paths.share[node]
        return paths.share[node] + t * slope, slope

    def follow(node: jax.Array, follows: jax.Array) -> jax.Array:
        return follows.at[node].set(follows[paths.earlier[node]] & agrees[node])

    follows = lax.fori_loop(1, paths.used, follow, jnp.ones((size, rows), bool))

    def down(node: jax.Array, reach: jax.Array) -> jax.Array:
        ours, before = (factor(each, follows)[0] for each in (node, paths.earlier[node]))
        return reach.at[node].set(reach[paths.parent[node]] * (ours / before))

    reach = lax.fori_loop(1, paths.used, down, jnp.ones((size, points, rows), dtype))

    def up(step: jax.Array, below: jax.Array) -> jax.Array:
        node = paths.used - step
        return below.at[paths.parent[node]].add(below[node])

    below = lax.fori_loop(1, paths.used, up, reach * paths.value[:, None, None])

    def credit(node: jax.Array, values: jax.Array) -> jax.Array:
        # Only a player's last step on a path counts, so each takes back the one before.
        (ours, slope), (before, earlier) = (
            factor(each, follows) for each in (node, paths.earlier[node])
        )
        terms = dt * below[node] * (slope / ours - earlier / before)
        return values.at[paths.player[node]].add(sum(terms))

    start = jnp.zeros((players + 1, rows), dtype).at[-1].set(paths.baseline)
    return lax.fori_loop(1, paths.used, credit, start)


def rows_at_once(nodes: int, points: int) -> int:
    return max(16, min(1024, TileCells.SHAPLEY // (nodes * points)))
