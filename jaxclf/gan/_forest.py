"""A random forest, as a judge of tables."""

import math

import chex
import jax
import jax.numpy as jnp

from jaxclf._core.backend import map_in_turn
from jaxclf._core.base import Array
from jaxclf.scorers import fit_tree

_TREES, _DEPTH, _FEWEST_COLUMNS = 48, 12, 32


def draw_trees(key: chex.PRNGKey, x: Array, labels: Array) -> tuple[jax.Array, jax.Array]:
    """Each tree's own columns, and its weights for the rows. The classes count alike."""
    (rows, columns), (for_rows, for_columns) = x.shape, jax.random.split(key)
    count = min(columns, max(_FEWEST_COLUMNS, 2 * math.isqrt(columns)))
    order = jnp.argsort(jax.random.uniform(for_columns, (_TREES, columns)), axis=1)
    positives = jnp.sum(labels, dtype=x.dtype)
    balance = 1 / jnp.where(labels, positives, rows - positives)
    weights = jax.random.exponential(for_rows, (_TREES, rows), x.dtype) * balance[None]
    return order[:, :count], weights


def forest_scores(x: Array, labels: Array, unseen: Array, draws: tuple[Array, Array]) -> jax.Array:
    """The trees' mean share of positives, less a half."""

    def one(draw: tuple[Array, Array]) -> Array:
        own, weights = draw
        tree = fit_tree(x[:, own], labels, max_depth=_DEPTH, weights=weights).model
        return tree.predict_proba(unseen[:, own])

    return jnp.asarray(map_in_turn(one, draws).mean(axis=0) - 0.5)
