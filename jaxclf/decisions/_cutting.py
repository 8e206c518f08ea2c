"""What the ways to choose a threshold share."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jaxclf._core.backend import as_float, is_float, namespace, narrow_upwards
from jaxclf._core.base import Array
from jaxclf._core.inputs import Examples, StaticFunction, refuse_wide_integers
from jaxclf._core.order import exceeds, order_keys
from jaxclf.metrics import Confusion


def costs_of(cost: Callable[[Confusion], Array], counts: Confusion) -> Array:
    """Call a user's `cost` on the counts at many thresholds."""
    StaticFunction(cost).require_arguments("cost", "lambda counts: counts.error", 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        costs = as_float(cost(jax.tree.map(as_float, counts)))
    if costs.shape != counts.tp.shape:
        raise ValueError(
            f"`cost` must give one value for each threshold, shape {counts.tp.shape}, but gave "
            f"{costs.shape}. Write it elementwise, with `jnp.where` and `jnp.maximum`."
        )
    return costs


def with_float_scores(examples: Examples) -> Examples:
    """With scores of the type that their threshold will have."""
    if is_float(examples.scores):
        return examples
    refuse_wide_integers("scores", examples.scores.ravel())
    scores = rounded_up(examples.scores)
    return dataclasses.replace(
        examples, scores=narrow_upwards(scores) if examples.wants_jax else scores
    )


def rounded_up(integers: Array) -> Array:
    """As floats. Rounding up keeps `integers > t` for every float `t`."""
    xp, nearest = namespace(integers), as_float(integers)
    return xp.where(exceeds(integers, nearest), xp.nextafter(nearest, np.inf), nearest)


def midway(low: Array, high: Array) -> Array:
    """The threshold halfway between two scores, or `low` if no float lies there."""
    with np.errstate(invalid="ignore"):
        middle = low / 2 + high / 2
    between = (order_keys(low) < order_keys(middle)) & (order_keys(middle) < order_keys(high))
    return namespace(low, high).where(between, middle, low)
