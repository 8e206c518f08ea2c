"""Finding rows by their cumulative mass, wherever the rows lie."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import (
    ascending,
    by_shard,
    namespace,
    row_axes,
    searchsorted,
    sum_over_devices,
    within_shard,
)
from jaxclf._core.base import Array
from jaxclf._core.order._cpu_kernels import accumulate
from jaxclf._core.order._running import running_total

SAMPLE_ROWS = 31


def cumulative(mass: Array) -> Array:
    """The mass up to and with each row. It rises only at rows that have some."""
    axes = row_axes(len(mass))

    def local(mass: Array) -> tuple[tuple, Array]:
        running = running_total(mass)[1:]
        if axes:
            totals = accumulate(jnp.add, lax.all_gather(running[-1], axes))
            running += jnp.pad(totals, (1, 0))[lax.axis_index(axes)]
        return (), running

    return by_shard(local, axes, mass)[1]


def rows_reaching(running: Array, targets: Array) -> Array:
    """The first row at which `running` reaches each target, or the last row."""
    xp = namespace(running)
    axes = row_axes(len(running))

    def local(running: Array) -> tuple[Array, tuple]:
        return sum_over_devices(searchsorted(running, within_shard(targets)), axes), ()

    return xp.minimum(by_shard(local, axes, running)[0], len(running) - 1)


def evenly_spaced(mass: Array, count: int) -> Array:
    """`count` rows in proportion to their mass, spread over the file so that its order is moot."""
    xp = namespace(mass)
    running = cumulative(mass) if mass.dtype == bool or row_axes(len(mass)) else xp.cumsum(mass)
    running = running.astype(np.float32) if mass.dtype == bool else running
    targets = (xp.arange(count, dtype=running.dtype) + 0.5) * (running.max() / count)
    return rows_reaching(running, targets)


def sample_rows(x: Array, live: Array | None) -> Array:
    """`SAMPLE_ROWS` live rows, spread over the table."""
    if live is None:
        return x[((np.arange(SAMPLE_ROWS) + 0.5) * (len(x) / SAMPLE_ROWS)).astype(np.int32)]
    picked = evenly_spaced(live, SAMPLE_ROWS)
    return namespace(x).where(live[picked, None], x[picked], 0)


def column_medians(sample: Array) -> Array:
    return ascending(sample.T)[:, len(sample) // 2]
