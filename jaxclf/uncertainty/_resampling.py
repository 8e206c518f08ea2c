"""Drawing a resample: how often each row comes up."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxclf._core.loop import hash_bits
from jaxclf._core.order import running_total


class Strata(NamedTuple):
    """Units to draw, each a row or a group, lined up by stratum. Those without weight come last."""

    place: jax.Array
    """Where each row's unit stands in the line."""
    first_stratum: jax.Array
    both_strata: jax.Array

    @classmethod
    def of(cls, positive: jax.Array, live: jax.Array, groups: jax.Array | None) -> "Strata":
        """The second stratum is the units that hold a `positive`."""
        positive &= live
        if groups is not None:
            positive, live = (
                jnp.zeros_like(live).at[groups].max(rows) for rows in (positive, live)
            )
        first, second, dead = map(running_total, (live & ~positive, positive, ~live))
        place = jnp.where(positive, first[-1] + second[:-1], first[:-1])
        place = jnp.where(live, place, first[-1] + second[-1] + dead[:-1])
        return cls(place if groups is None else place[groups], first[-1], first[-1] + second[-1])

    def draw(self, key: chex.PRNGKey) -> jax.Array:
        """For each place, one drawn from its stratum. Units without weight draw themselves."""
        slots = jnp.arange(len(self.place), dtype=jnp.int32)
        seeds = jax.random.bits(key, (2,), jnp.uint32)
        # JAX's own generator would take longer than all the rest of a resample.
        bits = hash_bits(hash_bits(slots.astype(jnp.uint32) + seeds[0]) ^ seeds[1])
        start = jnp.where(slots < self.first_stratum, 0, self.first_stratum)
        size = jnp.where(slots < self.first_stratum, self.first_stratum, self.both_strata - start)
        with jax.enable_x64(True):  # `lax.mulhi` cannot be sharded.
            offset = (bits.astype(jnp.uint64) * size.astype(jnp.uint64) >> 32).astype(jnp.int32)
        return jnp.where(slots < self.both_strata, start + offset, slots)

    def counts(self, drawn: jax.Array) -> jax.Array:
        """How often each place was drawn."""
        slots = jnp.zeros_like(drawn).at[drawn]
        return slots.add(1, mode="promise_in_bounds", wrap_negative_indices=False)

    def stratum_totals(self, values: jax.Array) -> jax.Array:
        """For each row, the sum of `values` over the rows of its stratum."""
        first = self.place < self.first_stratum
        return jnp.where(first, values.sum(where=first), values.sum(where=~first))

    def reweigh(self, key: chex.PRNGKey, weights: jax.Array) -> jax.Array:
        """A resample of rows that each stand for `weights` rows, however many those are."""
        counts = jax.random.poisson(key, weights).astype(weights.dtype)
        drawn = self.stratum_totals(counts)
        return counts * self.stratum_totals(weights) / jnp.where(drawn > 0, drawn, 1)
