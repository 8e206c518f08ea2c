"""The one curve: running counts of each class down a ranking, cut only between distinct scores."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Real

from jaxclf._core.backend import by_platform, host_tiles, namespace
from jaxclf._core.base import Array
from jaxclf._core.inputs import Examples
from jaxclf._core.order._host_sort import pack, sort_packed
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


def score_keys(examples: Examples) -> Array:
    """Integers in the order of the scores."""
    return order_keys(examples.scores) if examples.ranks is None else examples.ranks


def curve_pieces(examples: Examples) -> Iterator[Counts]:
    """The curve, for sums along it. Each piece starts where the last one ended."""
    if _only_weights_differ(examples):
        yield _for_each_weighting(examples)
        return
    keys, tags, classes = _sort_classes(examples)
    keys, tags = jax.tree.map(lambda rows: rows[..., ::-1], (keys, tags))
    if namespace(keys, tags) is np and keys.ndim == 1:
        yield from _corners_by_tile(keys, tags, classes)
    else:
        yield RunningCounts.of(*classes(*tags)).at(cuts(keys))


def _only_weights_differ(examples: Examples) -> bool:
    """Along the first axis of host arrays. One sort then serves them all, as under `vmap`."""
    scores, positive = examples.scores, examples.positive
    if namespace(examples) is jnp or scores.ndim == 1 or len(scores) < 2 or not scores.size:
        return False
    repeated = np.asarray(scores).strides[0] == np.asarray(positive).strides[0] == 0
    return repeated and examples.mass() is not None


def _for_each_weighting(examples: Examples) -> Counts:
    keys, positive = order_keys(examples.scores[0]), examples.positive[0]
    mass = np.asarray(examples.mass())
    if mass.ndim > 2:
        ranking = Ranking.of(keys, positive)
        return RunningCounts.of(*ranking.class_mass(mass)).at(ranking.cuts)
    # Each row adds its mass to the step of the curve that it lies on, in its class's lane.
    keys, order = sort_by_key(~keys)
    steps = running_total(_is_corner(keys, take(positive, order))[:-1])[1:]
    cells = np.empty(len(order), np.intp)
    cells[order] = steps
    cells = 2 * cells + ~positive
    totals = np.empty((len(mass), steps[-1] + 1), complex)
    for total, weights in zip(totals, mass, strict=True):
        np.bincount(cells, weights, 2 * len(total)).view(complex).cumsum(out=total)
    return Counts(totals.real, totals.imag, totals.real[:, -1:], totals.imag[:, -1:])


def _sort_classes(examples: Examples) -> tuple[Array, tuple, Callable[..., tuple]]:
    """Rising keys, their rows' tags, and what turns tags into the mass of each class.

    What fits in a row's tag needs no gather.
    """
    positive, mass = examples.positive, examples.mass()
    if mass is None:
        keys, hits = sort_by_key(score_keys(examples), positive)
        return keys, (hits,), lambda hits: (hits, None)
    if namespace(examples) is jnp or mass.dtype == bool:
        keys, order = sort_by_key(score_keys(examples))
        return keys, (take(positive, order), take(mass, order)), by_class
    if (packed := _with_signed_weights(examples, np.asarray(mass))) is not None:
        keys, bits = sort_packed(packed)
        return keys, (bits.view(np.float32),), _by_sign
    keys, order = sort_by_key(score_keys(examples))
    return keys, (take(mass * (2 * positive.view(np.int8) - 1), order),), _by_sign


def _with_signed_weights(examples: Examples, mass: np.ndarray) -> np.ndarray | None:
    """Each key above its weight, negated for a negative, if both fit in 32 bits."""
    if examples.scores.itemsize > 4 or examples.ranks is not None:
        return None
    packed = np.empty(mass.shape, np.int64)
    rows = [each.reshape(-1) for each in (examples.scores, examples.positive, mass, packed)]
    for tile in host_tiles(packed.size):
        scores, positive, weights, out = (np.asarray(each[tile]) for each in rows)
        with np.errstate(over="ignore"):
            narrow = weights.astype(np.float32)
        if (narrow != weights).any():
            return None
        bits = narrow.view(np.uint32)
        bits &= 2**31 - 1
        bits |= np.left_shift(~positive, 31, dtype=np.uint32)
        pack(np.asarray(order_keys(scores)), bits, out)
    return packed


def _by_sign(signed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    signed = signed.copy()  # It is a strided view, and is read twice.
    hits = np.maximum(signed, 0)
    return hits, hits - signed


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


def _corners_by_tile(keys: np.ndarray, tags: tuple, classes: Callable[..., tuple]) -> list[Counts]:
    """The curve without the points that do not change it. A tile at a time stays in the cache."""
    pieces: list[tuple] = []
    so_far: list[Array] = []
    for tile in host_tiles(max(len(keys), 1)):
        hits, misses = classes(*(rows[tile] for rows in tags))
        running = RunningCounts.of(hits, misses)
        own = keys[tile].copy()
        corner = _is_corner(own, hits)
        # The first and the last row may tie with rows of other tiles.
        corner[1:2] = (own[:1] != own[1:2]).any()
        corner[-2:-1] = (own[-2:-1] != own[-1:]).any()
        corner[-1] = tile.stop >= len(keys) or own[-1] != keys[tile.stop]
        corner[0] = True
        tp, fp, *totals = running.at(np.flatnonzero(corner))
        if pieces:
            for counts, before, last in zip((tp, fp), so_far, pieces[-1], strict=True):
                counts += before
                counts[0] = last[-1]
            totals = [before + total for before, total in zip(so_far, totals, strict=True)]
        so_far = totals
        pieces.append((tp, fp))
    return [Counts(*piece, *so_far) for piece in pieces]
