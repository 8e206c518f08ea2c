"""From resampled values, of shape `(results, resamples)`, to the ends of their intervals."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri

from jaxclf._core.backend import as_float, namespace
from jaxclf._core.base import Array
from jaxclf._core.order import order_keys, sort_by_key, take
from jaxclf.uncertainty._resampling import Strata
from jaxclf.uncertainty._units import Units


def acceleration_of(
    measure: Callable[[Array], Array],
    weights: Array,
    strata: Strata,
    units: Units,
) -> Array:
    """A sixth of the skewness of each result's linear part: Efron's (1987) formula."""
    results, pull_back = jax.vjp(measure, weights)
    # Each row holds an equal part of its group, which counts as one unit.
    live = (weights > 0).astype(weights.dtype)
    groups, sampled = units.groups, False if units.sampled is None else units.sampled
    if groups is None:
        parts = jnp.where(sampled, live, weights)
    else:
        parts = live / jnp.maximum(_by_group(live, groups), 1)

    def of_result(number: Array) -> Array:
        (influence,) = pull_back(as_float(jnp.arange(len(results)) == number))
        influence = jnp.where(weights > 0, influence, 0)
        if groups is None:
            influence *= jnp.where(sampled, weights, 1)
        else:
            influence = _by_group(influence * weights, groups)
        influence -= jnp.nan_to_num(
            strata.stratum_totals(parts * influence) / strata.stratum_totals(parts)
        )
        influence /= jnp.abs(influence).max()
        return jnp.sum(parts * influence**3) / (6 * jnp.sum(parts * influence**2) ** 1.5)

    return jnp.nan_to_num(lax.map(of_result, jnp.arange(len(results))))


def _by_group(values: Array, groups: Array) -> Array:
    return jnp.zeros_like(values).at[groups].add(values)[groups]


def corrected_tails(tails: Array, values: Array, estimate: Array, acceleration: Array) -> Array:
    gaps = values - estimate[:, None]
    tied = jnp.abs(gaps) <= 4 * float(jnp.finfo(gaps.dtype).eps) * jnp.abs(estimate[:, None])
    below = jnp.nanmean(jnp.where(tied, 0.5, (1 - jnp.sign(gaps)) / 2), axis=-1, keepdims=True)
    least = 0.5 / values.shape[-1]
    bias = ndtri(below.clip(least, 1 - least))
    z = bias + ndtri(tails)
    return ndtr(bias + z / jnp.maximum(1 - acceleration[:, None] * z, 1e-6))


def quantiles(values: Array, tails: Array) -> Array:
    """As `nanquantile`, but each result has its own levels, and may be infinite."""
    xp, defined = namespace(values), (values == values).sum(axis=-1)
    keys = order_keys(values)
    _, order = sort_by_key(xp.where(values == values, keys, jnp.iinfo(keys.dtype).max))
    place = tails * as_float(xp.maximum(defined - 1, 0))[:, None]
    index = xp.nan_to_num(place)
    low, high = (take(values, take(order, f(index).astype(np.int32))) for f in (xp.floor, xp.ceil))
    return xp.where(low == high, low, low * (1 - place % 1) + high * (place % 1))
