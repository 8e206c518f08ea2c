"""The one curve: running counts of each class down a ranking, cut only between distinct scores."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Real

from jaxclf._core.backend import by_platform, namespace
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

        if namespace(hits) is np:
            return apart(hits, misses)
        return by_platform(apart, together, hits, misses)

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


def curve_counts(examples: Examples) -> Counts:
    """The curve, for sums along it. NumPy leaves out the points that do not change it."""
    if _only_weights_differ(examples):
        return _for_each_weighting(examples)
    keys, mass, misses = ~score_keys(examples), examples.mass(), None
    if mass is None:  # The class rides in the row's tag, which spares a gather.
        keys, hits = sort_by_key(keys, examples.positive)
    else:
        keys, order = sort_by_key(keys)
        hits, misses = by_class(take(examples.positive, order), take(mass, order))
    one_on_host = namespace(keys, hits) is np and keys.ndim == 1
    places = np.flatnonzero(_is_corner(keys, hits)) if one_on_host else cuts(keys)
    return RunningCounts.of(hits, misses).at(places)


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
