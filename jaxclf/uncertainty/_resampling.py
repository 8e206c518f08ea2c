"""Drawing a resample: how often each row comes up."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    by_platform,
    host_tiles,
    indexed,
    known_or,
    namespace,
    special_functions,
)
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits
from jaxclf._core.order import running_total, take

_LARGEST_EXACT_MEAN, _LARGEST_EXACT_COUNT = 4, 18
"""A Poisson count of mean 4 exceeds 18 less often than once in 2^23 draws."""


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
        """`(resamples, n)`: for each place, one of its stratum. A weightless unit draws itself."""
        with jax.enable_x64(True):
            return _draw(seeds, *self._ranges()).astype(np.int32)

    def counts(self, seeds: Array, weights: Array) -> Array:
        """`(resamples, n)`: each row's weight, times how often its unit was drawn."""
        if isinstance(seeds, jax.Array):

            def one(seeds: jax.Array) -> Array:
                drawn = self.draw(seeds[None])[0]
                cells = jnp.zeros_like(drawn).at[drawn]
                tally = cells.add(1, mode="promise_in_bounds", wrap_negative_indices=False)
                return take(tally, self.place).astype(weights.dtype) * weights

            # On a CPU, a batch of scatters takes twice as long as one after another.
            return by_platform(partial(jax.lax.map, one), jax.vmap(one), seeds)
        ranges, counts = self._ranges(), np.empty((len(seeds), len(weights)))
        place = slice(None) if (self.place == ranges[0]).all() else self.place.astype(np.intp)
        for tile in host_tiles(len(seeds), len(weights)):
            for row, drawn in zip(counts[tile], _draw(seeds[tile], *ranges), strict=True):
                row[:] = np.bincount(drawn, minlength=len(row))[place]
        return counts if (weights == 1).all() else np.multiply(counts, weights[None], out=counts)

    def _ranges(self) -> list[Array]:
        """Each place, with the start and the size of its stratum."""
        xp, first, both = namespace(self), self.first_stratum, self.both_strata
        slots = xp.arange(len(self.place), dtype=np.int32)[None]
        start = xp.where(slots < first, 0, xp.where(slots < both, first, slots))
        size = xp.where(slots < first, first, xp.where(slots < both, both - first, 0))
        return [slots.astype(np.uint32), start.astype(np.int64), size.astype(np.int64)]

    def stratum_totals(self, values: Array) -> Array:
        """For each row, the sum of `values` over the rows of its stratum."""
        xp = namespace(values)
        first = xp.broadcast_to(self.place < self.first_stratum, values.shape)
        totals = (xp.where(rows, values, 0).sum(axis=-1, keepdims=True) for rows in (first, ~first))
        return xp.where(first, *totals)

    def reweigh(self, seeds: Array, weights: Array) -> Array:
        """A resample of rows that each stand for `weights` rows, however many those are."""
        bits, weights = _random_words(seeds, self.place[None].astype(np.uint32)) >> 9, weights[None]
        counts = poisson_quantiles((bits.astype(weights.dtype) + 0.5) * 2.0**-23, weights)
        drawn = self.stratum_totals(counts)
        return counts * (self.stratum_totals(weights) / namespace(drawn).where(drawn > 0, drawn, 1))


def _draw(seeds: Array, slots: Array, start: Array, size: Array) -> Array:
    drawn = _random_words(seeds, slots).astype(np.int64)  # `lax.mulhi` cannot be sharded.
    drawn *= size
    drawn >>= 32
    drawn += start
    return drawn


def poisson_quantiles(shares: Array, means: Array) -> Array:
    """The Poisson counts with these `means` at which the distribution function reaches `shares`.

    Small means add up their probabilities. The others correct a normal quantile for skew and
    kurtosis, by the Cornish-Fisher expansion. `jax.random.poisson` takes seconds to compile.
    """
    xp, small = namespace(shares), means <= _LARGEST_EXACT_MEAN
    mean = means.clip(max=_LARGEST_EXACT_MEAN)
    counts, probability = xp.zeros(shares.shape, np.int8), xp.exp(-mean)
    total = probability
    for count in range(1, _LARGEST_EXACT_COUNT + 1):
        counts += (shares > total).astype(np.int8)
        probability = probability * (mean / count)
        # Rounding can leave the total short of 1 for good.
        total = xp.where(total + probability > total, total + probability, 1)
    if known_or(small.all(), False):
        return counts.astype(means.dtype)
    normal, root = (
        special_functions(shares).ndtri(shares),
        xp.sqrt(means.clip(min=_LARGEST_EXACT_MEAN)),
    )
    large = means + root * normal + (2 + normal * normal) * (1 / 6 - normal / (72 * root))
    return xp.where(small, counts.astype(means.dtype), xp.floor(large).clip(min=0))


def _random_words(seeds: Array, slots: Array) -> Array:
    """JAX's own generator would take longer than all the rest of a resample."""
    return hash_bits(hash_bits(slots + seeds[..., :1]) ^ seeds[..., 1:])
