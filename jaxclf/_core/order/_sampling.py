"""Finding rows by their cumulative mass, wherever the rows lie."""

import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import by_shard, from_all, row_axes, within_shard
from jaxclf._core.base import Array
from jaxclf._core.order._cpu_kernels import accumulate
from jaxclf._core.order._running import running_total


def cumulative(mass: Array) -> Array:
    """The mass up to and with each row. It rises only at rows that have some."""
    axes = row_axes(len(mass))

    def local(mass: Array) -> tuple[tuple, Array]:
        running = jnp.asarray(running_total(mass)[1:])
        if axes:
            totals = accumulate(jnp.add, from_all(running[-1], axes))
            running += jnp.pad(totals, (1, 0))[lax.axis_index(axes)]
        return (), running

    return by_shard(local, axes, mass)[1]


def rows_reaching(running: Array, targets: Array) -> Array:
    """The first row at which `running` reaches each target, or the last row."""
    axes = row_axes(len(running))

    def local(running: Array) -> tuple[Array, tuple]:
        return lax.psum(jnp.searchsorted(running, within_shard(targets)), axes), ()

    return jnp.minimum(by_shard(local, axes, running)[0], len(running) - 1)


def evenly_spaced(mass: Array, count: int) -> Array:
    """`count` rows in proportion to their mass, spread over the file so that its order is moot."""
    running = cumulative(mass) if row_axes(len(mass)) else jnp.cumsum(mass)
    targets = (jnp.arange(count, dtype=mass.dtype) + 0.5) * (running.max() / count)
    return rows_reaching(running, targets)
