"""A bounded, weighted sample of rows, in which each class keeps its total weight."""

import jax
import numpy as np

from jaxclf._core.backend import fetch, is_traced, namespace, row_axes, to_device
from jaxclf._core.base import Array
from jaxclf._core.loop import Rows, cells_per_row
from jaxclf._core.order import evenly_spaced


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
