"""Drawing a resample: how often each row comes up."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import IN_BOUNDS, indexed, namespace, random_bits
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits
from jaxclf._core.order import running_total

_MANY = 1e4
"""Past this a Poisson count is all but normal, and JAX's own draws lose their spread."""


class Strata(NamedTuple):
    """Units to draw, each a row or a group, lined up by stratum. Those without weight come last."""

    place: Array
    """Where each row's unit stands in the line."""
    first_stratum: Array
    both_strata: Array

    @classmethod
    def of(cls, positive: Array, live: Array, groups: Array | None) -> "Strata":
        """The second stratum is the units that hold a `positive`."""
        xp = namespace(live)
        positive = positive & live
        if groups is not None:
            positive, live = (
                indexed(xp.zeros_like(live))[groups].max(rows) for rows in (positive, live)
            )
        first, second, dead = map(running_total, (live & ~positive, positive, ~live))
        place = xp.where(positive, first[-1] + second[:-1], first[:-1])
        place = xp.where(live, place, first[-1] + second[-1] + dead[:-1])
        return cls(place if groups is None else place[groups], first[-1], first[-1] + second[-1])

    def draw(self, seeds: Array) -> Array:
        """For each place, one drawn from its stratum. Units without weight draw themselves.

        `seeds` is `(2,)`, or in NumPy `(resamples, 2)`.
        """
        xp = namespace(seeds)
        slots = xp.arange(len(self.place), dtype=np.int32)
        # JAX's own generator would take longer than all the rest of a resample.
        bits = hash_bits(hash_bits(slots.astype(np.uint32) + seeds[..., :1]) ^ seeds[..., 1:])
        first, both = self.first_stratum, self.both_strata
        start = xp.where(slots < first, 0, xp.where(slots < both, first, slots))
        size = xp.where(slots < first, first, xp.where(slots < both, both - first, 0))
        with jax.enable_x64(True):  # `lax.mulhi` cannot be sharded.
            scaled = bits.astype(np.uint64)
            scaled *= size.astype(np.uint64)
            scaled >>= 32
            return start + scaled.astype(np.int32)

    def counts(self, drawn: Array) -> Array:
        """How often each place was drawn."""
        if isinstance(drawn, np.ndarray):
            counts = np.empty_like(drawn)
            for row, each in zip(counts, drawn, strict=True):
                row[:] = np.bincount(each, minlength=len(each))
            return counts
        return jnp.zeros_like(drawn).at[drawn].add(1, **IN_BOUNDS)

    def stratum_totals(self, values: Array) -> Array:
        """For each row, the sum of `values` over the rows of its stratum."""
        first = self.place < self.first_stratum
        return jnp.where(first, values.sum(where=first), values.sum(where=~first))

    def reweigh(self, key: chex.PRNGKey, weights: Array) -> Array:
        """A resample of rows that each stand for `weights` rows, however many those are."""
        if str(jax.random.key_impl(key)) != "threefry2x32":  # JAX's Poisson takes no other.
            key = jax.random.wrap_key_data(jnp.asarray(random_bits(key, (2,))), impl="threefry2x32")
        few = jax.random.poisson(key, weights.clip(max=_MANY)).astype(weights.dtype)
        noise = jax.random.normal(jax.random.fold_in(key, 1), weights.shape, weights.dtype)
        counts = jnp.where(weights > _MANY, weights + jnp.sqrt(weights) * noise, few)
        drawn = self.stratum_totals(counts)
        return counts * (self.stratum_totals(weights) / jnp.where(drawn > 0, drawn, 1))
