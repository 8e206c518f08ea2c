"""The weight of each class in each bin, for a few nodes at a time. Each engine has its kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    IN_BOUNDS,
    MeshAxes,
    Tile,
    TileCells,
    fold_tiles,
    host_tiles,
    indexed,
    sum_over_devices,
)
from jaxclf._core.base import Array

_GROUP_LIMITS = 4, 16, 64
"""NumPy takes columns with up to this many bins together, so that few bins cost few cells."""


class Histograms(Protocol):
    """Arrays `(bins + 1, class, nodes, columns)`, whose last bin holds NaN."""

    def reduce_bins(self, reduce: Callable[[Array], Array]) -> Float[Array, "nodes d"]:
        """Apply `reduce` to all columns, perhaps in groups and without their unused bins."""

    def of_columns(self, feature: Int[Array, " nodes"]) -> Float[Array, "bins+1 2 nodes"]:
        """Each node's histogram of one column."""


class Sample(NamedTuple):
    """The training rows."""

    codes: Int[Array, "d n"]
    """Bin numbers, where `bins` stands for NaN."""
    positive: Bool[Array, " n"]
    weights: Float[Array, " n"]
    bins: int
    axes: MeshAxes
    """If there are any, the arrays hold one device's rows."""
    whole: bool
    """Whether the weights are 0 or 1."""
    counts_rows: bool
    """Whether histograms give the number of rows that have weight, as a third class."""


class Selection(NamedTuple):
    """`rows[start:stop]` lie in the nodes that are wanted, and `slots` says in which."""

    rows: Int[Array, " n"]
    slots: Int[Array, " n"]
    start: Any
    stop: Any
    nodes: Tile


class XlaKernel:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._words = sample, _pack_rows(sample.codes)
        self._live = (sample.weights > 0).astype(np.int32)

    def with_tile_size(self, run: Callable[[int, Callable[[Selection], Histograms]], Any]) -> Any:
        """Call `run(nodes at a time, function that makes their histograms)`."""

        def run_with(cells: int) -> Any:
            # An odd count keeps the bins of one node from falling into the same few cache sets.
            size = min(len(self._words), max(32, cells))
            return run(cells // (self._sample.bins + 1) | 1, functools.partial(self._count, size))

        columns = max(len(self._sample.codes), 16)
        return TileCells.HISTOGRAMS.tile(lambda cells: cells // columns, run_with)

    def _count(self, size: int, chosen: Selection) -> Histograms:
        sample = self._sample
        counted = sample._replace(weights=self._live)
        counts = self._weigh(counted if sample.whole else sample, size, chosen)
        if sample.counts_rows:
            rows = self._weigh(counted, size, chosen)
            counts = jnp.concatenate([counts, rows.sum(axis=1, keepdims=True)], axis=1)
        return _WholeHistograms(sum_over_devices(counts, sample.axes))

    def _weigh(self, sample: Sample, size: int, chosen: Selection) -> Array:
        first, count = chosen.nodes.start, chosen.nodes.size
        # XLA runs one scatter on one core, but two of them side by side.
        halves = np.array_split(np.arange(len(sample.codes), dtype=np.int32), 2)
        halves = [half for half in halves if len(half)]

        def add_tile(tile: Tile, histograms: list[jax.Array]) -> list[jax.Array]:
            places = tile.rows()
            row, slot = (indexed(a)[places].get(mode="clip") for a in (chosen.rows, chosen.slots))
            words, positive, weights = (
                indexed(array)[row].get(**IN_BOUNDS)
                for array in (self._words, sample.positive, sample.weights)
            )
            codes = lax.bitcast_convert_type(words, sample.codes.dtype).reshape(size, -1)
            weights = jnp.where(places < chosen.stop, weights, 0)
            lane = positive.astype(jnp.int32) * count + jnp.minimum(slot - first, count - 1)

            def add(histogram: jax.Array, half: np.ndarray) -> jax.Array:
                bins = codes[:, half[0] : half[-1] + 1].astype(jnp.int32)
                cells = (bins * 2 * count + lane[:, None]) * len(half) + (half - half[0])[None]
                return histogram.at[cells.ravel()].add(weights.repeat(len(half)), **IN_BOUNDS)

            return list(map(add, histograms, halves))

        shape = sample.bins + 1, 2, count
        empty = [jnp.zeros(math.prod(shape) * len(half), sample.weights.dtype) for half in halves]
        filled = fold_tiles(add_tile, empty, chosen.stop, size, chosen.start)
        return jnp.concatenate([half.reshape(*shape, -1) for half in filled], axis=-1).astype(float)


class _WholeHistograms(NamedTuple):
    counts: Array

    def reduce_bins(self, reduce: Callable[[Array], Array]) -> Array:
        return reduce(self.counts)

    def of_columns(self, feature: Array) -> Array:
        return self.counts[:, :, jnp.arange(len(feature)), feature]


def _pack_rows(codes: Array) -> Array:
    """Each row's codes as 32-bit words, which XLA gathers faster than bytes."""
    per_word = 4 // codes.dtype.itemsize
    rows = jnp.pad(codes, [(0, -len(codes) % per_word), (0, 0)]).T
    if per_word == 1:
        return rows
    return lax.bitcast_convert_type(rows.reshape(len(rows), -1, per_word), jnp.uint32)


class NumpyKernel:
    def __init__(self, sample: Sample) -> None:
        codes, missing = sample.codes, sample.codes == sample.bins
        used = np.max(codes, axis=1, where=~missing, initial=0).astype(int) + 1
        group = np.searchsorted(_GROUP_LIMITS, used)
        self.sample, self.unweighted = sample, (sample.weights == 1).all()
        self.groups = []
        for columns in (np.flatnonzero(group == each) for each in set(group.tolist())):
            bins = int(used[columns].max())
            self.groups.append((columns, bins, np.minimum(codes[columns], bins)))

    def with_tile_size(self, run: Callable[[int, Callable[[Selection], Histograms]], Any]) -> Any:
        cells = sum(2 * (bins + 1) * len(columns) for columns, bins, _ in self.groups)
        most = max(1, TileCells.HOST_HISTOGRAMS // cells)
        return run(most, functools.partial(_GroupedHistograms, self))


class _GroupedHistograms:
    def __init__(self, kernel: NumpyKernel, chosen: Selection) -> None:
        part = slice(chosen.start, chosen.stop)
        self._kernel, self._nodes = kernel, chosen.nodes.size
        self._rows = chosen.rows[part].astype(np.intp)
        self._node = chosen.slots[part] - chosen.nodes.start
        self._lane = kernel.sample.positive.take(self._rows) * self._nodes + self._node
        self._weights = kernel.sample.weights.take(self._rows)

    def reduce_bins(self, reduce: Callable[[Array], Array]) -> Array:
        result = np.empty((self._nodes, len(self._kernel.sample.codes)))
        for columns, bins, codes in self._kernel.groups:
            result[:, columns] = reduce(self._count(codes.take(self._rows, axis=1), bins))
        return result

    def of_columns(self, feature: Array) -> Array:
        sample = self._kernel.sample
        codes = sample.codes[feature.take(self._node), self._rows]
        return self._count(codes[None], sample.bins)[..., 0]

    def _count(self, codes: Array, bins: int) -> np.ndarray:
        counts = self._weigh(codes, bins, self._weights)
        if not self._kernel.sample.counts_rows:
            return counts
        rows = self._weigh(codes, bins, np.sign(self._weights))
        return np.concatenate([counts, rows.sum(axis=1, keepdims=True)], axis=1)

    def _weigh(self, codes: Array, bins: int, weights: Array) -> np.ndarray:
        shape = bins + 1, 2, self._nodes, len(codes)
        counts, size = [], math.prod(shape)
        for tile in host_tiles(len(self._rows), len(codes), TileCells.HOST_HISTOGRAMS):
            cells = np.multiply(codes[:, tile], math.prod(shape[1:]), dtype=np.intp)
            cells += self._lane[tile] * len(codes)
            cells += np.arange(len(codes))[:, None]
            if self._kernel.unweighted and cells.size > size:
                counts.append(np.bincount(cells.ravel(), minlength=size).astype(float))
            else:
                counts.append(np.bincount(cells.ravel(), np.tile(weights[tile], len(codes)), size))
        return functools.reduce(np.add, counts).reshape(shape)
