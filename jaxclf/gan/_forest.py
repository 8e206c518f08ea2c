"""A random forest, as a judge of tables."""

import math

import chex
import jax
import jax.numpy as jnp

from jaxclf._core.backend import fetch, is_sharded, is_transformed, map_in_turn
from jaxclf._core.base import Array
from jaxclf.scorers import fit_tree

_TREES, _DEPTH, _FEWEST_COLUMNS = 48, 12, 32


def forest_scores(key: chex.PRNGKey, x: Array, labels: Array, unseen: Array) -> jax.Array:
    """The mean share of positives, less a half. Each tree gets its own weights and columns."""
    (rows, columns), (for_rows, for_columns) = x.shape, jax.random.split(key)
    count = min(columns, max(_FEWEST_COLUMNS, 2 * math.isqrt(columns)))
    order = jnp.argsort(jax.random.uniform(for_columns, (_TREES, columns)), axis=1)
    positives = jnp.sum(labels, dtype=x.dtype)
    balance = 1 / jnp.where(labels, positives, rows - positives)
    weights = jax.random.exponential(for_rows, (_TREES, rows), x.dtype) * balance[None]
    items = order[:, :count], weights
    if not (is_transformed() or is_sharded(x)):  # Small trees then compile nothing.
        x, labels, unseen, items = fetch((x, labels, unseen, items))

    def one(item: tuple[Array, Array]) -> Array:
        own, weights = item
        tree = fit_tree(x[:, own], labels, max_depth=_DEPTH, weights=weights).model
        return tree.predict_proba(unseen[:, own])

    return jnp.asarray(map_in_turn(one, items).mean(axis=0) - 0.5)
