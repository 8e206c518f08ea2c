"""Keeping the share of negatives that score highest."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.order import order_keys, running_total, sort_by_key, take
from jaxclf.losses._batch import Batch

_WIDEST_SHIFT = 32.0


def keep_hardest(batch: Batch, share: jax.Array, smoothing: jax.Array | None) -> Batch:
    """Take the mass from the other negatives. Those tied at the cut-off share what is left."""
    mass = jnp.where(batch.positive, 0, batch.class_shares())
    keys = order_keys(batch.scores)
    _, order = sort_by_key(~keys)
    reached = running_total(take(lax.stop_gradient(mass), order))[1:]
    last = order[lax.argmax(reached >= share * reached[-1], 0, jnp.int32)]
    if smoothing is None:
        above, tied = keys > keys[last], keys == keys[last]
        left, wanted = share - mass.sum(where=above), mass.sum(where=tied)
        kept = jnp.where(above, 1, jnp.where(tied, left / jnp.where(wanted > 0, wanted, 1), 0))
    else:
        kept = _fade_out(
            (batch.scores - lax.stop_gradient(batch.scores[last])) / smoothing, mass, share
        )
    return batch._replace(mass=jnp.where(batch.positive, batch.mass, mass * jnp.maximum(kept, 0)))


def _fade_out(heights: jax.Array, mass: jax.Array, share: jax.Array) -> jax.Array:
    """`sigmoid(heights + shift)`, with the shift that keeps the given share of the mass."""

    def excess(shift: jax.Array) -> jax.Array:
        return jnp.sum(mass * jax.nn.sigmoid(heights + shift)) - share

    def halve(step: jax.Array, shift: jax.Array) -> jax.Array:
        return shift - jnp.sign(excess(shift)) * jnp.ldexp(_WIDEST_SHIFT, -step - 1).astype(
            mass.dtype
        )

    halvings = jnp.finfo(mass.dtype).nmant + 5
    shift = lax.stop_gradient(lax.fori_loop(0, halvings, halve, jnp.zeros_like(share)))
    # Two Newton steps that go nowhere give the shift its first and second derivatives.
    for _ in range(2):
        value, slope = jax.value_and_grad(excess)(shift)
        shift -= (value - lax.stop_gradient(value)) / (slope + 1e-6 * mass.max() + 1e-15)
    return jax.nn.sigmoid(heights + shift)
