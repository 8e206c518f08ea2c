"""Drawing a resample: how often each row comes up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    by_platform,
    indexed,
    namespace,
    special_functions,
    unbatched,
)
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits
from jaxclf._core.order import running_total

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
        """For each place, one drawn from its stratum. Units without weight draw themselves.

        `seeds` is `(2,)`, or in NumPy `(resamples, 2)`.
        """
        xp = namespace(seeds)
        slots = xp.arange(len(self.place), dtype=np.int32)
        bits = _random_words(seeds, slots)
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
        # On a CPU, a batch of scatters takes twice as long as one after another.
        return by_platform(unbatched(_tally), _tally, drawn)

    def stratum_totals(self, values: Array) -> Array:
        """For each row, the sum of `values` over the rows of its stratum."""
        xp, first = namespace(values), self.place < self.first_stratum
        totals = (xp.where(rows, values, 0).sum(axis=-1, keepdims=True) for rows in (first, ~first))
        return xp.where(first, *totals)

    def reweigh(self, seeds: Array, weights: Array) -> Array:
        """A resample of rows that each stand for `weights` rows, however many those are."""
        bits = _random_words(seeds, self.place) >> 9
        counts = poisson_quantiles((bits.astype(weights.dtype) + 0.5) * 2.0**-23, weights)
        drawn = self.stratum_totals(counts)
        return counts * (self.stratum_totals(weights) / namespace(drawn).where(drawn > 0, drawn, 1))


def _tally(drawn: jax.Array) -> jax.Array:
    return jnp.zeros_like(drawn).at[drawn].add(1, **IN_BOUNDS)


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
    if xp is np and small.all():
        return counts.astype(means.dtype)
    normal, root = (
        special_functions(shares).ndtri(shares),
        xp.sqrt(means.clip(min=_LARGEST_EXACT_MEAN)),
    )
    large = means + root * normal + (2 + normal * normal) * (1 / 6 - normal / (72 * root))
    return xp.where(small, counts.astype(means.dtype), xp.floor(large).clip(min=0))


def _random_words(seeds: Array, slots: Array) -> Array:
    """JAX's own generator would take longer than all the rest of a resample."""
    return hash_bits(hash_bits(slots.astype(np.uint32) + seeds[..., :1]) ^ seeds[..., 1:])
