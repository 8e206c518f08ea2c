"""A bounded, weighted sample of rows, in which each class keeps its total weight."""

import collections
import copy
import math
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import fetch, is_traced, namespace, row_axes, to_device
from jaxclf._core.base import Array
from jaxclf._core.loop import Rows, cells_per_row
from jaxclf._core.order import evenly_spaced

_STEPS_AHEAD = 4
"""The loop reads batches before it knows whether their steps will count, but fewer than this."""


def sample_of(rows: Rows) -> Rows:
    """All the rows, unless scoring them would hold a run up. Sharded rows stay where they lie."""
    most = int(np.clip(2**23 // cells_per_row(rows.x), 2**11, 2**15))
    return rows if len(rows.labels) <= most or row_axes(len(rows.labels)) else _thinned(rows, most)


def _thinned(rows: Rows, count: int) -> Rows:
    """Half of the sample stands for the positives and half for the negatives, however rare."""
    labels, weights = fetch(rows[1:])
    assert weights is not None
    xp = namespace(labels, weights)
    labels, weights = labels.astype(float), weights.astype(float)

    def drawn(mass: Array) -> tuple[Array, Array]:
        cells = mass.reshape(len(mass), -1)
        totals = cells.sum(axis=0, keepdims=True)
        chance = (cells / xp.where(totals > 0, totals, 1)).sum(axis=1)
        index = evenly_spaced(chance, count // 2)
        times = chance[index] * (count // 2) / xp.maximum(chance.sum(), 1)
        own = cells[index] / xp.where(times > 0, times, 1)[:, None]
        return index, own.reshape(-1, *mass.shape[1:])

    (hits, positives), (misses, negatives) = drawn(weights * labels), drawn(weights * (1 - labels))
    index = xp.concatenate([hits, misses])
    x = jax.tree.map(lambda array: array[index], to_device(rows.x) if is_traced(index) else rows.x)
    labels = xp.concatenate([xp.ones_like(positives), xp.zeros_like(negatives)])
    return Rows(x, labels.astype(rows.labels.dtype), xp.concatenate([positives, negatives]))


class StreamSample:
    """A sample of all batches so far, on the host, with a part for each shape of row.

    `x` is held as the list of its arrays, so that a file can hold it whatever its type.
    """

    def __init__(self, parts: Any) -> None:
        self._batches: dict[tuple, list[Rows]] = {}
        self._counts: dict[tuple, int] = {}
        self._waiting: collections.deque[tuple[int, Rows]] = collections.deque()
        for part in map(Rows._make, fetch(parts)):
            self._batches[_shape(part)], self._counts[_shape(part)] = [part], len(part.labels)

    def add(self, step: int, rows: Rows) -> None:
        """It copies the rows, because a loader may reuse its arrays."""
        x = [np.array(array) for array in jax.tree.leaves(rows.x)]
        self._waiting.append((step, Rows(x, np.asarray(rows.labels), np.array(rows.weights))))
        if len(self._waiting) > _STEPS_AHEAD:
            self._take(self._waiting.popleft()[1])

    def parts(self, steps: int) -> list[Rows]:
        """The sample of the batches that those first steps took."""
        then = copy.copy(self)
        then._batches = {shape: list(each) for shape, each in self._batches.items()}
        then._counts = dict(self._counts)
        for step, rows in self._waiting:
            if step < steps:
                then._take(rows)
        return [_joined(each) for each in then._batches.values()]

    def _take(self, rows: Rows) -> None:
        shape = _shape(rows)
        self._batches.setdefault(shape, []).append(rows)
        self._counts[shape] = self._counts.get(shape, 0) + len(rows.labels)
        cells = sum(map(math.prod, shape)) * len(self._batches)
        most = min(2**14, max(2**8, 2**21 // cells))
        if self._counts[shape] > 2 * most:
            kept = _thinned(_joined(self._batches[shape]), most)
            self._batches[shape], self._counts[shape] = [kept], len(kept.labels)


def _shape(rows: Rows) -> tuple:
    return tuple(array.shape[1:] for array in (*rows.x, rows.labels))


def _joined(batches: list[Rows]) -> Rows:
    parts, labels, weights = zip(*batches, strict=True)
    x = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    return Rows(x, np.concatenate(labels), np.concatenate(weights))
