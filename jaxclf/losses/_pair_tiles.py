"""The mean of any function of a positive's score less a negative's, a tile of pairs at a time.

With the rows sorted by class and group, most tiles hold no pair and are skipped. One pass gives
the value and the gradient, also in whatever the function closes over, so memory stays linear.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import by_platform, dot, is_float
from jaxclf._core.inputs import StaticFunction
from jaxclf._core.order import running_total, sort_by_key
from jaxclf.losses._batch import Batch, each_of
from jaxclf.losses._pair_sums import first_order

Surrogate = Callable[[jax.Array], jax.Array]

_SIDES = 256, 4096
"""Of a tile on a CPU, and on an accelerator."""
_NO_PAIR = 0.5
"""The difference where there is no pair. At 0 or 1, a slope is more often infinite."""


class _Class(NamedTuple):
    """All rows, as positives or as negatives. Those of the other class have no share."""

    values: tuple[jax.Array, jax.Array]
    """Scores and shares."""
    groups: jax.Array
    """From 1 up, and 0 for a row that does not count."""


def tiled_mean(surrogate: Surrogate, batch: Batch, margin: jax.Array) -> jax.Array:
    def of(differences: jax.Array) -> jax.Array:
        demand = "`surrogate` must give a loss for each difference"
        return each_of(surrogate, differences - margin, demand)

    batch = batch if batch.groups is None else batch.by_group()
    shares, groups = batch.class_shares(), jnp.ones(len(batch.mass), jnp.int32)
    if batch.segments is not None:
        shares *= jnp.where(batch.positive, batch.shares_of_pairs(), 1)
        groups = jnp.asarray(running_total(batch.segments.first)[1:])
    _, order = sort_by_key(batch.positive.astype(jnp.int32))

    def as_class(counted: jax.Array, spare: float) -> _Class:
        # Other rows borrow a score, so that every cell of a tile is finite with no mask.
        first = lax.argmax(counted, 0, jnp.int32)
        borrowed = jnp.where(counted.any(), lax.stop_gradient(batch.scores[first]), spare)
        values = jnp.where(counted, batch.scores, borrowed), jnp.where(counted, shares, 0)
        return jax.tree.map(lambda v: v[order], _Class(values, jnp.where(counted, groups, 0)))

    classes = list(map(as_class, _counted(of, batch), (_NO_PAIR, 0)))
    tile = partial(_tile, of, batch.segments is not None)
    if len(shares) <= min(_SIDES):
        return tile(*classes)
    return by_platform(*(partial(_in_tiles, tile, side) for side in _SIDES), *classes)


def _counted(of: Surrogate, batch: Batch) -> list[jax.Array]:
    """The positives, and the negatives.

    A row without mass has a derivative in its weight, so it counts unless its loss would overflow.
    """
    scores, live = lax.stop_gradient(batch.scores), batch.mass > 0

    def harmless(sign: int, others: jax.Array) -> jax.Array:
        ends = scores.min(where=others, initial=jnp.inf), scores.max(where=others, initial=-jnp.inf)
        return jnp.isfinite(of(sign * (scores[None] - jnp.stack(ends)[:, None]))).all(axis=0)

    positives = batch.positive & (live | harmless(1, ~batch.positive & live))
    negatives = ~batch.positive & (live | harmless(-1, positives))
    return [rows & batch._replace(segments=None).has_pairs() for rows in (positives, negatives)]


def _tile(of: Surrogate, grouped: bool, positives: _Class, negatives: _Class) -> jax.Array:
    (high, down), (low, across) = positives.values, negatives.values
    differences = high[:, None] - low[None]
    if grouped:
        pairs = (positives.groups[:, None] == negatives.groups[None]) & (negatives.groups[None] > 0)
        losses = jnp.where(pairs, of(jnp.where(pairs, differences, _NO_PAIR)), 0)
    else:
        losses = of(differences)
    return jnp.asarray(dot(down, dot(losses, across)))


def _in_tiles(tile: Callable[..., jax.Array], side: int, *classes: _Class) -> jax.Array:
    count = -(-len(classes[0].groups) // side)

    def blocks(values: jax.Array, mode: str = "constant") -> jax.Array:
        return jnp.pad(values, (0, -len(values) % count), mode).reshape(count, -1)

    tiled = [_Class((blocks(s, "edge"), blocks(w)), blocks(groups)) for (s, w), groups in classes]
    first = jax.tree.map(lambda values: values[0], tiled)
    held, structure = jax.tree.flatten(StaticFunction(tile).opened(*first))

    def joined(floats: list, others: list, *blocks: _Class) -> jax.Array:
        leaves = [b if a is None else a for a, b in zip(floats, others, strict=True)]
        return jax.tree.unflatten(structure, leaves)(*blocks)

    by_kind = [
        [each if is_float(each) == kind else None for each in held] for kind in (True, False)
    ]
    return _mean(joined, *by_kind, *tiled)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean(
    tile: Callable[..., jax.Array], floats: list, others: list, *classes: _Class
) -> jax.Array:
    return _sweep(lambda *blocks: (tile(floats, others, *blocks), (), ()), *classes)[0]


@partial(_mean.defjvp, symbolic_zeros=True)
def _mean_jvp(tile: Callable[..., jax.Array], primals: tuple, tangents: tuple) -> tuple:
    floats, others, *classes = primals

    def with_gradients(positives: _Class, negatives: _Class) -> tuple:
        def mean(floats: list, high: tuple, low: tuple) -> jax.Array:
            return tile(
                floats, others, _Class(high, positives.groups), _Class(low, negatives.groups)
            )

        expand = jax.value_and_grad(mean, (0, 1, 2))
        value, (by_held, *by_rows) = expand(floats, positives.values, negatives.values)
        return (value, by_held), *by_rows

    (value, by_held), *by_rows = _sweep(with_gradients, *classes)
    changes = tangents[0], *(each.values for each in tangents[2:])
    return value, first_order((by_held, *by_rows), changes, value)


def _sweep(visit: Callable[..., tuple], positives: _Class, negatives: _Class) -> tuple:
    """Sum what `visit` gives for all rows, for each positive, and for each negative."""

    def group_range(groups: jax.Array) -> tuple[jax.Array, jax.Array]:
        return groups.min(-1, where=groups > 0, initial=2**31 - 1), groups.max(-1)

    least, most = group_range(negatives.groups)

    def along(block: _Class) -> tuple:
        def one(other: _Class) -> tuple:
            shared, down, across = visit(block, other)
            return (shared, down), across

        low, high = group_range(block.groups)
        (shared, down), across = _sum_and_stack(one, negatives, (least <= high) & (low <= most))
        return (shared, across), down

    (shared, across), down = _sum_and_stack(along, positives, positives.groups.any(axis=-1))
    return shared, down, across


def _sum_and_stack(visit: Callable[[_Class], tuple], blocks: _Class, wanted: jax.Array) -> tuple:
    """The sum of `visit`'s first results and the stack of its second, with 0 unless `wanted`."""
    visit = jax.jit(visit)  # It is then traced once.
    zeros = jax.eval_shape(visit, jax.tree.map(lambda values: values[0], blocks))
    zeros = jax.tree.map(jnp.zeros_like, zeros)

    @partial(jax.checkpoint, prevent_cse=False)
    def step(total: Any, item: tuple) -> tuple:
        part, own = lax.cond(item[1], visit, lambda _: zeros, item[0])
        return jax.tree.map(jnp.add, total, part), own

    return lax.scan(step, zeros[0], (blocks, wanted))
