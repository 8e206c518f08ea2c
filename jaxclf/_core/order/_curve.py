"""The one curve: running counts of each class down a ranking, cut only between distinct scores."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Real

from jaxclf._core.backend import by_platform, host_tiles, namespace
from jaxclf._core.base import Array
from jaxclf._core.inputs import Examples
from jaxclf._core.order._running import between_ties, cuts, running_total
from jaxclf._core.order._sort import order_keys, sort_by_key, take


class Counts(NamedTuple):
    """True and false positives at some thresholds, and the totals of the two classes."""

    tp: Real[Array, "*batch points"]
    fp: Real[Array, "*batch points"]
    positives: Real[Array, "*batch 1"]
    negatives: Real[Array, "*batch 1"]


class RunningCounts(NamedTuple):
    """The mass of each class among the first 0, 1, ..., n rows."""

    tp: Real[Array, "*batch n+1"]
    fp: Real[Array, "*batch n+1"] | None

    @classmethod
    def of(cls, hits: Array, misses: Array | None) -> "RunningCounts":
        """Without `misses`, every row counts once, and those that are not hits are misses."""
        if misses is None:
            return cls(running_total(hits), None)

        def apart(*classes: Array) -> "RunningCounts":
            return cls._make(map(running_total, classes))

        def together(*classes: Array) -> "RunningCounts":
            return cls._make(running_total(jnp.stack(classes)))

        if namespace(hits) is jnp:
            return by_platform(apart, together, hits, misses)
        if hits.ndim > 1 or hits.dtype.kind != "f":
            return apart(hits, misses)
        # Each addition waits for the last, so two sums side by side take the time of one.
        both = np.zeros(len(hits) + 1, complex)
        both.real[1:], both.imag[1:] = hits, misses
        np.cumsum(both, out=both)
        return cls(both.real, both.imag)

    def at(self, places: Array) -> Counts:
        tp, positives = take(self.tp, places), self.tp[..., -1:]
        if self.fp is None:
            rows = self.tp.shape[-1] - 1
            return Counts(tp, places.astype(tp.dtype) - tp, positives, rows - positives)
        return Counts(tp, take(self.fp, places), positives, self.fp[..., -1:])


class Ranking(NamedTuple):
    """Rows from the highest key down. One sort serves any number of weightings."""

    keys: Int[Array, "*batch n"]
    """Complemented, so that they rise."""
    order: Int[Array, "*batch n"]
    positive: Bool[Array, "*batch n"]
    cuts: Int[Array, "*batch n+1"]

    @classmethod
    def of(cls, keys: Array, positive: Array) -> "Ranking":
        chex.assert_equal_shape_suffix([keys, positive], 1)
        keys, order = sort_by_key(~keys)
        return cls(keys, order, take(positive, order), cuts(keys))

    def class_mass(self, mass: Array | None) -> tuple[Array, Array]:
        """What each row adds to the positives and to the negatives. `mass` is not yet sorted."""
        return by_class(self.positive, None if mass is None else take(mass, self.order))

    def at_corners(self) -> "Ranking":
        """For NumPy, without the cuts that change no curve, whatever the weights."""
        if not isinstance(self.keys, np.ndarray) or self.keys.ndim > 1:
            return self
        return self._replace(cuts=np.flatnonzero(_is_corner(self.keys, self.positive)))

    def curve(self, mass: Array | None) -> Counts:
        """The counts at each of the n + 1 places where a threshold can fall."""
        return RunningCounts.of(*self.class_mass(mass)).at(self.cuts)


def score_keys(examples: Examples) -> Array:
    """Integers in the order of the scores."""
    return order_keys(examples.scores) if examples.ranks is None else examples.ranks


def curve_pieces(examples: Examples) -> Iterator[Counts]:
    """The curve, for sums along it. Each piece starts where the last one ended."""
    if examples.curve is not None:
        yield examples.curve()
        return
    keys, hits, misses = _sort_classes(score_keys(examples), examples.positive, examples.mass())
    running = RunningCounts.of(hits[..., ::-1], None if misses is None else misses[..., ::-1])
    yield from map(running.at, _corners(keys, hits))


def _sort_classes(keys: Array, positive: Array, mass: Array | None) -> tuple[Array, Array, Any]:
    """Rising keys, with the mass of each class. What fits in a row's tag needs no gather."""
    if mass is None:
        return *sort_by_key(keys, positive), None
    if namespace(keys, positive, mass) is jnp or mass.dtype == bool:
        keys, order = sort_by_key(keys)
        return keys, *by_class(take(positive, order), take(mass, order))
    with np.errstate(over="ignore"):
        narrow = np.asarray(mass).astype(np.float32)
    if keys.itemsize == 4 and (narrow == mass).all():
        bits = narrow.view(np.uint32)
        bits &= 2**31 - 1
        bits |= np.left_shift(~positive, 31, dtype=np.uint32)
        keys, tags = sort_by_key(keys, bits)
        signed = tags.view(np.float32)
    else:
        keys, order = sort_by_key(keys)
        signed = take(mass * (2 * positive.view(np.int8) - 1), order)
    hits = np.maximum(signed, 0)
    return keys, hits, hits - signed


def by_class(positive: Array, mass: Array | None) -> tuple[Array, Array]:
    if mass is None:
        return positive, ~positive
    return mass * positive.astype(mass.dtype), mass * (~positive).astype(mass.dtype)


def _is_corner(sorted_keys: Array, hits: Array) -> Array:
    """Which places lie between ties, and not just between two negatives."""
    real = between_ties(sorted_keys)
    lone_miss = real[:-1] & real[1:] & (hits == 0)
    real[1:-1] &= ~(lone_miss[:-1] & lone_miss[1:])
    return real


def _corners(rising_keys: Array, hits: Array) -> Iterator[Array]:
    """`cuts` from the top. NumPy gets them in pieces, less those that change no curve."""
    if not isinstance(rising_keys, np.ndarray) or rising_keys.ndim > 1:
        yield cuts(rising_keys[..., ::-1])
        return
    real, at = _is_corner(rising_keys, hits), np.zeros(1, int)
    for tile in host_tiles(len(real)):
        at = np.append(at[-1], np.flatnonzero(real[::-1][1:][tile].copy()) + tile.start + 1)
        yield at
